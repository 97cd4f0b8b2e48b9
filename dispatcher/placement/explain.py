"""Works out why each worker has not taken a Workload."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from dispatcher.api.meta import Instant
from dispatcher.api.workload import ADMITTED, QUOTA_RESERVED, Workload
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import HOPELESS, has_ended
from dispatcher.placement.cycle.state import state_of, turn_of
from dispatcher.placement.reasons import MAX_WORKERS, NoWorker, WorkerReason, WorkerReasons
from dispatcher.placement.views import NO_AGENT, Answer, ClusterView
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.nodes.reassignment import awaits_nodes

NO_WORKER = "NoWorkerCanRun"
NO_ROOM = "no worker can take it now"


class Diagnosis(NamedTuple):
    reason: WorkerReason
    # True if no amount of waiting for quota would help.
    hopeless: bool = False


def summary(workload: Workload, candidates: Candidates, now: Instant) -> tuple[WorkerReasons, bool]:
    """Return the reasons of the first workers, and whether every worker is hopeless."""
    workers = candidates.strategy.considered(workload, candidates)
    nominees = dict.fromkeys(workload.status.nominated_cluster_names)
    eligible = {each.name for each in workers.named(nominees)}
    others = [name for name in nominees if name not in eligible]
    diagnoses: Iterator[tuple[str, Diagnosis]] = chain(
        ((each.name, _diagnose(workload, each, candidates, now)) for each in workers),
        ((name, Diagnosis(WorkerReason("NotEligible"))) for name in others),
    )
    first = list(islice(diagnoses, MAX_WORKERS))
    reasons = WorkerReasons.of([(n, each.reason) for n, each in first], len(workers) + len(others))
    return reasons, all(each.hopeless for _, each in chain(first, diagnoses))


def _diagnose(
    workload: Workload, worker: ClusterView, candidates: Candidates, now: Instant
) -> Diagnosis:
    if (passed_over := state_of(workload).passed_over.get(worker.name)) and passed_over.until > now:
        return Diagnosis(WorkerReason("PassedOver", passed_over.why), True)
    if trouble := candidates.trouble_with(worker):
        return Diagnosis(WorkerReason("Unusable", trouble), True)
    if admitted_without_fence(workload, worker, candidates):
        return Diagnosis(WorkerReason("Unusable", NO_AGENT), True)
    if worker.name in workload.status.nominated_cluster_names:
        return of_nominee(workload, worker)
    reason = candidates.strategy.why_not_nominated(workload, worker)
    return Diagnosis(reason) if reason else _by_estimate(workload, worker)


def admitted_without_fence(workload: Workload, worker: ClusterView, candidates: Candidates) -> bool:
    """True if the worker has admitted a copy that cannot win, because no agent will fence it."""
    copies = worker.copies_of(workload)
    return any(c.admitted and not (has_ended(c) or candidates.may_win(c)) for c in copies)


def of_nominee(workload: Workload, worker: ClusterView) -> Diagnosis:
    failure = worker.failure_in(workload.cycle)
    # A call without an answer explains nothing once it has landed, or will not be made again.
    if failure and (
        failure.final or not (worker.copies_of(workload) or worker.withholds_offer(workload))
    ):
        return Diagnosis(WorkerReason("NotCreated", failure.why), failure.final)
    if worker.answer(workload) is Answer.GATED:
        return _by_estimate(workload, worker, WorkerReason("MustPreempt"))
    for copy in worker.copies_of(workload):
        if copy.admitted or copy.holds_quota:
            return Diagnosis(WorkerReason("Admitted") if copy.admitted else _before_admission(copy))
        if waiting := copy.condition(QUOTA_RESERVED):
            said = WorkerReason("Declined", waiting.message)
            if waiting.reason == WAITING_FOR_QUOTA:
                return Diagnosis(_by_estimate(workload, worker, said).reason)
            return Diagnosis(said, waiting.reason in HOPELESS)
    if worker.withholds_offer(workload):
        return _by_estimate(workload, worker)
    return Diagnosis(WorkerReason("Offered"))


def _before_admission(copy: Workload) -> WorkerReason:
    said = [f"{each.name}: {each.message}" for each in copy.checks_in("Pending") if each.message]
    unplaced = (
        copy.condition(ADMITTED) if awaits_nodes(copy) and not copy.checks_in("Pending") else None
    )
    detail = unplaced.message if unplaced else "; ".join(said)
    return WorkerReason("AwaitsCheck", detail) if detail else WorkerReason("AwaitsChecks")


def _by_estimate(
    workload: Workload, worker: ClusterView, said: WorkerReason | None = None
) -> Diagnosis:
    """Return the hub's estimate, which has figures, unless it contradicts what the worker said."""
    estimate, turn = worker.estimate(workload), turn_of(workload)
    if said and estimate.room in (Room.FREE, Room.NEVER, Room.UNKNOWN):
        return Diagnosis(said)
    reason = estimate.reason
    if estimate.room is Room.BY_PREEMPTION and turn and turn.cluster != worker.name:
        reason = reason.but(code="NotItsTurn")
    return Diagnosis(reason, estimate.room >= Room.NEVER and not worker.connecting)


def in_words(reasons: WorkerReasons, candidates: Candidates) -> str:
    if not candidates.workers:
        return f"no worker matches {candidates.pin}"
    return str(reasons) or "the external dispatcher has nominated no worker"


def no_worker(reasons: WorkerReasons, hopeless: bool, candidates: Candidates) -> NoWorker:
    """Say that a Workload gets no quota on the hub because no worker would take it."""
    message = f"{NO_ROOM} ({in_words(reasons, candidates)})"
    why = NoWorker(NO_WORKER if hopeless else WAITING_FOR_QUOTA, message)
    why.reasons = reasons
    return why
