"""Stores what the cycle must remember across a restart.

It is JSON in a condition: a status write cannot set annotations, and Kueue's CRDs would prune a new
field.
"""

from datetime import timedelta
from functools import lru_cache
from typing import Literal

import msgspec

from dispatcher.api.conditions import MAX_MESSAGE, Condition, Why
from dispatcher.api.meta import Instant, Model, decode, encode, plain
from dispatcher.api.workload import Workload
from dispatcher.backoff import Backoff

CONDITION = "hubq.dev/Dispatch"
# The cycle of a copy and a job that Kueue created.
INHERITED = 0
# It rises only with a change that an earlier release must not act on. A new field that such a
# release may ignore and drop leaves it as it is. A record without a version has version 1.
VERSION = 1

_BACKOFF = Backoff(5, 300)
_MAX_REASON = 400
_HEAD_START = timedelta(seconds=0.15)

LossAction = Literal["Redispatch", "Wait", "Fence"]


class LossPolicy(Model, frozen=True):
    """What happens if the worker is lost. It is fixed before a cycle's first offer."""

    cycle: int
    action: LossAction = msgspec.field(name="policy")
    lease_seconds: float


class Winner(Model, frozen=True):
    """The copy that won. This is enough to stop its job, even when the hub's job is gone."""

    cycle: int
    copy: str
    kind: str
    job: str
    # False once it is known that the job never started there.
    ran: bool = True
    # True if its worker has preempted it, which the hub's eviction does not tell.
    preempted: bool = False


class PreemptionTurn(Model, frozen=True):
    """The one worker that the hub counts on in a cycle. No other may preempt for the job."""

    cycle: int
    cluster: str
    since: Instant
    preempts: bool = False
    # The workers that have had the turn. They get it again only after a long while.
    earlier: tuple[str, ...] = ()


class PassedOver(Model, frozen=True):
    until: Instant
    times: int
    why: str


class DispatchState(Model, frozen=True):
    # When the nominees last grew. This is valid for as long as there are any.
    round_started: Instant | None = None
    loss_policy: LossPolicy | None = msgspec.field(default=None, name="terms")
    turn: PreemptionTurn | None = None
    # This is valid for as long as `clusterName` is set.
    winner: Winner | None = None
    passed_over: dict[str, PassedOver] = {}
    # True if the Workload gave up its quota because no worker could run it, and none has since.
    stranded: bool = False
    # The cycle whose commit may change the admission. A new leader must reckon with that write.
    recharges: int = 0

    def passed_over_at(self, now: Instant) -> dict[str, PassedOver]:
        return {name: entry for name, entry in self.passed_over.items() if entry.until > now}


class _Versioned(Model, frozen=True):
    version: int = 1


_BLANK = DispatchState()


def backoff(workload: Workload, times: int) -> timedelta:
    return timedelta(seconds=_BACKOFF.seconds(times, workload.key))


def state_of(workload: Workload) -> DispatchState:
    """Return the stored state, or a blank one. Check `why_unreadable` before acting on it."""
    condition = workload.condition(CONDITION)
    state = _state_in(condition) if condition else _BLANK
    return state if isinstance(state, DispatchState) else _BLANK


def why_unreadable(workload: Workload) -> Why | None:
    """Say why this release cannot tell where a Workload stands, and must leave it alone."""
    condition = workload.condition(CONDITION)
    cause = workload.unreadable or (_state_in(condition) if condition else None)
    if not isinstance(cause, str):
        return None
    return Why(
        "Unreadable",
        f"hubq cannot read Workload {workload.name}, and leaves the job as it is ({cause}): run "
        "the release that wrote it, or undo the edit",
    )


@lru_cache(maxsize=256)
def _state_in(condition: Condition) -> DispatchState | str:
    try:
        if (version := decode(condition.message, _Versioned).version) > VERSION:
            return f"{CONDITION} has version {version}, and this release knows {VERSION}"
        return decode(condition.message, DispatchState)
    except (msgspec.DecodeError, RecursionError) as error:
        return f"{CONDITION}: {error}"


def winner_of(workload: Workload) -> Winner | None:
    """Return the winner. For a `clusterName` that Kueue wrote, that is what Kueue would create."""
    winner, owner = state_of(workload).winner, workload.owner
    if winner or not workload.status.cluster_name:
        return winner
    return Winner(
        INHERITED, workload.name, *((owner.qualified_kind, owner.name) if owner else ("", ""))
    )


def turn_of(workload: Workload) -> PreemptionTurn | None:
    turn = state_of(workload).turn
    return turn if turn and turn.cycle == workload.cycle else None


def may_preempt_on(cluster: str, workload: Workload) -> bool:
    turn = turn_of(workload)
    return turn is not None and turn.preempts and turn.cluster == cluster


def with_state(workload: Workload, now: Instant, **changes: object) -> Workload:
    """Change fields of the stored state. The oldest passed-over workers go if it is too long."""
    state = state_of(workload).but(**changes)
    while len(text := encode({"version": VERSION} | plain(state)).decode()) > MAX_MESSAGE:
        state = state.but(passed_over=dict(list(state.passed_over.items())[1:]))
    return workload.with_condition(CONDITION, True, Why("Recorded", text), now)


def passing_over(workload: Workload, cluster: str, why: str, now: Instant) -> Workload:
    """Keep the Workload off a worker for a while, and for longer each time."""
    others = dict(state_of(workload).passed_over)
    times = earlier.times + 1 if (earlier := others.pop(cluster, None)) else 1
    entry = PassedOver(now + backoff(workload, times), times, why[:_MAX_REASON])
    return with_state(workload, now, passed_over=others | {cluster: entry})


def awaits_worker(workload: Workload) -> bool:
    return workload.holds_quota and not (workload.evicted or workload.status.cluster_name)


def other_checks_ready(workload: Workload, check: str) -> bool:
    return all(c.state == "Ready" or c.name == check for c in workload.status.admission_checks)


def launch_first_until(workload: Workload, now: Instant) -> Instant | None:
    """Return until when the other writes that follow a commit wait, so that the launch is first."""
    admitted = workload.admitted if not (workload.evicted or workload.finished) else None
    ends = admitted.last_transition_time + _HEAD_START if admitted else now
    return ends if now < ends <= now + _HEAD_START else None


def job_kind(workload: Workload) -> str:
    """Return the kind of a Workload's job, also after a deletion has orphaned the Workload."""
    if workload.owner:
        return workload.owner.qualified_kind
    winner = state_of(workload).winner
    return winner.kind if winner else ""
