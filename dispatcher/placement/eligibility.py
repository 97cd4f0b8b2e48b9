"""Says which workers a job may go to, by its submitter's pin and their operator's cordon."""

import re
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import DNS_NAME, Object
from dispatcher.api.selector import LabelSelector, parse_selector


class Pin(NamedTuple):
    """The workers that a job asks for. A worker must meet both the names and the selector."""

    clusters: frozenset[str] | None = None
    selector: LabelSelector = LabelSelector()
    as_written: str = ""

    def allows(self, name: str, labels: dict[str, str]) -> bool:
        return (self.clusters is None or name in self.clusters) and self.selector.matches(labels)


def pin_on(job: Object | None) -> Pin | Why:
    annotations = job.annotations if job else {}
    given = {key: annotations[key] for key in names.PINS if key in annotations}
    clusters = None
    if names.CLUSTERS in given:
        clusters = frozenset(name.strip() for name in given[names.CLUSTERS].split(","))
        if not all(len(name) <= 253 and re.fullmatch(DNS_NAME, name) for name in clusters):
            return Why("Misconfigured", f"{names.CLUSTERS} must be names, with commas between")
    try:
        selector = parse_selector(given.get(names.CLUSTER_SELECTOR, ""))
    except ValueError as error:
        return Why("Misconfigured", f"{names.CLUSTER_SELECTOR}: {error}")
    as_written = " and ".join(f"{key} ({text[:200]})" for key, text in given.items())
    return Pin(clusters, selector, as_written)


def cordon_on(worker: Object | None) -> str:
    """Say why a worker takes no new work. A misspelt cordon counts, since someone meant one."""
    cordon = worker.annotations.get(names.CORDON, "") if worker else ""
    if cordon in ("NoDispatch", "Drain"):
        return f"it is cordoned ({cordon})"
    return cordon and f"it is cordoned, though {cordon[:64]!r} is neither NoDispatch nor Drain"


def is_draining(worker: Object | None) -> bool:
    return worker is not None and worker.annotations.get(names.CORDON) == "Drain"
