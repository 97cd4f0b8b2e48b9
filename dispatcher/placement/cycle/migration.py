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
from dispatcher.placement.cycle.copies import Mark
from dispatcher.placement.cycle.state import INHERITED, Terms, record_of, winner_of, with_record
from dispatcher.placement.views import Site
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
    record = record_of(workload)
    under_way = status.cluster_name or status.nominated_cluster_names or workload.admitted
    return bool(under_way) and record.terms is None and record.winner is None


def settle(
    workload: Workload, sites: Sequence[Site], check: str, terms: Terms, origin: str, now: Instant
) -> UpdateStatus | Wait | None:
    """`sites` are all that may have its job. None if it is on none, and can go on as any other."""
    mark = Mark(origin, workload.uid, INHERITED)
    found = (site.name for site in sites if site.job_of(mark))
    if cluster := workload.status.cluster_name or next(found, ""):
        return UpdateStatus(_inherited(workload, cluster, check, terms, now))
    if unheard := [site.lost_at for site in sites if not (site.informed or site.is_lost(now))]:
        return Wait(min(filter(None, unheard), default=None))
    if workload.admitted and not workload.evicted:
        gone = Why("AdmissionCheck", "Kueue had dispatched it, and no worker has its job")
        return UpdateStatus(transitions.evict(workload, gone, now))
    return None


def _inherited(
    workload: Workload, cluster: str, check: str, terms: Terms, now: Instant
) -> Workload:
    # No agent would stop this job, so the only way not to run it twice is to wait.
    terms = terms.but(policy="Wait") if terms.policy == "Fence" else terms
    placed = workload.with_status(cluster_name=cluster, nominated_cluster_names=())
    placed = with_record(placed, record_of(placed).but(terms=terms, winner=winner_of(placed)), now)
    if workload.evicted or workload.admitted:
        return placed
    ready = placed.with_check(check, "Ready", f"Admitted on worker {cluster}", now)
    return transitions.admit(ready, now)
