"""Chooses the pod and the container that a request for a job's log means."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from dispatcher.api import names
from dispatcher.api.meta import Model
from dispatcher.api.pods import Pod

_INDEX_LABELS = (
    "training.kubeflow.org/replica-index",
    "batch.kubernetes.io/job-completion-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "apps.kubernetes.io/pod-index",
    names.GROUP_INDEX,
)
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
# What runs comes first, and then what went wrong.
_PHASES = ("Running", "Failed", "Succeeded", "Pending")


class LogRequest(Model, frozen=True):
    """The query of the relay's API."""

    follow: bool = False
    previous: bool = False
    container: str = ""
    index: Annotated[int, Meta(ge=0)] | None = None
    tail_lines: Annotated[int, Meta(ge=0)] | None = None
    since_seconds: Annotated[int, Meta(ge=1)] | None = None
    timestamps: bool = False
    # Whether all pods are wanted, with a pod's name before each line.
    all_pods: bool = False


class Source(NamedTuple):
    pod: Pod
    container: str
    # Whether the log is that of the container before its last restart.
    restarted: bool = False


class NoSuchLog(NamedTuple):
    why: str
    # Whether waiting may help.
    yet: bool = False


def source_for(request: LogRequest, pods: Sequence[Pod]) -> Source | NoSuchLog:
    if not pods:
        return NoSuchLog("it has no pod", yet=True)
    attempts = _attempts(pods, request.index)
    if not attempts:
        return NoSuchLog(f"none of its pods has the index {request.index}")
    pod, *earlier = attempts
    spec = pod.spec
    named = [each["name"] for each in (*spec["containers"], *spec.get("initContainers", ()))]
    usual = pod.annotations.get(_DEFAULT_CONTAINER, "")
    container: str = request.container or (usual if usual in named else named[0])
    if container not in named:
        return NoSuchLog(f"its pod has no container {container!r}, only {', '.join(named)}")
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    status = next((each for each in statuses if each.name == container), None)
    restarted = status is not None and status.last_state.terminated is not None
    if request.previous and not restarted:
        none = NoSuchLog("its pod has had no earlier try")
        return Source(earlier[0], container) if earlier else none
    if not (restarted or pod.finished) and (status is None or status.state.waiting):
        return NoSuchLog(f"container {container} of pod {pod.name} has not started", yet=True)
    return Source(pod, container, request.previous)


def all_sources(pods: Sequence[Pod]) -> list[Source]:
    """Return each container that has run. The usual one comes first, and then failed pods."""
    usual, sources = source_for(LogRequest(), pods), []
    for pod in sorted(pods, key=lambda p: (p.status.phase != "Failed", index_of(p) or 0, -p.born)):
        failed = (
            each
            for each in pod.status.init_container_statuses
            if (end := each.state.terminated or each.last_state.terminated) and end.exit_code
        )
        for status in (*pod.status.container_statuses, *failed):
            if isinstance(found := source_for(LogRequest(container=status.name), [pod]), Source):
                sources.append(found)
    return sorted(sources, key=lambda each: each != usual)


def _attempts(pods: Sequence[Pod], index: int | None) -> list[Pod]:
    """Return the chosen pod, and then those that failed in its place before it."""
    if index is not None and all(index_of(pod) is None for pod in pods):
        return sorted(pods, key=lambda pod: (pod.born, pod.name))[index : index + 1]
    by_place: dict[tuple[int, str], list[Pod]] = {}
    for pod in sorted(pods, key=lambda pod: (pod.status.phase != "Running", -pod.born, pod.name)):
        if index in (None, index_of(pod)):
            by_place.setdefault((index_of(pod) or 0, _group_of(pod)), []).append(pod)

    def interest(place: tuple[int, str]) -> tuple[int, tuple[int, str]]:
        phase = by_place[place][0].status.phase
        return _PHASES.index(phase) if phase in _PHASES else len(_PHASES), place

    tries = by_place[min(by_place, key=interest)] if by_place else []
    return tries[:1] + [pod for pod in tries[1:] if pod.status.phase == "Failed"]


def index_of(pod: Pod) -> int | None:
    texts = (pod.labels.get(label, "") for label in _INDEX_LABELS)
    return next((int(text) for text in texts if text.isdecimal()), None)


def _group_of(pod: Pod) -> str:
    """Return the group in which a pod's index counts: its pod set, and its Job in a JobSet."""
    return f"{pod.labels.get(names.POD_SET, '')}/{pod.owner.name if pod.owner else ''}"
