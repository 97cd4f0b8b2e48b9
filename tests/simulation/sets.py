"""The controllers of StatefulSets and LeaderWorkerSets."""

from zlib import crc32

from dispatcher.api.documents import dig
from dispatcher.api.meta import encode
from dispatcher.jobs.leaderworkerset import LWS_LABEL, LeaderWorkerSet
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.statefulset import StatefulSet
from tests.simulation.server import (
    deleting,
    key_of,
    labels_of,
    merged,
    owners_of,
    uid_of,
)
from tests.simulation.validation import holding

SETS = {"statefulsets": StatefulSet, "leaderworkersets": LeaderWorkerSet}
_REVISION = "controller-revision-hash"


def is_ready(pod):
    return pod is not None and "Ready" in holding(pod) and not deleting(pod)


def _owned_by(owner, kind):
    api_version, name, *_ = kind.resource
    reference = {"apiVersion": api_version, "kind": name, "name": key_of(owner)[1]}
    return {"ownerReferences": [reference | {"uid": uid_of(owner), "controller": True}]}


def run_stateful_set(server, found):
    (namespace, name), spec, pods = key_of(found), found["spec"], server.objects["pods"]
    first, revision = dig(spec, "ordinals.start", 0), str(crc32(encode(spec["template"])))
    wanted = [(namespace, f"{name}-{n}") for n in range(first, first + spec["replicas"])]
    own, selector = _owned_by(found, StatefulSet), spec["selector"]["matchLabels"].items()
    for key in wanted:
        if key not in pods:
            marks = own | {"namespace": namespace, "name": key[1], "labels": {_REVISION: revision}}
            server.create("pods", merged(spec["template"], {"metadata": marks}))
        elif not owners_of(pods[key]) and selector <= labels_of(pods[key]).items():
            server.patch("pods", key, {"metadata": own})
        if spec["podManagementPolicy"] == "OrderedReady" and not is_ready(pods.get(key)):
            break

    mine = {key: pod for key, pod in pods.items() if uid_of(found) in owners_of(pod)}
    old = [key for key, pod in mine.items() if labels_of(pod)[_REVISION] != revision]
    rolled = sorted(old)[-1:] if all(is_ready(mine.get(key)) for key in wanted) else []
    for key in dict.fromkeys([*(each for each in mine if each not in wanted), *rolled]):
        server.delete("pods", key)
    status = {"replicas": len(mine), "readyReplicas": sum(map(is_ready, mine.values()))}
    server.patch("statefulsets", key_of(found), {"status": status}, status=True)


def run_leader_worker_set(server, found):
    """One StatefulSet has the leaders, and each leader owns one with its workers."""
    (namespace, name), templates = key_of(found), dig(found, "spec.leaderWorkerTemplate")
    replicas, workers, ready = dig(found, "spec.replicas"), templates["size"] - 1, 0
    leaders = templates.get("leaderTemplate", templates["workerTemplate"])
    _apply(server, found, found, LeaderWorkerSet, {"replicas": replicas, "template": leaders})
    for index in range(replicas):
        leader = server.objects["pods"].get((namespace, f"{name}-{index}"))
        spec = {"replicas": workers, "ordinals": {"start": 1}}
        spec["template"] = templates["workerTemplate"]
        has_workers = workers and leader and not deleting(leader)
        theirs = _apply(server, found, leader, PodJob, spec) if has_workers else None
        ready += is_ready(leader) and dig(theirs, "status.readyReplicas", 0) == workers
    status = {"replicas": replicas, "readyReplicas": ready, "hpaPodSelector": LWS_LABEL}
    server.patch("leaderworkersets", key_of(found), {"status": status}, status=True)


def _apply(server, lws, owner, kind, spec):
    """It has its owner's name and the set's queue label. That of the workers is not updated."""
    labels = {LWS_LABEL: key_of(lws)[1], "for": key_of(owner)[1]}
    template = merged(spec["template"], {"metadata": {"labels": labels}})
    spec = spec | {"template": template, "podManagementPolicy": "Parallel"}
    if found := server.objects["statefulsets"].get(key_of(owner)):
        is_updated = kind is LeaderWorkerSet and uid_of(owner) in owners_of(found)
        return server.patch("statefulsets", key_of(owner), {"spec": spec}) if is_updated else found
    metadata = dict(zip(("namespace", "name"), key_of(owner), strict=True)) | _owned_by(owner, kind)
    metadata |= {"labels": labels_of(lws) | labels, "annotations": lws["metadata"]["annotations"]}
    spec["selector"] = {"matchLabels": labels}
    return server.create("statefulsets", {"metadata": metadata, "spec": spec})
