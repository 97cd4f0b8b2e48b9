"""Workers' credentials as they change, and as they must not be seen."""

import json
import sys

import pytest
import yaml

from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.install import rbac
from tests.fleet.basics import eventually

PLUGIN = """
import datetime, json, os, pathlib
token = pathlib.Path(os.environ["TOKEN_FILE"])
with token.with_suffix(".runs").open("a") as runs:
    runs.write("run\\n")
expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2)
status = {"token": token.read_text(), "expirationTimestamp": expiry.isoformat()}
print(json.dumps({"status": status}))
"""


async def new_account(worker, name):
    plane, account = worker.plane, rbac.service_account(name, "kueue-system")
    binding = rbac.binding(rbac.hub_access(plane.config), account)
    await worker.apply(account, binding | {"metadata": {"name": name}})
    return account, await plane.token_of(name)


@pytest.mark.slow
async def test_a_kubeconfig_is_replaced_under_a_running_job(world):
    east = world.east
    world.cleanups.push_async_callback(world.give_kubeconfig, east)
    old, old_token = await new_account(east, world.named("old"))
    await world.give_kubeconfig(east, east.plane.kubeconfig_with(old_token))
    await world.dispatch(east=1)
    job = await world.hub.submit("train")
    await job.running()

    await world.remove(east, old)
    assert "Unauthorized" in await world.hub.active(
        MultiKueueCluster, "east", "ClientConnectionFailed"
    )
    await job.finish()
    await world.give_kubeconfig(east)
    assert (await job.ended()).succeeded
    assert len(job.pods_ever) == 1


async def test_an_exec_plugin_runs_only_if_it_is_allowed_and_again_as_its_token_expires(
    world, tmp_path
):
    hub, east = world.hub, world.east
    token = await east.plane.token_for_hub()
    (tmp_path / "token").write_text(token)
    kubeconfig = yaml.safe_load(east.plane.kubeconfig_with(""))
    variable = {"name": "TOKEN_FILE", "value": str(tmp_path / "token")}
    plugin = {"command": sys.executable, "args": ["-c", PLUGIN], "env": [variable]}
    kubeconfig["users"][0]["user"] = {"exec": plugin | {"command": "python3"}}
    await world.dispatch(east=1)
    world.cleanups.push_async_callback(world.give_kubeconfig, east)
    await world.give_kubeconfig(east, json.dumps(kubeconfig))

    assert "user.exec is not allowed" in await hub.active(
        MultiKueueCluster, "east", "InsecureKubeConfig"
    )
    assert not (tmp_path / "token.runs").exists()

    kubeconfig["users"][0]["user"] = {"exec": plugin}
    await world.give_kubeconfig(east, json.dumps(kubeconfig))
    assert (await (await hub.submit("train", runs=0)).ended()).succeeded
    await eventually(lambda: (tmp_path / "token.runs").read_text().count("run") > 2)
    seen = await hub.kubectl("get", "events,workloads,jobs,multikueueclusters", "-o", "json")
    assert token not in seen + world.log(hub)
