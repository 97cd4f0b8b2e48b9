"""What a job refers to goes with it to a managed worker."""

import base64

import pytest

from dispatcher.api import names
from dispatcher.api.core import TOKEN_OF
from dispatcher.api.documents import dig
from dispatcher.api.meta import decode, encode
from dispatcher.install import queues
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.client import Scope
from dispatcher.kube.manifests import untyped
from tests.fleet.basics import eventually, pod_template
from tests.fleet.managed.operator import core, stored_on
from tests.fleet.operators import ML_KINDS, POD, SCRIPTS

SENT = "configmaps,secrets,serviceaccounts"
PASSWORD = "correct-horse-battery"
ENCODED = base64.b64encode(PASSWORD.encode()).decode()


def mounting(*secrets):
    return {"volumes": [{"name": name, "secret": {"secretName": name}} for name in secrets]}


async def holds(operator, side, wanted):
    async def matches():
        return await operator.made_on(side, SENT) == wanted

    await eventually(matches)


async def test_they_go_to_the_winner_before_the_job_follow_edits_and_leave_with_it(world, operator):
    hub, space = world.hub, world.name
    await operator.manage(world.east, world.west)
    await hub.kubectl("annotate", "multikueueconfig", space, f"{names.STRATEGY}=AllAtOnce")
    await operator.add_team("--quota", "cpu=4")
    maps, secrets = (
        ["volume", "projected", "env", "from"],
        ["volume", "projected", "env", "from", "pull"],
    )
    objects = [
        *(core("ConfigMap", name, space, data={"a": "1"}) for name in (*maps, "unused")),
        *(core("Secret", name, space, data={"a": ENCODED}) for name in (*secrets, "unused")),
        core("ServiceAccount", "runner", space, imagePullSecrets=[{"name": "pull"}]),
    ]
    # This way of applying puts each whole Secret into an annotation.
    await hub.kubectl("apply", "-f", "-", stdin=b"\n".join(map(encode, objects)))
    both = [{"configMap": {"name": "projected"}}, {"secret": {"name": "projected"}}]
    template = pod_template(serviceAccountName="runner", **mounting("volume"))
    template["spec"]["volumes"] += [
        {"name": "b", "configMap": {"name": "volume"}},
        {"name": "c", "projected": {"sources": both}},
        {"name": "d", "secret": {"secretName": "absent", "optional": True}},
    ]
    template["spec"]["containers"][0] |= {
        "env": [
            {"name": ref, "valueFrom": {ref: {"name": "env", "key": "a"}}}
            for ref in ("configMapKeyRef", "secretKeyRef")
        ],
        "envFrom": [{ref: {"name": "from"}} for ref in ("configMapRef", "secretRef")],
    }
    job = await hub.submit("train", job={"template": template})

    winner = await job.running()
    loser = world.west if winner is world.east else world.east
    sent = {
        *(f"configmap/{n}" for n in maps),
        *(f"secret/{n}" for n in secrets),
        "serviceaccount/runner",
    }
    assert await operator.made_on(winner, SENT) == sent
    assert await operator.made_on(loser, SENT) == set()
    assert max(len(each.status.nominated_cluster_names) for each in job.history) == 2
    created = next(
        w.revision
        for w in world.recorder.writes
        if w.cluster == winner.name and w.new.name == "train"
    )
    listed = decode(await winner.kubectl("get", SENT, "-o", "json"), dict)["items"]
    assert max(int(each["metadata"]["resourceVersion"]) for each in listed) < created

    await hub.kubectl("patch", "secret", "env", "-p", '{"stringData": {"a": "new"}}')

    async def is_edited():
        return (await stored_on(winner, "Secret", "env"))["data"] == {"a": "bmV3"}

    await eventually(is_edited, 10)

    pin = {names.CLUSTERS: operator.name_of(winner)}
    second = await hub.submit("second", annotations=pin, **mounting("volume"))
    await second.running()
    await job.finish()
    await holds(operator, winner, {"secret/volume"})
    await second.delete()
    await holds(operator, winner, set())
    told = await hub.kubectl("get", "events,workloads,jobs", "-o", "json") + world.log(hub)
    assert PASSWORD not in told and ENCODED not in told


