"""Takes over the Workloads that a Kueue on the hub was dispatching when it was stopped.

Kueue names a copy after its Workload and marks it with the origin alone. It creates the job on the
winner first and records that afterwards, and forgets the winner as soon as an eviction begins. So
only the workers can tell where a job runs.
"""

from collections.abc import Sequence

from dispatcher.api import names
from dispatcher.api.actions import UpdateStatus, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.workload import Workload
from dispatcher.jobs.base import Job
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.cycle.copies import Ownership
from dispatcher.placement.cycle.state import INHERITED, state_of, winner_of, with_state
from dispatcher.placement.views import ClusterView
from dispatcher.queueing import transitions


def claim_of(remote: Object, origin: str) -> Key | None:
    """Return the key of the hub's Workload, for a copy or job that Kueue made with this origin."""
    if remote.labels.get(names.ORIGIN) != origin or names.HUB_WORKLOAD in remote.labels:
        return None
    name = remote.prebuilt_workload if isinstance(remote, Job) else remote.name
    return Key(remote.namespace, name)


def is_unsettled(workload: Workload) -> bool:
    """True if Kueue may have started the job on a worker that hubq has not recorded yet."""
    status = workload.status
    if not workload.holds_quota or names.CREATED in workload.annotations:
        return False
    state = state_of(workload)
    under_way = status.cluster_name or status.nominated_cluster_names or workload.admitted
    return bool(under_way) and state.loss_policy is None and state.winner is None


def settle(
    workload: Workload, workers: Sequence[ClusterView], candidates: Candidates, now: Instant
) -> UpdateStatus | Wait | None:
    """Record which of `workers` has the job. None if none has, so that it is placed as usual."""
    found = (w.name for w in workers if w.job_of(Ownership(w.origin, workload.uid, INHERITED)))
    if cluster := workload.status.cluster_name or next(found, ""):
        return UpdateStatus(_inherited(workload, cluster, candidates, now))
    if unheard := [each.evict_at for each in workers if not (each.synced or each.is_lost(now))]:
        return Wait(min(filter(None, unheard), default=None))
    if workload.admitted and not workload.evicted:
        gone = Why("AdmissionCheck", "Kueue had dispatched it, and no worker has its job")
        return UpdateStatus(transitions.evict(workload, gone, now))
    return None


def _inherited(workload: Workload, cluster: str, candidates: Candidates, now: Instant) -> Workload:
    # No agent would stop this job, so the only way not to run it twice is to wait.
    policy = candidates.loss_policy
    policy = policy.but(action="Wait") if policy.action == "Fence" else policy
    placed = workload.with_status(cluster_name=cluster, nominated_cluster_names=())
    placed = with_state(placed, now, loss_policy=policy, winner=winner_of(placed))
    if workload.evicted or workload.admitted:
        return placed
    ready = placed.with_check(candidates.check, "Ready", f"Admitted on worker {cluster}", now)
    return transitions.admit(ready, now)
