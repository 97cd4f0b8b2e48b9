"""What the hub's token can do on a worker, and for how long."""

import base64
from datetime import timedelta

import pytest
import yaml
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from dispatcher.api import names
from dispatcher.api.core import TOKEN_OF
from dispatcher.api.documents import dig
from dispatcher.api.meta import decode, encode
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.install import queues
from dispatcher.install.confinement import OUTSIDE
from dispatcher.kube import tokens
from dispatcher.kube.clock import wall_clock
from dispatcher.placement.managed.settings import NOT_THE_HUBS
from tests.fleet.basics import eventually, pod_template
from tests.fleet.managed.operator import core, stored_on

MANAGER = "--as=system:serviceaccount:kueue-system:hubq-manager"


def job_in(namespace):
    return core("Job", "probe", namespace, spec={"template": pod_template()}) | {
        "apiVersion": "batch/v1"
    }


async def token_for(operator, side):
    return dig(
        yaml.safe_load((await operator.stored(side)).data["kubeconfig"]), "users.0.user.token"
    )


async def store_token(world, operator, side, token):
    secret = await operator.stored(side)
    await world.hub.client.update(
        secret.but(data={"kubeconfig": side.plane.kubeconfig_with(token).encode()})
    )


def issued_earlier(token, plane, days):
    """The same token, as the worker's API server would have signed it that long ago."""
    head, body, _ = token.split(".")
    claims = decode(base64.urlsafe_b64decode(body + "=="), dict)
    claims |= {each: claims[each] - days * 86400 for each in ("iat", "nbf", "exp")}
    signed = head.encode() + b"." + base64.urlsafe_b64encode(encode(claims)).rstrip(b"=")
    key = serialization.load_pem_private_key(plane.pair.key, None)
    numbers = utils.decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
    signature = b"".join(each.to_bytes(32) for each in numbers)
    return (signed + b"." + base64.urlsafe_b64encode(signature).rstrip(b"=")).decode()


async def test_the_token_is_refused_all_that_a_job_does_not_need(world, operator):
    east, space, other = world.east, world.name, world.named("other")
    await east.apply(queues.namespace(space), queues.namespace(other))
    await east.apply(
        core("Secret", "theirs", space, data={"a": "c2VjcmV0"}), core("ConfigMap", "theirs", space)
    )
    before = await stored_on(east, "Secret", "theirs")
    await operator.join(east, "--managed", "--namespaces", f"{space},{space}-team-*")
    account = (await world.hub.get(MultiKueueCluster, operator.name_of(east))).annotations[
        names.ACCOUNT
    ]
    ours = {names.POOL: await operator.pool_on(east)}

    def marked(manifest):
        return manifest | {"metadata": manifest["metadata"] | {"labels": ours}}

    async def answer(verb, manifest):
        return await operator.as_hub(
            east, verb, "--namespace=", "--dry-run=server", manifest=manifest
        )

    for allowed in (
        job_in(space),
        marked(core("Secret", "new", space)),
        marked(queues.namespace(f"{space}-team-a")),
    ):
        assert "created (server dry run)" in await answer("create", allowed)
    token = {"type": "kubernetes.io/service-account-token"}
    default = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "value": 1,
        "globalDefault": True,
    }
    for verb, manifest, refusal in (
        *(
            ("create", job_in(each), OUTSIDE)
            for each in ("kube-system", "kueue-system", "default", other)
        ),
        ("create", core("Pod", "probe", "kube-system", spec=pod_template()["spec"]), OUTSIDE),
        ("create", marked(core("Secret", "new", other)), OUTSIDE),
        ("create", marked(queues.namespace(f"{other}-new")), OUTSIDE),
        ("create", core("Secret", "unmarked", space), NOT_THE_HUBS),
        (
            "create",
            marked(core("Secret", "token", space, {TOKEN_OF: "default"}, **token)),
            "account's token",
        ),
        ("create", marked(default | {"metadata": {"name": space}}), "default priority"),
        ("create", marked(core("ResourceQuota", names.COUNTING_QUOTA, space)), "may count only"),
        ("delete", core("Secret", "theirs", space), NOT_THE_HUBS),
        ("delete", core("ConfigMap", "theirs", space), NOT_THE_HUBS),
        ("delete", queues.namespace(space), NOT_THE_HUBS),
        ("delete", queues.kueue("ResourceFlavor", queues.FLAVOR), NOT_THE_HUBS),
    ):
        assert refusal in await answer(verb, manifest), manifest
    taken_over = marked(before) | {"data": {}}
    path = f"/api/v1/namespaces/{space}/secrets/theirs"
    assert NOT_THE_HUBS in await operator.as_hub(
        east, "replace", "--raw", path, manifest=taken_over
    )
    for command, refusal in (
        ("get secret theirs", "cannot get"),
        ("get secrets", "cannot list"),
        ("get --raw /api/v1/secrets?watch=true", "cannot watch"),
        (f"create token {account} -n kueue-system --duration=721h", "at most 30 days"),
        ("create token hubq-agent -n kueue-system", "cannot create"),
        ("create rolebinding mine --clusterrole=view --user=me", "cannot create"),
        (f"delete validatingadmissionpolicybinding {account}", "cannot delete"),
    ):
        assert refusal in await operator.as_hub(east, *command.split()), command
    assert (await operator.as_hub(east, "auth", "can-i", "patch", "secrets")).startswith("no")
    assert await stored_on(east, "Secret", "theirs") == before


