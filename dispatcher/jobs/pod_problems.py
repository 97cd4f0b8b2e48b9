"""What is wrong with a job's pods, in a person's words.

A container's termination message is left out, since it may be the end of its log.
"""

import re
from collections.abc import Iterable, Sequence

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.core import Event
from dispatcher.api.pods import ContainerStatus, Pod

# The reasons of a Workload's PodTrouble condition, besides those that a kubelet gives.
NOT_READY = "PodsNotReady"
NO_PODS = "PodsNotCreated"
NOT_STOPPING = "PodsNotStopping"
UNSCHEDULABLE = "Unschedulable"

_STARTING = ("", "ContainerCreating", "PodInitializing")
_MAX_KINDS = 3
_MAX = 400


def of_pods(pods: Sequence[Pod]) -> str:
    """Return the message of `trouble_with`, or an empty string."""
    trouble = trouble_with(pods)
    return trouble.message if trouble else ""


def trouble_with(pods: Sequence[Pod]) -> Why | None:
    """Describe what is wrong with pods. Those with one problem share an entry, the newest first."""
    pods_by_problem: dict[Why, list[str]] = {}
    for pod in sorted(pods, key=lambda each: (each.finished, -each.born, each.name)):
        if problem := _of_pod(pod):
            brief = Why(problem.reason, problem.message[:_MAX])
            pods_by_problem.setdefault(brief, []).append(pod.name)
    entries = [f"{_naming(named)} {problem.message}" for problem, named in pods_by_problem.items()]
    for reason, _ in pods_by_problem:
        is_valid = re.fullmatch("[A-Za-z]{1,63}", reason)
        return Why(reason if is_valid else NOT_READY, "; ".join(entries[:_MAX_KINDS]))
    return None


def of_overdue(pods: Sequence[Pod]) -> Why | None:
    """Describe pods that are still there although their grace period is over."""
    if not pods:
        return None
    in_order = sorted(pods, key=lambda pod: pod.name)
    node = in_order[0].spec.get("nodeName")
    return Why(
        NOT_STOPPING,
        f"{_naming([pod.name for pod in in_order])} is still terminating after its grace period, "
        f"so node {node} may be unreachable: bring that node back, or make sure that it is off "
        f"and run `kubectl delete node {node}` in its cluster",
    )


def of_ignored(pods: Sequence[Pod]) -> Why | None:
    """Describe the pods of an evicted job that nobody has deleted."""
    if not pods:
        return None
    return Why(
        NOT_STOPPING,
        f"nothing stops {_naming(sorted(pod.name for pod in pods))}, which holds the quota: its "
        "job was deleted without it, or its operator is down. Wait for it, or delete it",
    )


def _naming(pods: list[str]) -> str:
    return f"pod {pods[0]}" + (f" (and {len(pods) - 1} more)" if pods[1:] else "")


def by_warnings(subject: str, warnings: Iterable[Event]) -> str:
    """Describe a problem that only warning Events show, such as a missing volume."""
    latest = max(warnings, key=_last_seen, default=None)
    if latest is None:
        return ""
    return f"{subject} has the warning {_quoting(latest.reason, latest.message)}"[:_MAX]


def _last_seen(event: Event) -> float:
    return event.last_timestamp.timestamp() if event.last_timestamp else 0


def _of_pod(pod: Pod) -> Why | None:
    status = pod.status
    if pod.deleting or status.phase == "Succeeded":
        return None
    if status.phase == "Failed" and status.reason:
        return Why(status.reason, f"failed: {_quoting(status.reason, status.message)}")
    for each in status.conditions:
        if (each.type, each.status, each.reason) == ("PodScheduled", "False", UNSCHEDULABLE):
            return Why(each.reason, f"fits on no node: {each.message}")
    if {"name": names.TOPOLOGY_GATE} in pod.spec.get("schedulingGates", ()):
        return Why(UNSCHEDULABLE, "has not been given a node")
    # A sidecar is killed once the main containers end, so their failure is the cause.
    containers = (*status.container_statuses, *status.init_container_statuses)
    unexplained = Why("Error", "failed") if pod.finished else None
    return next(filter(None, map(_of_container, containers)), unexplained)


def _of_container(container: ContainerStatus) -> Why | None:
    waiting, name = container.state.waiting, container.name
    ended = container.state.terminated or (container.last_state.terminated if waiting else None)
    if ended and ended.exit_code:
        verb = "keeps failing" if waiting else "failed"
        cause = f" ({ended.reason})" if ended.reason not in ("", "Error") else ""
        reason = (waiting or ended).reason or "Error"
        return Why(reason, f"{verb}: container {name} exited with {ended.exit_code}{cause}")
    if waiting and waiting.reason not in _STARTING:
        cause = _quoting(waiting.reason, waiting.message)
        return Why(waiting.reason, f"cannot start container {name}: {cause}")
    return None


def _quoting(reason: str, message: str) -> str:
    return f"{reason} ({message})" if message else reason
