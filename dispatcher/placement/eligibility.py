"""Says which workers a job may go to, by its submitter's pin and their operator's cordon."""

import re
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import DNS_NAME, Object
from dispatcher.api.selector import LabelSelector, parse_selector

# The annotations on a job that choose its workers.
KEYS = (*names.PINS, names.AVOID_CLUSTERS, names.MOVE_TO)


class Pin(NamedTuple):
    """The workers that a job asks for. A worker must meet all of this."""

    clusters: frozenset[str] | None = None
    selector: LabelSelector = LabelSelector()
    as_written: str = ""
    avoided: frozenset[str] = frozenset()

    def allows(self, name: str, labels: dict[str, str]) -> bool:
        is_named = self.clusters is None or name in self.clusters
        return is_named and name not in self.avoided and self.selector.matches(labels)

    def beside_replicas_on(self, worker: str) -> "Pin":
        only = frozenset([worker])
        said = filter(None, (self.as_written, f"the worker of its other replicas ({worker})"))
        return self._replace(clusters=only & (self.clusters or only), as_written=" and ".join(said))


def pin_on(job: Object | None) -> Pin | Why:
    annotations = job.annotations if job else {}
    given = {key: annotations[key] for key in KEYS if key in annotations}
    if names.MOVE_TO in given:
        given.pop(names.CLUSTERS, None)
    listed = {key: _names_in(given[key]) for key in given if key != names.CLUSTER_SELECTOR}
    for key, clusters in listed.items():
        if not all(len(name) <= 253 and re.fullmatch(DNS_NAME, name) for name in clusters):
            return Why("Misconfigured", f"{key} must be names, with commas between")
    try:
        selector = parse_selector(given.get(names.CLUSTER_SELECTOR, ""))
    except ValueError as error:
        return Why("Misconfigured", f"{names.CLUSTER_SELECTOR}: {error}")
    as_written = " and ".join(f"{key} ({text[:200]})" for key, text in given.items())
    avoided = listed.get(names.AVOID_CLUSTERS, frozenset())
    return Pin(listed.get(names.MOVE_TO, listed.get(names.CLUSTERS)), selector, as_written, avoided)


def avoids(job: Object, cluster: str) -> bool:
    """True if `hubq move` has ruled the worker out."""
    avoided = _names_in(job.annotations.get(names.AVOID_CLUSTERS, ""))
    return cluster in avoided or cluster not in _names_in(
        job.annotations.get(names.MOVE_TO, cluster)
    )


def _names_in(text: str) -> frozenset[str]:
    return frozenset(name.strip() for name in text.split(","))


def cordon_on(worker: Object | None) -> str:
    """Say why a worker takes no new work. A misspelt cordon counts, since someone meant one."""
    cordon = worker.annotations.get(names.CORDON, "") if worker else ""
    if cordon in ("NoDispatch", "Drain"):
        return f"it is cordoned ({cordon})"
    return cordon and f"it is cordoned, though {cordon[:64]!r} is neither NoDispatch nor Drain"


def is_draining(worker: Object | None) -> bool:
    return worker is not None and worker.annotations.get(names.CORDON) == "Drain"
