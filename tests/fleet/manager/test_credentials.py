"""Workers' credentials as they change, and as they must not be seen."""

import json
import sys

import pytest
import yaml

from dispatcher.api.multikueue import ClusterProfile, MultiKueueCluster
from dispatcher.install import queues, rbac
from dispatcher.sandbox.small_crd import small_crd
from tests import upstream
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


async def register(world, source):
    cluster = queues.kueue("MultiKueueCluster", world.name, spec={"clusterSource": source})
    await world.temporarily(world.hub, cluster)


@pytest.mark.slow
async def test_a_kubeconfig_in_a_file_is_followed_and_as_little_trusted_as_a_secret(
    world, tmp_path
):
    hub, north, mounted = world.hub, world.north, tmp_path / "mounted"
    kubeconfig = north.plane.kubeconfig_with(await north.plane.token_for_hub())
    mounted.mkdir()
    (tmp_path / "outside").write_text(kubeconfig)
    await hub.restart({"hubq": {"kubeconfigDirectory": str(mounted)}})
    file = mounted / "north"
    await register(world, {"kubeConfig": {"locationType": "Path", "location": str(file)}})

    async def says(reason, phrase):
        async def said():
            return phrase in await hub.active(MultiKueueCluster, world.name, reason)

        await eventually(said)

    await says("BadKubeConfig", "has no file")
    file.symlink_to(tmp_path / "outside")
    await says("BadKubeConfig", "is not under")
    file.unlink()
    file.write_text(kubeconfig.replace("token", "tokenFile"))
    await says("InsecureKubeConfig", "tokenFile")
    file.write_text(kubeconfig)
    await north.resize(1)
    await world.dispatch(clusters=[world.name])
    assert (await (await hub.submit("train", runs=0)).ended()).succeeded
    await world.clear()


@pytest.mark.slow
async def test_a_cluster_profile_names_the_server_and_the_configuration_the_command(
    world, tmp_path
):
    hub, north = world.hub, world.north
    real = upstream.ROOT / "other-crds" / "clusterprofiles.yaml"
    await hub.apply(upstream.documents(real)[0] if real.exists() else small_crd(ClusterProfile))
    await register(world, {"clusterProfileRef": {"name": world.name}})
    await hub.active(MultiKueueCluster, world.name, "MultiKueueClusterProfileFeatureDisabled")

    (tmp_path / "token").write_text(await north.plane.token_for_hub())
    variable = {"name": "TOKEN_FILE", "value": str(tmp_path / "token")}
    command = {"command": sys.executable, "args": ["-c", PLUGIN], "env": [variable]}
    providers = [{"name": "tokens", "execConfig": command}]
    await hub.restart({"multiKueue": {"clusterProfile": {"accessProviders": providers}}})
    assert "not exist" in await hub.active(MultiKueueCluster, world.name, "BadClusterProfile")

    api_version, kind, *_ = ClusterProfile.resource
    metadata = {"name": world.name, "namespace": "kueue-system"}
    profile = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    await world.temporarily(hub, profile | {"spec": {"clusterManager": {"name": "inventory"}}})

    async def publish(cluster):
        status = {"status": {"accessProviders": [{"name": "tokens", "cluster": cluster}]}}
        patch = "--subresource=status", "--type=merge", "-p", json.dumps(status)
        await hub.kubectl("patch", "-n", "kueue-system", kind, world.name, *patch)

    cluster = yaml.safe_load(north.plane.kubeconfig_with(""))["clusters"][0]["cluster"]
    await publish({"server": cluster["server"], "certificate-authority": str(tmp_path / "ca")})
    assert "certificate-authority" in await hub.active(
        MultiKueueCluster, world.name, "BadRestConfig"
    )
    assert not (tmp_path / "token.runs").exists()

    await publish(cluster)
    await north.resize(1)
    await world.dispatch(clusters=[world.name])
    assert (await (await hub.submit("train", runs=0)).ended()).succeeded
    await world.clear()
