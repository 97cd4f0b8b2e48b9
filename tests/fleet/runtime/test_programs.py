"""The manager and the agent as processes."""

import ssl
from contextlib import suppress
from datetime import timedelta
from random import Random
from types import SimpleNamespace

import aiohttp
import anyio
import pytest
import yaml

from dispatcher.api import names
from dispatcher.api.core import Lease, Secret, WebhookConfiguration
from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.control import catch_up
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.certificates import LIFETIME, issue
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Unavailable
from dispatcher.sandbox.plane import answers
from dispatcher.sandbox.processes import LOOPBACK, Children, free_port
from dispatcher.webhook import probe
from tests.commands import fails, path_of
from tests.fleet.basics import eventually


async def get(port, path):
    try:
        async with aiohttp.request("GET", f"http://{LOOPBACK}:{port}{path}") as response:
            return response.status, await response.text()
    except aiohttp.ClientError:
        return None, ""


def config_file(directory, health_port, **settings):
    config = {
        "webhook": {"host": LOOPBACK, "port": free_port()},
        "health": {"healthProbeBindAddress": f"{LOOPBACK}:{health_port}"},
        "metrics": {"bindAddress": "0"},
    }
    (directory / "config.yaml").write_text(yaml.safe_dump(config | settings))
    return directory / "config.yaml"


def start_another_agent(world, directory, kubeconfig, **settings):
    children, port = Children(directory), free_port()
    world.cleanups.callback(children.kill_all)
    command = [
        path_of(names.AGENT),
        "--kubeconfig",
        kubeconfig,
        "--config",
        config_file(directory, port, **settings),
    ]
    return children.start("agent", command), port


@pytest.mark.slow
async def test_it_is_alive_but_not_ready_until_its_caches_are_full(world, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(world.east.plane.kubeconfig_with("wrong"))
    agent, port = start_another_agent(world, tmp_path, kubeconfig)

    async def explains():
        status, text = await get(port, "/readyz")
        return status == 503 and "Unauthorized" in text

    await eventually(explains)
    assert await get(port, "/healthz") == (200, "ok\n")
    agent.process.terminate()
    assert agent.process.wait(10) == 0


async def test_a_second_replica_stands_by_and_takes_over(world, tmp_path):
    east = world.east
    await east.resize(1)
    first = await east.submit("first")
    await first.running()
    second = await east.submit("second")
    standby, port = start_another_agent(world, tmp_path, east.plane.home / "hubq-agent.kubeconfig")
    await standby.until(lambda: answers(f"http://{LOOPBACK}:{port}/readyz"))
    assert "leading" not in standby.log.read_text()

    await east.stop_program()
    try:
        await eventually(lambda: "leading" in standby.log.read_text())
        await world.quiet()
        assert not second.workload.holds_quota
        await first.finish()
        await second.running()
        standby.process.terminate()
        assert standby.process.wait(10) == 0
        lease = await east.client.get(Lease, Key("kueue-system", names.AGENT))
        assert lease.spec.holder_identity == ""
    finally:
        await east.start_program()


async def test_a_lost_certificate_is_replaced_without_a_restart(world):
    north, key = world.north, Key("kueue-system", names.certificate_secret(names.AGENT))
    await north.resize(1)
    before = await north.client.get(Secret, key)
    await north.client.update(before.but(data={}))

    async def replaced():
        hooks = await north.client.get(WebhookConfiguration, Key("", names.AGENT))
        return before.data["tls.crt"] not in hooks.webhooks[0].client_config.ca_bundle

    async def accepted():
        with suppress(Unavailable):  # the API server reads the new bundle a moment later
            return await north.submit("train")

    await eventually(replaced)
    await (await eventually(accepted)).running()


async def test_a_certificate_that_expires_soon_is_replaced_and_stays_trusted_meanwhile(world):
    north, key = world.north, Key("kueue-system", names.certificate_secret(names.AGENT))
    ageing = issue(names.AGENT, [LOOPBACK], wall_clock() - LIFETIME + timedelta(days=1))
    secret = await north.client.get(Secret, key)
    await north.client.update(
        secret.but(data={"tls.crt": ageing.certificate, "tls.key": ageing.key})
    )

    hooks = await north.sees(
        WebhookConfiguration,
        names.AGENT,
        lambda found: ageing.certificate in found.webhooks[0].client_config.ca_bundle,
    )
    fresh = (await north.client.get(Secret, key)).data["tls.crt"]
    assert hooks.webhooks[0].client_config.ca_bundle == fresh + ageing.certificate

    async def accepted():
        with suppress(Unavailable):
            return await north.submit("train")

    assert (await eventually(accepted)).created.suspended


@pytest.mark.slow
async def test_a_port_that_is_taken_is_named(fleet, tmp_path):
    config = config_file(tmp_path, fleet.hub.health_port)
    line = fails(names.MANAGER, "--kubeconfig", fleet.hub.kubeconfig, "--config", config)
    assert "health.healthProbeBindAddress: cannot listen" in line


@pytest.mark.slow
async def test_the_certificate_in_cert_dir_is_served_and_followed_as_it_is_renewed(world, tmp_path):
    north = world.north

    def renew():
        pair = issue("cert-manager", [LOOPBACK], wall_clock())
        (tmp_path / "tls.key").write_bytes(pair.key)
        (tmp_path / "tls.crt").write_bytes(pair.certificate)
        return pair.certificate.decode()

    async def is_called():
        return not await probe.failure_in(north.client, world.name)

    async def serves(certificate):
        address = LOOPBACK, north.plane.webhook_port
        await eventually(lambda: ssl.get_server_certificate(address) == certificate)
        await eventually(is_called)

    first = renew()
    await north.restart({"webhook": {"certDir": str(tmp_path)}})
    await serves(first)
    await serves(renew())


async def test_a_large_cache_catches_up_by_a_write_and_lists_nothing_again(world, monkeypatch):
    monkeypatch.setattr(catch_up, "LARGE", 1)
    await world.dispatch(hub=1, east=1)
    job = await world.hub.submit("waiting", cpu=2)
    await eventually(lambda: job.job and names.STATUS in job.job.annotations)
    await world.quiet()
    hub = Cluster(world.hub.client)
    for kind in (Workload, BatchJob):
        hub.watch(kind, Scope(world.name))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(hub.run)
        await hub.synced()
        monkeypatch.setattr(hub.watchers[Workload], "relist", None)
        monkeypatch.setattr(hub.watchers[BatchJob], "relist", None)
        await catch_up.catch_up(SimpleNamespace(cluster=hub, random=Random(1)))
        tasks.cancel_scope.cancel()
    for kind in hub.watchers:
        assert [names.SEAL in each.annotations for each in hub.cache(kind)] == [True]
