"""`hubq join` and `hubq leave`. North joins a second time, under a name of the test's."""

import json
import stat
from itertools import product

import pytest
import yaml

from dispatcher.api import names
from dispatcher.api.core import Secret, ServiceAccountName
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.install import account, crds, queues
from dispatcher.kube import manifests
from dispatcher.kube.client import Scope
from tests.fleet.basics import eventually
from tests.fleet.command import Hubq
from tests.fleet.relay import Cable


@pytest.fixture
def name(world):
    name = world.named("joined")
    for manifest in (
        *queues.worker(name, "", "kueue-system", f"hubq-worker-{name}"),
        *queues.fleet(world.name, []),
    ):
        world.cleanups.push_async_callback(world.remove, world.hub, manifest)
    return name


def joining(world, name, kubeconfig=None):
    kubeconfig = kubeconfig or world.north.plane.kubeconfig
    return "join", name, "--worker-kubeconfig", kubeconfig, "--fleet", world.name


async def stored_kubeconfig(world, name):
    secret = await world.hub.client.get(Secret, Key("kueue-system", f"hubq-worker-{name}"))
    return secret.data["kubeconfig"].decode()


async def from_join(plane):
    bindings = manifests.untyped("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", False)
    scope = Scope(labels=account.FROM_JOIN)
    kinds = (account.Anchor, bindings, ServiceAccountName)
    return {each.name for kind in kinds for each in (await plane.client.list(kind, scope)).objects}


def as_a_cloud_issues_it(plane, directory, exit_code=0):
    """Several contexts, a CA in a file, and a token from a command. Saved on Windows."""
    token = dig(yaml.safe_load(plane.kubeconfig.read_text()), "users.0.user.token")
    api_version = "client.authentication.k8s.io/v1beta1"
    credential = {"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": token}}
    plugin = directory / "cloud-auth"
    plugin.write_text(f"#!/bin/sh\necho '{json.dumps(credential)}'\nexit {exit_code}\n")
    plugin.chmod(stat.S_IRWXU)
    (directory / "ca.crt").write_bytes(plane.pair.certificate)
    arn = "arn:aws:eks:eu-west-1:1:cluster/north"
    cluster = {"server": f"https://127.0.0.1:{plane.port}", "certificate-authority": "ca.crt"}
    run = {"apiVersion": api_version, "command": str(plugin), "args": None, "env": None}
    kubeconfig = {
        "current-context": "other",
        "contexts": [
            {"name": each, "context": {"cluster": each, "user": arn}} for each in ("other", arn)
        ],
        "clusters": [{"name": arn, "cluster": cluster}],
        "users": [{"name": arn, "user": {"exec": run | {"provideClusterInfo": True}}}],
    }
    (directory / "cloud").write_text(yaml.safe_dump(kubeconfig), "utf-8-sig", newline="\r\n")
    return directory / "cloud", arn, token


async def test_a_worker_joins_runs_a_job_and_leaves_nothing_behind(world, name, tmp_path):
    hub, north, before = world.hub, world.north, await from_join(world.north.plane)
    kubeconfig, context, admin_token = as_a_cloud_issues_it(north.plane, tmp_path)
    join = (*joining(world, name, kubeconfig), "--worker-context", context)

    said = await hub.hubq(*join, "--label", "region=eu")
    stored = await stored_kubeconfig(world, name)
    (token,) = dig(yaml.safe_load(stored), "users.0.user").values()
    assert admin_token not in stored and token not in said
    assert f"{name} has joined" in said
    (tmp_path / "stored").write_text(stored)
    for right, answer in (
        ("create jobs", "yes"),
        ("get secrets", "no"),
        ("delete clusterrole/view", "no"),
    ):
        asked = ("--kubeconfig", tmp_path / "stored", "auth", "can-i", *right.split())
        assert (await north.kubectl(*asked, check=False)).startswith(answer)

    await north.resize(1)
    await hub.resize(2, [world.name])
    done = await hub.submit("done", runs=0)
    await done.ended()
    train = await hub.submit("train", stops=2, annotations={names.CLUSTER_SELECTOR: "region=eu"})
    assert await train.running() == north

    await hub.hubq(*join)
    assert await stored_kubeconfig(world, name) == stored
    assert (await hub.get(MultiKueueCluster, name)).labels == {"region": "eu"}
    assert (await hub.get(MultiKueueConfig, world.name)).spec.clusters == (name,)
    assert train.workload.cycle == 1

    said = await hub.hubq("leave", name)
    assert f"Job {world.name}/train fits on no other worker" in said
    assert f"AdmissionCheck {world.name} stays, for ClusterQueue {world.name}" in said
    assert (await north.kubectl("get", "jobs,workloads", "-o", "name")) == ""
    assert (
        await hub.get(MultiKueueCluster, name)
        is await hub.get(MultiKueueConfig, world.name)
        is None
    )
    assert await hub.client.get(Secret, Key("kueue-system", f"hubq-worker-{name}")) is None

    async def account_is_gone():
        return await from_join(north.plane) == before

    await eventually(account_is_gone)
    world.expect_denials = True