async def test_a_plain_join_is_confined_too_and_its_token_is_renewed(world, operator):
    hub, east = world.hub, world.east
    await operator.join(east)
    assert OUTSIDE in await operator.as_hub(
        east, "create", "--namespace=", manifest=job_in("kube-system")
    )
    assert (await hub.kubectl("auth", "can-i", "get", "secrets", MANAGER, check=False)).startswith(
        "no"
    )
    token = await token_for(operator, east)
    assert tokens.validity_of(token).lifetime == timedelta(days=30)

    await store_token(world, operator, east, issued_earlier(token, east.plane, days=11))

    async def is_renewed():
        return wall_clock() - tokens.validity_of(
            await token_for(operator, east)
        ).issued < timedelta(hours=1)

    await eventually(is_renewed)
    await hub.active(MultiKueueCluster, operator.name_of(east), "Active")
    assert (await operator.as_hub(east, "auth", "can-i", "create", "jobs")).startswith("yes")


@pytest.mark.slow
async def test_a_ten_year_token_works_until_the_next_join(world, operator):
    hub, east, name = world.hub, world.east, operator.name_of(world.east)
    await operator.manage(east)
    await operator.add_team("--quota", "cpu=4")
    account = (await hub.get(MultiKueueCluster, name)).annotations[names.ACCOUNT]
    old = (
        await east.kubectl("create", "token", account, "-n", "kueue-system", "--duration=87600h")
    ).strip()
    await store_token(world, operator, east, old)
    job = await hub.submit("train")
    assert await job.running() is east
    assert await token_for(operator, east) == old

    await operator.join(east)

    async def is_refused():
        return "Unauthorized" in await east.kubectl("get", "jobs", f"--token={old}", check=False)

    await eventually(is_refused)
    assert tokens.validity_of(await token_for(operator, east))
    await job.finish()
    assert (await job.ended()).succeeded and job.workload.cycle == 1


@pytest.mark.slow
async def test_a_job_in_a_closed_namespace_is_told_so_and_one_that_runs_there_can_be_stopped(
    world, operator
):
    hub, east = world.hub, world.east
    await operator.manage(east)
    await operator.add_team("--quota", "cpu=4")
    running = await hub.submit("running")
    await running.running()

    await operator.join(east, "--namespaces", "another")

    await (await hub.submit("late")).says(f"the hub may not use namespace {world.name} there")
    await running.set_active(False)
    await eventually(lambda: not east.copies)


@pytest.mark.slow
async def test_doctor_finds_a_missing_policy_and_a_missing_right_on_the_hub(world, operator):
    hub, east, name = world.hub, world.east, operator.name_of(world.east)
    await operator.manage(east)
    account = (await hub.get(MultiKueueCluster, name)).annotations[names.ACCOUNT]
    await east.kubectl("delete", "validatingadmissionpolicybinding", account)
    await hub.kubectl("delete", "clusterrolebinding", "hubq-manager-dependencies")
    await hub.restart()
    world.expect_denials = True

    async def problems():
        found = [
            f["problem"] for f in (await hub.hubq.json("doctor"))["findings"] if f["where"] == name
        ]
        return len(found) == 2 and found

    unconfined, unsent = await eventually(problems)
    assert (
        "may write in kube-system" in unconfined and "no job's dependencies can be sent" in unsent
    )
    assert "warning" not in await operator.join(east)
