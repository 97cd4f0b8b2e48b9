"""What is wrong with a job's pods, in a person's words.

A container's termination message is left out, since it may be the end of its log.
"""

from collections.abc import Iterable, Sequence

from dispatcher.api.core import Event
from dispatcher.api.pods import ContainerStatus, Pod

_STARTING = ("", "ContainerCreating", "PodInitializing")
_MOST_KINDS = 3
_LONGEST = 400


def of_pods(pods: Sequence[Pod]) -> str:
    """Pods with the same ailment share an entry, and the newest come first."""
    sufferers: dict[str, list[str]] = {}
    for pod in sorted(pods, key=lambda each: (each.finished, -each.born, each.name)):
        if ailment := _of_pod(pod):
            sufferers.setdefault(ailment[:_LONGEST], []).append(pod.name)
    entries = [
        f"pod {first}{f' (and {len(others)} more)' if others else ''} {ailment}"
        for ailment, (first, *others) in sufferers.items()
    ]
    return "; ".join(entries[:_MOST_KINDS])


def by_warnings(subject: str, warnings: Iterable[Event]) -> str:
    """For what shows in no status, such as a volume that is missing or a pod that was refused."""
    timed = [
        (each.last_timestamp.timestamp() if each.last_timestamp else 0, each) for each in warnings
    ]
    if not timed:
        return ""
    _, latest = max(timed, key=lambda each: each[0])
    return f"{subject} has the warning {_quoting(latest.reason, latest.message)}"[:_LONGEST]


def _of_pod(pod: Pod) -> str:
    status = pod.status
    if pod.deleting or status.phase == "Succeeded":
        return ""
    if status.phase == "Failed" and status.reason:
        return f"failed: {_quoting(status.reason, status.message)}"
    for each in status.conditions:
        if (each.type, each.status, each.reason) == ("PodScheduled", "False", "Unschedulable"):
            return f"fits on no node: {each.message}"
    # A sidecar is killed once the main containers end, so their failure is the cause.
    containers = (*status.container_statuses, *status.init_container_statuses)
    return next(filter(None, map(_of_container, containers)), "failed" * pod.finished)


def _of_container(container: ContainerStatus) -> str:
    waiting, name = container.state.waiting, container.name
    ended = container.state.terminated or (container.last_state.terminated if waiting else None)
    if ended and ended.exit_code:
        verb = "keeps failing" if waiting else "failed"
        cause = f" ({ended.reason})" if ended.reason not in ("", "Error") else ""
        return f"{verb}: container {name} exited with {ended.exit_code}{cause}"
    if waiting and waiting.reason not in _STARTING:
        return f"cannot start container {name}: {_quoting(waiting.reason, waiting.message)}"
    return ""


def _quoting(reason: str, message: str) -> str:
    return f"{reason} ({message})" if message else reason
