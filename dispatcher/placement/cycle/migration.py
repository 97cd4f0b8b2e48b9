"""Taking over from a Kueue that was stopped on the hub, wherever it stood with a Workload.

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
from dispatcher.placement.cycle.copies import Ownership
from dispatcher.placement.cycle.state import INHERITED, LossPolicy, state_of, winner_of, with_state
from dispatcher.placement.views import ClusterView
from dispatcher.queueing import transitions


def claim_of(remote: Object, origin: str) -> Key | None:
    """The name of the hub's Workload, for a copy or a job that Kueue made under this origin."""
    if remote.labels.get(names.ORIGIN) != origin or names.HUB_WORKLOAD in remote.labels:
        return None
    return (
        Key(remote.namespace, remote.prebuilt_workload) if isinstance(remote, Job) else remote.key
    )


def is_unsettled(workload: Workload) -> bool:
    """Whether Kueue may have started its job on a worker that hubq has not recorded yet."""
    status = workload.status
    if not workload.holds_quota or names.CREATED in workload.annotations:
        return False
    state = state_of(workload)
    under_way = status.cluster_name or status.nominated_cluster_names or workload.admitted
    return bool(under_way) and state.loss_policy is None and state.winner is None


def settle(
    workload: Workload,
    workers: Sequence[ClusterView],
    check: str,
    loss_policy: LossPolicy,
    origin: str,
    now: Instant,
) -> UpdateStatus | Wait | None:
    """`workers` are all that may have its job. None if it is on none, and can go on as any other."""
    ownership = Ownership(origin, workload.uid, INHERITED)
    found = (worker.name for worker in workers if worker.job_of(ownership))
    if cluster := workload.status.cluster_name or next(found, ""):
        return UpdateStatus(_inherited(workload, cluster, check, loss_policy, now))
    if unheard := [
        worker.lost_at for worker in workers if not (worker.synced or worker.is_lost(now))
    ]:
        return Wait(min(filter(None, unheard), default=None))
    if workload.admitted and not workload.evicted:
        gone = Why("AdmissionCheck", "Kueue had dispatched it, and no worker has its job")
        return UpdateStatus(transitions.evict(workload, gone, now))
    return None


def _inherited(
    workload: Workload, cluster: str, check: str, loss_policy: LossPolicy, now: Instant
) -> Workload:
    # No agent would stop this job, so the only way not to run it twice is to wait.
    loss_policy = loss_policy.but(action="Wait") if loss_policy.action == "Fence" else loss_policy
    placed = workload.with_status(cluster_name=cluster, nominated_cluster_names=())
    placed = with_state(
        placed, state_of(placed).but(loss_policy=loss_policy, winner=winner_of(placed)), now
    )
    if workload.evicted or workload.admitted:
        return placed
    ready = placed.with_check(check, "Ready", f"Admitted on worker {cluster}", now)
    return transitions.admit(ready, now)
