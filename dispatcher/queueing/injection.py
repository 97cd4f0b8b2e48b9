"""Works out what admission adds to a job's pods: where they may run, and whose they are."""

import re

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import DNS_LABEL
from dispatcher.api.workload import PodSet, PodSetAssignment, PodSetUpdate, Workload
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod import PodJob
from dispatcher.queueing.nodes.gangs import BY_HOST, assignment_in
from dispatcher.queueing.nodes.ungating import pinned, preferring
from dispatcher.queueing.setup import Setup


class _Clash(Exception):
    pass


def additions(workload: Workload, job: Job, setup: Setup) -> list[PodSetUpdate] | Why:
    """Return an addition for each of the job's pod sets, or why the parts contradict each other."""
    admission = workload.status.admission
    assert admission is not None
    assignments = {each.name: each for each in admission.pod_set_assignments}
    try:
        return [
            _addition(workload, assignments.get(ours.name), theirs, setup)
            for ours, theirs in zip(workload.spec.pod_sets, job.pod_sets(), strict=True)
        ]
    except _Clash as clash:
        return Why("FailedToStart", str(clash))


def steered(started: Job, workload: Workload) -> Job:
    """Gate the pods that are sent to their nodes one by one. A lone Pod is sent now."""
    admission = workload.status.admission
    given = {each.name: each for each in admission.pod_set_assignments} if admission else {}
    gated = []
    for pod_set, group in zip(workload.spec.pod_sets, started.pod_groups(), strict=True):
        found = assignment_in(given[pod_set.name]) if pod_set.name in given else None
        if found and pod_set.pod.spec.node_name:
            continue  # It goes to that node anyway, and Kubernetes would refuse a gate.
        if found and not isinstance(started, PodJob):
            gated.append(group.name.lower())
        elif found and (domain := next(iter(found.pods()), None)):
            # Nothing would replace the Pod, so it only prefers a node that it has not asked for.
            is_binding = pod_set.topology_request or found.levels != BY_HOST
            spec = started.at("spec")
            sent = pinned(spec, found.levels, domain) if is_binding else preferring(spec, domain[0])
            return started.but_at({"spec": sent})
    return started.with_topology_gate(gated) if gated else started


def _addition(
    workload: Workload, assignment: PodSetAssignment | None, pod_set: PodSet, setup: Setup
) -> PodSetUpdate:
    name = assignment.name if assignment else pod_set.name
    chosen = dict.fromkeys(assignment.flavors.values() if assignment else ())
    flavors = [setup.flavors[each].spec for each in chosen if each in setup.flavors]
    parts = [
        PodSetUpdate(name, node_selector=flavor.node_labels, tolerations=flavor.tolerations)
        for flavor in flavors
    ] + [
        update
        for check in workload.status.admission_checks
        for update in check.pod_set_updates
        if update.name == name
    ]
    pod = pod_set.pod
    labels, annotations = _own_labels(workload, name), {names.WORKLOAD: workload.name}
    if not workload.is_copy:  # A hub has given its own cycle.
        annotations[names.CYCLE] = str(workload.cycle)
    return PodSetUpdate(
        name,
        _merged("label", pod.metadata.labels, [part.labels for part in parts], labels),
        _merged(
            "annotation", pod.metadata.annotations, [p.annotations for p in parts], annotations
        ),
        _merged("nodeSelector", pod.spec.node_selector, [p.node_selector for p in parts], {}),
        tuple(dict.fromkeys(toleration for part in parts for toleration in part.tolerations)),
    )


def _own_labels(workload: Workload, pod_set: str) -> dict[str, str]:
    admission = workload.status.admission
    queues = {
        names.LOCAL_QUEUE: workload.spec.queue_name,
        names.CLUSTER_QUEUE: admission.cluster_queue if admission else "",
    }
    return (
        {names.POD_SET: pod_set, names.WORKLOAD_UID: workload.uid}
        | {
            key: name
            for key, name in queues.items()
            if len(name) < 64 and re.match(DNS_LABEL, name)
        }
        | ({names.DISPATCHED_POD: "true"} if workload.is_copy else {})
    )


def _merged(
    what: str, template: dict[str, str], parts: list[dict[str, str]], own: dict[str, str]
) -> dict[str, str]:
    """Merge additions, or raise on a clash. Our own keys replace those left in the template."""
    added = dict(own)
    for key, value in (item for part in parts for item in part.items()):
        earlier = added.get(key, template.get(key, value))
        if earlier != value:
            raise _Clash(f"the {what} {key} would have to be both {earlier!r} and {value!r}")
        added[key] = value
    return added
