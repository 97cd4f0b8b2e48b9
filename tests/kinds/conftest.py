"""A fleet with every kind enabled, on the real CRDs if they are beside the repository.

`HUBQ_OPERATORS` may name a folder of programs, each called as the table calls an operator. Such a
program is started for each cluster with its kubeconfig, and replaces the scripted operator.
"""

import os
from pathlib import Path
from typing import get_args

import anyio
import pytest
import yaml

from dispatcher.api import config, names
from dispatcher.api.declarations import ExternalFramework
from dispatcher.api.provisioning import ProvisioningRequest
from dispatcher.install import queues
from dispatcher.jobs import external
from dispatcher.jobs.trainjob import RUNTIMES
from dispatcher.sandbox import binaries
from dispatcher.sandbox import fleet as sandbox
from dispatcher.sandbox.small_crd import small_crd
from tests import upstream
from tests.fleet.command import Hubq
from tests.fleet.conftest import PRIORITIES
from tests.fleet.world import world_in
from tests.kinds import scripted
from tests.kinds.table import DECLARATION, ROWS

POOL, BY_HOST = "pool", "by-host"
PIPELINE = "Pipeline.v1.example.com"
Pipeline = external.kind_for(ExternalFramework(PIPELINE).resource)
DEVICES = {"name": "example.com/gpu", "deviceClassNames": ["gpu.example.com"]}
SETTINGS = {
    "integrations": {
        "frameworks": list(get_args(config.Framework)),
        "externalFrameworks": [PIPELINE],
    },
    "multiKueue": {"externalFrameworks": [{"name": PIPELINE}]},
    "resources": {"deviceClassMappings": [DEVICES]},
    "hubq": {"kinds": [DECLARATION]},
}
_FOLDER = os.environ.get("HUBQ_OPERATORS")
REAL = {each.name: each for each in Path(_FOLDER).iterdir()} if _FOLDER else {}


def crd_of(kind):
    crd, resource = small_crd(kind), kind.resource
    path = upstream.ROOT / "job-crds" / f"{resource.plural}.yaml"
    if path.exists():
        # Without its operator nothing could convert between versions.
        real = yaml.load(path.read_bytes(), yaml.CSafeLoader)["spec"]["versions"]
        (served,) = (each for each in real if each["name"] == resource.version)
        crd["spec"]["versions"] = [served | {"storage": True}]
    return crd


@pytest.fixture(scope="package")
async def fleet(tmp_path_factory):
    """Each worker is also managed, under a second name, in the fleet `POOL`."""
    binaries.fetch()
    kinds = dict.fromkeys(
        (
            *(row.kind for row in ROWS.values() if row.operator),
            *RUNTIMES,
            Pipeline,
            ProvisioningRequest,
        )
    )
    crds = dict.fromkeys(("hub", "east", "west"), tuple(map(crd_of, kinds)))
    async with sandbox.running(
        tmp_path_factory.mktemp("kinds"), ["east", "west"], SETTINGS, print, (), crds, None, True
    ) as running:
        for plane in running.planes:
            for name, value in PRIORITIES.items():
                await plane.apply(queues.kueue("WorkloadPriorityClass", name, value=value))
            for name, program in REAL.items():
                plane.children.start(f"{plane.name}-{name}", [program, plane.kubeconfig])
        await running.hub.apply(
            queues.kueue("Topology", BY_HOST, spec={"levels": [{"nodeLabel": names.HOSTNAME}]}),
            queues.kueue("ResourceFlavor", BY_HOST, spec={"topologyName": BY_HOST}),
        )
        for worker in running.workers:
            place = "--worker-kubeconfig", worker.kubeconfig, "--fleet", POOL
            await Hubq(running.hub.kubeconfig)("join", f"{worker.name}-pool", *place, "--managed")
        yield running


@pytest.fixture
async def world(fleet, request):
    async with world_in(fleet, "team" in request.fixturenames) as world:
        world.settings = SETTINGS
        yield world


@pytest.fixture
async def team(world):
    """The namespace is then on the hub alone, with a queue that sends jobs to `POOL`."""
    for manifest in (
        queues.kueue("ClusterQueue", world.name),
        queues.kueue("LocalQueue", "queue", world.name),
    ):
        world.cleanups.push_async_callback(world.remove, world.hub, manifest)
    place = "--fleet", POOL, "--namespace", world.name, "--queue", "queue", "--flavor", BY_HOST
    await world.hub.hubq("team", "add", world.name, *place, "--quota", "cpu=8")


@pytest.fixture
async def row(world, request):
    """The row that the test is given by name, with its operator at work in every cluster."""
    row = ROWS[request.param]
    async with anyio.create_task_group() as tasks:
        for side in world.sides if row.operator not in ("", *REAL) else ():
            tasks.start_soon(scripted.operate, side, row)
        yield row
        await world.clear()
        tasks.cancel_scope.cancel()
