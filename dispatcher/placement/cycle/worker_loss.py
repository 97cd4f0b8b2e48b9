"""Decides what happens to a job whose worker falls silent, be it dead or only unreachable."""

from datetime import timedelta
from typing import NamedTuple, get_args

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Instant, Object
from dispatcher.api.workload import Workload
from dispatcher.placement.cycle.state import LossAction, LossPolicy, state_of

ACTIONS: tuple[LossAction, ...] = get_args(LossAction)
# How long a worker whose MultiKueueCluster was deleted may be silent.
REMOVAL_TIMEOUT = timedelta(seconds=15)


class Contact(NamedTuple):
    # When its API server last said anything, or else when this manager began to lead.
    heard: Instant
    removed: bool = False
    # Since when the worker has answered without listing its jobs of this kind.
    unlisted_since: Instant | None = None


class Deadlines(NamedTuple):
    # When the job is evicted, and when its pods count as gone. None means never.
    evict_at: Instant | None
    release_at: Instant | None


def action_on(annotated: Object) -> LossAction | Why | None:
    chosen = annotated.annotations.get(names.ON_WORKER_LOST)
    if chosen is None:
        return None
    where = f"{names.ON_WORKER_LOST} on {annotated.resource.kind} {annotated.name}".strip()
    unknown = Why("BadConfig", f"{where}: {chosen[:64]!r} is not one of {', '.join(ACTIONS)}")
    return next((action for action in ACTIONS if action == chosen), unknown)


def action_for(job: Object | None, fleet: Object) -> LossAction | Why:
    return (action_on(job) if job else None) or action_on(fleet) or "Redispatch"


def loss_policy_for(
    workload: Workload, job: Object | None, fleet: Object, config: Configuration
) -> LossPolicy | Why:
    """Return the policy that is recorded for the current cycle, or else the one asked for now."""
    recorded = state_of(workload).loss_policy
    if recorded and recorded.cycle == workload.cycle:
        return recorded
    action = action_for(job, fleet)
    if isinstance(action, Why):
        return action
    timeout = config.multi_kueue.worker_lost_timeout
    return LossPolicy(workload.cycle, action, timeout.total_seconds())


def deadlines(workload: Workload, contact: Contact, config: Configuration) -> Deadlines:
    """Return when a silent worker's job is evicted, and when its pods count as gone."""
    policy, timeout = state_of(workload).loss_policy, config.multi_kueue.worker_lost_timeout
    lease = timedelta(seconds=policy.lease_seconds) if policy else timeout
    action = policy.action if policy else "Redispatch"
    if action == "Fence":
        # The agent's lease runs from a heartbeat that we have seen, so it ends no later than this.
        expired = contact.heard + lease
        return Deadlines(expired, expired + grace_period(workload) + config.hubq.fence_margin)
    since = contact.unlisted_since or contact.heard
    if contact.removed:
        return Deadlines(since, since + min(lease, REMOVAL_TIMEOUT))
    return Deadlines(None, None) if action == "Wait" else Deadlines(since + lease, since + lease)


def grace_period(workload: Workload) -> timedelta:
    periods = (each.pod.spec.termination_grace_period_seconds for each in workload.spec.pod_sets)
    return timedelta(seconds=min(max([0, *periods]), 2**31))
