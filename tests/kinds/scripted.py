"""Plays the operators that the suite is not given. They make pods, and report as the table says."""

from contextlib import suppress

import anyio

from dispatcher.api.documents import dig
from dispatcher.api.meta import decode, plain
from dispatcher.api.pods import Pod
from dispatcher.jobs.leaderworkerset import LWS_LABEL, LeaderWorkerSet
from dispatcher.jobs.statefulset import StatefulSet
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Conflict, NotFound

_MADE_FOR = "scripted/uid"
_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"


async def operate(side, row):
    scope = Scope(side.world.name)
    while True:
        with suppress(Conflict, NotFound):
            for job in (await side.client.list(row.kind, scope)).objects:
                if not job.deleting:
                    await (_run_set if row.kind is LeaderWorkerSet else _run_job)(side, row, job)
        await anyio.sleep(0.3)


async def _run_job(side, row, job):
    if job.outcome or (row.heeds_managed_by and job.managed_by):
        return
    own = Scope(job.namespace, labels={_MADE_FOR: job.uid})
    pods, stage = (await side.client.list(Pod, own)).objects, None
    if job.suspended:
        for pod in (each for each in pods if not each.deleting):
            await side.client.delete(pod)
        stage = None if pods else "suspended"
    elif not pods:
        for pod_set in job.pod_sets():
            for index in range(pod_set.count):
                await side.client.create(_pod_of(job, row, pod_set, index))
    else:
        phases = {pod.status.phase for pod in pods}
        stage = "succeeded" if phases == {"Succeeded"} else "ready" * (phases == {"Running"})
    if stage and (shown := job.but_at({"status": row.statuses[stage]})) is not job:
        await side.client.update(shown, status=True)


def _pod_of(job, row, pod_set, index):
    template = decode(pod_set.template, dict)
    own = {_MADE_FOR: job.uid, job.name_label: job.name} | row.pod_labels
    # Many kinds make their pods through other objects, so the job is not named as the controller.
    owner = {key: plain(job.as_owner())[key] for key in ("apiVersion", "kind", "name", "uid")}
    metadata = template.get("metadata", {}) | {
        "generateName": f"{job.name}-{pod_set.name}-{index}-",
        "namespace": job.namespace,
        "labels": dig(template, "metadata.labels", {}) | {k: v for k, v in own.items() if k},
        "ownerReferences": [owner],
    }
    return Pod.of({"metadata": metadata, "spec": template["spec"]})


async def _run_set(side, row, lws):
    """One StatefulSet has the leaders, and each leader owns one with its workers."""
    leaders = await _apply_set(side, lws, lws, "leader", {"replicas": lws.replicas})
    ready = 0
    for index in range(lws.replicas):
        if (leader := await side.get(Pod, f"{lws.name}-{index}")) and not leader.deleting:
            size = {"replicas": lws.pods_per_replica - 1, "ordinals": {"start": 1}}
            workers = await _apply_set(side, lws, leader, "worker", size)
            ready += leader.status.phase == "Running" and workers.ready_replicas == size["replicas"]
    status = {"replicas": leaders.replicas, "readyReplicas": ready, "hpaPodSelector": LWS_LABEL}
    if (shown := lws.but_at({"status": status})) is not lws:
        await side.client.update(shown, status=True)


async def _apply_set(side, lws, owner, role, size):
    template, selector = lws.at(f"spec.leaderWorkerTemplate.{role}Template"), {role: owner.name}
    labels = {LWS_LABEL: lws.name} | selector
    template["metadata"]["labels"] |= labels | ({_INDEX: "0"} if role == "leader" else {})
    spec = size | {"selector": {"matchLabels": selector}, "podManagementPolicy": "Parallel"}
    if found := await side.get(StatefulSet, owner.name):
        resized = found.but_at({"spec.replicas": size["replicas"]})
        return found if resized is found else await side.client.update(resized)
    metadata = {"name": owner.name, "namespace": lws.namespace}
    metadata |= {"labels": lws.labels | labels, "annotations": lws.annotations}
    metadata["ownerReferences"] = [plain(owner.as_owner())]
    new = StatefulSet.of({"metadata": metadata, "spec": spec | {"template": template}})
    return await side.client.create(new)
