"""How a Workload stands with each worker."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from dispatcher.api.meta import Instant
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import Ownership
from dispatcher.placement.cycle.state import state_of, turn_of
from dispatcher.placement.reasons import MAX_WORKERS, WorkerReason, WorkerReasons
from dispatcher.placement.strategies.base import BestFit, External
from dispatcher.placement.views import (
    HOPELESS,
    NO_AGENT,
    Answer,
    Candidates,
    ClusterView,
    has_ended,
)
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA


class Diagnosis(NamedTuple):
    cluster: str
    reason: WorkerReason
    # Whether no amount of waiting for quota helps.
    hopeless: bool


def summary(
    workload: Workload, candidates: Candidates, ownership: Ownership, now: Instant
) -> tuple[WorkerReasons, bool]:
    """The reasons of the first workers, and whether all are hopeless. It looks no further."""
    each = _diagnoses(workload, candidates, ownership, now)
    named = list(islice(each, MAX_WORKERS))
    hopeless = all(one.hopeless for one in chain(named, each))
    asked = set(workload.status.nominated_cluster_names)
    if not isinstance(candidates.strategy, External):
        asked.update(worker.name for worker in candidates.workers)
    return WorkerReasons.of([one[:2] for one in named], len(asked)), hopeless


def _diagnoses(
    workload: Workload, candidates: Candidates, ownership: Ownership, now: Instant
) -> Iterator[Diagnosis]:
    passed_over = state_of(workload).passed_over_at(now)
    nominees = workload.status.nominated_cluster_names
    for worker in candidates.workers:
        if isinstance(candidates.strategy, External) and worker.name not in nominees:
            continue
        if worker.name in passed_over:
            yield Diagnosis(
                worker.name, WorkerReason("PassedOver", passed_over[worker.name].why), True
            )
        elif trouble := candidates.trouble_with(worker):
            yield Diagnosis(worker.name, WorkerReason("Unusable", trouble), True)
        elif admitted_in_vain(worker, candidates, ownership):
            yield Diagnosis(worker.name, WorkerReason("Unusable", NO_AGENT), True)
        elif worker.name in nominees:
            yield of_nominee(workload, worker, ownership)
        elif (
            isinstance(candidates.strategy, BestFit) or worker.estimate(workload).room is Room.NEVER
        ):
            yield _by_survey(workload, worker)
        else:
            yield Diagnosis(worker.name, WorkerReason("NotNominated"), False)
    known = {worker.name for worker in candidates.workers}
    yield from (
        Diagnosis(name, WorkerReason("NotEligible"), False)
        for name in nominees
        if name not in known
    )


def admitted_in_vain(worker: ClusterView, candidates: Candidates, ownership: Ownership) -> bool:
    return any(
        c.admitted and not (has_ended(c) or candidates.may_win(c))
        for c in worker.copies_of(ownership)
    )


def of_nominee(workload: Workload, worker: ClusterView, ownership: Ownership) -> Diagnosis:
    if create_failure := worker.create_failure_in(ownership.cycle):
        return Diagnosis(
            worker.name, WorkerReason("NotCreated", create_failure.why), create_failure.final
        )
    if worker.answer(ownership) is Answer.GATED:
        return _by_survey(workload, worker, WorkerReason("MustPreempt"))
    for copy in worker.copies_of(ownership):
        if copy.admitted:
            return Diagnosis(worker.name, WorkerReason("Admitted"), False)
        if copy.holds_quota:
            return Diagnosis(worker.name, WorkerReason("AwaitsChecks"), False)
        if waiting := copy.condition(QUOTA_RESERVED):
            said = WorkerReason("Declined", waiting.message)
            if waiting.reason == WAITING_FOR_QUOTA:
                return _by_survey(workload, worker, said)._replace(hopeless=False)
            return Diagnosis(worker.name, said, waiting.reason in HOPELESS)
    if worker.withholds_offer(workload):
        return _by_survey(workload, worker)
    return Diagnosis(worker.name, WorkerReason("Offered"), False)


def _by_survey(
    workload: Workload, worker: ClusterView, own_words: WorkerReason | None = None
) -> Diagnosis:
    """The worker's own words stand, unless the survey agrees and can add the figures."""
    estimate, turn = worker.estimate(workload), turn_of(workload)
    if own_words and estimate.room in (Room.FREE, Room.NEVER, Room.UNKNOWN):
        return Diagnosis(worker.name, own_words, False)
    reason = estimate.reason
    if estimate.room is Room.BY_PREEMPTION and turn and turn.cluster != worker.name:
        reason = reason.but(code="NotItsTurn")
    return Diagnosis(worker.name, reason, estimate.room >= Room.NEVER and not worker.connecting)


def in_words(reasons: WorkerReasons, candidates: Candidates) -> str:
    if not candidates.workers:
        return f"no worker matches {candidates.pin}"
    return str(reasons) or "the external dispatcher has nominated no worker"