@pytest.mark.slow
async def test_what_the_hub_cannot_send_is_the_reason_until_a_worker_has_its_own(world, operator):
    hub, east, west, space = world.hub, world.east, world.west, world.name
    await operator.manage(east, west)
    await operator.add_team("--quota", "cpu=4")
    await hub.apply(
        core("Secret", "kept", space, {names.KEEP_ON_HUB: "true"}),
        core(
            "Secret",
            "token",
            space,
            {TOKEN_OF: "default"},
            type="kubernetes.io/service-account-token",
        ),
        core("Secret", "endpoint", space, data={"url": ENCODED}),
    )
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    late, kept, token = [await hub.submit(n, **mounting(n)) for n in ("late", "kept", "token")]
    reader = await hub.submit("reader", volumes=[claim, *mounting("endpoint")["volumes"]])
    await late.says("Waiting", "Secret late", "the hub has none either")
    await kept.says("Waiting", "Secret kept", names.KEEP_ON_HUB)
    await token.says("Waiting", "Secret token", "never copied")
    await reader.says("Waiting", "PersistentVolumeClaim data", "never copied")

    await hub.apply(core("Secret", "late", space))
    await late.running()

    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await west.apply(
        queues.namespace(space),
        core("Secret", "endpoint", space, data={"url": "d2VzdA=="}),
        core("Secret", "kept", space),
        core("PersistentVolumeClaim", "data", space, spec=size),
    )
    before = await stored_on(west, "Secret", "endpoint")
    assert await reader.running() is await kept.running() is west

    async def is_explained():
        said = await hub.hubq("explain", "-n", space, "job/reader")
        return f"worker {operator.name_of(west)}'s own Secret endpoint" in said

    await eventually(is_explained)
    await east.apply(
        queues.namespace(space), core("PersistentVolumeClaim", "data", space, spec=size)
    )
    assert "reader fits on no" not in await hub.hubq("drain", operator.name_of(west), "--dry-run")
    await reader.delete()
    await eventually(lambda: not reader.pods)
    assert await stored_on(west, "Secret", "endpoint") == before
    assert token.pods_ever == []


@pytest.mark.slow
async def test_every_kind_of_job_gets_them_and_the_default_accounts_pull_secret(world, operator):
    hub, east, space = world.hub, world.east, world.name
    await operator.join(east, "--managed", "--quota", "cpu=100,memory=1Ti")
    await operator.add_team("--quota", "cpu=100")
    await hub.apply(
        core("Secret", "pull", space),
        core("ServiceAccount", "default", space, imagePullSecrets=[{"name": "pull"}]),
    )
    specs = {kind: SCRIPTS[kind].spec for kind in ML_KINDS} | {PodJob: POD["spec"]}
    for kind, spec in specs.items():
        name = kind.resource.plural
        await hub.apply(core("Secret", name, space))
        volumes = encode(mounting(name))[1:-1]
        await hub.create(
            kind,
            name,
            decode(encode(spec).replace(b'"containers"', volumes + b',"containers"'), dict),
        )

        remote = await east.sees(kind, name)

        assert {f"secret/{name}", "secret/pull"} <= await operator.made_on(east, SENT)
        for pod_set in remote.pod_sets():
            assert dig(decode(pod_set.template, dict), "spec.imagePullSecrets") == [
                {"name": "pull"}
            ]
        await hub.kubectl("delete", kind.resource.kind, name, "--wait=false")
        await east.kubectl("delete", kind.resource.kind, name, "--ignore-not-found")
    await holds(operator, east, set())


@pytest.mark.slow
async def test_they_go_with_a_job_that_ended_while_the_manager_was_dead(world, operator):
    hub, east = world.hub, world.east
    await operator.manage(east)
    await operator.add_team("--quota", "cpu=4")
    await hub.apply(
        *(core("Secret", name, world.name) for name in ("finished", "deleted", "running"))
    )
    finished, deleted, running = [
        await hub.submit(n, **mounting(n)) for n in ("finished", "deleted", "running")
    ]
    for job in (finished, deleted, running):
        await job.running()

    hub.kill_program()
    await finished.finish()
    await deleted.delete()
    await hub.kubectl("patch", "secret", "running", "-p", '{"stringData": {"a": "new"}}')
    await hub.start_program()

    await holds(operator, east, {"secret/running"})
    (secret,) = (await east.client.list(untyped("v1", "Secret"), Scope(world.name))).objects
    assert secret.stored()["data"] == {"a": "bmV3"}
