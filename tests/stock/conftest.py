"""A fleet on Kueue's CRDs. East and north are stock workers, and west has an agent.

Without `HUBQ_KUEUE`, an agent that the hub cannot see stands in for Kueue.
"""

import pytest

from dispatcher.install import queues, rbac
from dispatcher.sandbox import binaries
from dispatcher.sandbox import fleet as sandbox
from tests import kueue
from tests.fleet.conftest import PRIORITIES
from tests.fleet.world import world_in

WORKERS = ("east", "west", "north")
SETTINGS = {"integrations": {"frameworks": ["batch/job", "pod"]}}


@pytest.fixture(scope="package")
async def fleet(tmp_path_factory):
    crds = dict.fromkeys(("hub", *WORKERS), tuple(kueue.crds()))
    binaries.fetch()
    root = tmp_path_factory.mktemp("stock")
    async with sandbox.running(root, WORKERS, SETTINGS, print, crds=crds) as running:
        for plane in running.planes:
            for name, value in PRIORITIES.items():
                await plane.apply(queues.kueue("WorkloadPriorityClass", name, value=value))
        for plane in running.workers[::2]:
            if kueue.BINARY:
                await kueue.remove_hubq(plane)
                await kueue.start(plane)
            await register_as_for_kueue(running.hub, plane)
        yield running


async def register_as_for_kueue(hub, worker):
    """With the rights that Kueue's manager needs there, and none of those that only hubq does."""
    rules = [
        (["kueue.x-k8s.io"], ["workloads"], "create delete get list watch update patch"),
        (["kueue.x-k8s.io"], ["workloads/status"], "get patch update"),
        (["kueue.x-k8s.io"], ["clusterqueues", "localqueues"], "get list watch"),
        (["batch"], ["jobs"], "create delete get list watch"),
        (["batch"], ["jobs/status"], "get"),
        ([""], ["pods"], "create delete get list watch"),
    ]
    role = rbac.role(
        "multikueue",
        "",
        [{"apiGroups": g, "resources": r, "verbs": v.split()} for g, r, v in rules],
    )
    account = rbac.service_account("multikueue", kueue.NAMESPACE)
    await worker.apply(account, role, rbac.binding(role, account))
    kubeconfig = worker.kubeconfig_with(await worker.token_of("multikueue"))
    await hub.apply(*queues.worker(worker.name, kubeconfig, kueue.NAMESPACE))


@pytest.fixture
async def world(fleet):
    async with world_in(fleet) as world:
        world.expect_denials = True
        world.with_kueue = WORKERS[::2] if kueue.BINARY else ()
        yield world