async def test_a_dry_run_prints_what_a_join_would_apply_and_changes_nothing(world, name):
    before = await from_join(world.north.plane)
    done = await world.hub.hubq.run(
        *joining(world, name), "--queue", f"{world.name}/gpus", "--dry-run"
    )

    printed = [each for each in yaml.safe_load_all(done.stdout) if each]
    assert {each["kind"] for each in printed} == {
        *("ClusterRole", "ServiceAccount", "ClusterRoleBinding", "ClusterQueue", "LocalQueue"),
        *("Secret", "MultiKueueCluster", "MultiKueueConfig", "AdmissionCheck"),
        *("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
    }
    assert await from_join(world.north.plane) == before
    assert await world.hub.get(MultiKueueCluster, name) is None
    assert await world.hub.get(AdmissionCheck, world.name) is None


@pytest.mark.slow
async def test_a_join_that_cannot_work_says_why_and_changes_nothing(world, name, tmp_path):
    hubq, north, before = world.hub.hubq, world.north.plane, await from_join(world.north.plane)
    expired, context, _ = as_a_cloud_issues_it(north, tmp_path, exit_code=1)
    (tmp_path / "wrong").write_text(north.kubeconfig_with("wrong"))
    unchecked = yaml.safe_load(north.kubeconfig.read_text())
    unchecked["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = True
    (tmp_path / "unchecked").write_text(yaml.safe_dump(unchecked))

    assert "exited with 1; see --worker-kubeconfig" in await hubq.fails(
        *joining(world, name, expired), "--worker-context", context
    )
    for kubeconfig, complaint in (
        (tmp_path / "wrong", f"worker {name}: Unauthorized: log in again"),
        (tmp_path / "unchecked", "skips TLS checks"),
        (world.hub.plane.kubeconfig, "is the hub itself"),
    ):
        assert complaint in await hubq.fails(*joining(world, name, kubeconfig))
    assert "is not a hub" in await world.north.hubq.fails(*joining(world, name))
    assert await from_join(north) == before
    assert await world.hub.get(MultiKueueCluster, name) is None


@pytest.mark.slow
async def test_a_worker_that_cannot_be_reached_leaves_only_by_force(world, name):
    hub, hubq = world.hub, world.hub.hubq
    async with Cable(world.north.plane) as cable:
        await hubq(*joining(world, name), "--server", f"https://127.0.0.1:{cable.port}")
        assert cable.used
        await hubq(*joining(world, name))
        assert f":{cable.port}" in await stored_kubeconfig(world, name)
    anchor = (await hub.get(MultiKueueCluster, name)).annotations[names.ACCOUNT]

    line = await hubq.fails(*joining(world, name, world.east.plane.kubeconfig))
    assert f"{name} is another cluster's name" in line
    line = await hubq.fails(*joining(world, name), "--server", f"https://127.0.0.1:{cable.port}")
    assert "the manager cannot use it" in line and "--server" in line
    await hub.active(MultiKueueCluster, name, "ClientConnectionFailed")
    assert "--force" in await hubq.fails("leave", name)
    assert "would delete MultiKueueCluster" in await hubq("leave", name, "--force", "--dry-run")
    assert await hub.get(MultiKueueCluster, name)

    assert f"kubectl delete clusterrole {anchor}" in await hubq("leave", name, "--force")
    assert await hub.get(MultiKueueCluster, name) is None
    await hub.sees(AdmissionCheck, world.name, lambda check: check is None)
    assert "there is no worker" in await hubq.fails("leave", name)
    assert "there is no worker '': the hub has east" in await hubq.fails("cordon", "")


async def test_a_queue_of_the_operators_own_keeps_its_quota(world, name):
    await world.hub.resize(7, queue="own")
    await world.north.resize(1, queue="own")
    await world.hub.hubq(*joining(world, name), "--queue", f"{world.name}/own")
    assert not (await world.hub.get(MultiKueueConfig, world.name)).spec.quota_management


@pytest.mark.slow
async def test_a_leave_that_fails_half_way_can_be_run_again(world, name, tmp_path):
    hub, rbac = world.hub, "rbac.authorization.k8s.io"
    await hub.hubq(*joining(world, name))
    groups = [names.KUEUE_GROUP, rbac, "coordination.k8s.io", "batch"]
    await world.temporarily(
        hub,
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "ClusterRole",
            "metadata": {"name": name},
            "rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}],
        },
    )
    await hub.kubectl("create", "serviceaccount", "operator")
    account = f"--serviceaccount={world.name}:operator"
    await hub.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
    token = (await hub.kubectl("create", "token", "operator")).strip()
    (tmp_path / "operator").write_text(hub.plane.kubeconfig_with(token))

    assert "secrets" in await Hubq(tmp_path / "operator").fails("leave", name)
    await hub.hubq("leave", name)
    assert await hub.client.get(Secret, Key("kueue-system", f"hubq-worker-{name}")) is None
    world.expect_denials = True


@pytest.mark.slow
async def test_a_worker_that_grants_only_short_tokens_and_has_no_agent_joins(world, name, yard):
    """As a cloud's cluster that runs Kueue is."""
    flags = ["--service-account-max-token-expiration=24h"]
    plane = await yard.plane("cloud", names.AGENT, flags)
    assert "runs neither hubq nor Kueue" in await world.hub.hubq.fails(
        *joining(world, name, plane.kubeconfig)
    )
    await plane.apply(*map(crds.crd, crds.KINDS))

    said = await world.hub.hubq(*joining(world, name, plane.kubeconfig))

    assert "grants tokens for only 24h: after an outage of more than 16h, join it again" in said
    assert "may not" not in said and "it has no CRD for JobSet" in said

    async def row():
        workers = (await world.hub.hubq.json("status"))["workers"]
        return next((each for each in workers if each["name"] == name and each["agent"]), None)

    assert (await eventually(row))["agent"] == "Absent"


@pytest.mark.slow
async def test_only_the_queue_that_join_makes_follows_the_fleet(world, name, tmp_path):
    hub, north, fleet = world.hub, world.north, world.name
    unchecked = yaml.safe_load(north.plane.kubeconfig.read_text())
    unchecked["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = True
    (tmp_path / "rancher").write_text(yaml.safe_dump(unchecked))
    (tmp_path / "ca.crt").write_bytes(north.plane.pair.certificate.replace(b"\n", b"\r\n"))
    await hub.hubq(
        *joining(world, name, tmp_path / "rancher"),
        *("--certificate-authority", tmp_path / "ca.crt"),
        *("--queue", f"{world.name}/first", "--queue", f"{world.name}/second"),
    )
    for side, queue in product((hub, north), ("first", "second")):
        assert await side.get(LocalQueue, queue)
    await hub.sees(
        ClusterQueue, fleet, lambda found: found.annotations.get(names.QUOTA_FROM) == name
    )

    await hub.resize(7, [fleet], queue="third")
    await hub.active(LocalQueue, "third", "Ready")
    third = await hub.get(ClusterQueue, world.named("third"))
    assert str(third.spec.resource_groups[0].flavors[0].resources[0].nominal_quota) == "7"
    assert names.QUOTA_FROM not in third.annotations

    await hub.edit_spec(MultiKueueConfig, fleet, quota_management="Automated")
    await hub.sees(ClusterQueue, third.name, lambda found: names.QUOTA_FROM in found.annotations)
    said = (await hub.hubq.run("doctor")).stdout
    assert f"ClusterQueue {third.name} is overwritten" in said
    assert f"ClusterQueue {fleet} is overwritten" not in said
