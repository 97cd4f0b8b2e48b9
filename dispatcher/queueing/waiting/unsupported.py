"""Rules for a Workload that asks for a feature of Kueue's which hubq lacks."""

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.workload import Workload
from dispatcher.queueing.setup import Setup, lacking


def to_run(workload: Workload, setup: Setup) -> Why | None:
    """A hub may still pass such a Workload on to a worker that runs Kueue."""
    is_elastic = workload.annotations.get(names.ELASTIC) == "true"
    return Why("Misconfigured", lacking("elastic jobs", names.ELASTIC)) if is_elastic else None
