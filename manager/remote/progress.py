"""Makes the writes of `placement.cycle.progress`.

If one is refused, a job runs afresh. One that was shrunk to its remaining work cannot, so its
worker is passed over.
"""

from dispatcher.api import names
from dispatcher.api.actions import Update, UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.kube import manifests
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused, Unauthorized
from dispatcher.kube.events import reference_to
from dispatcher.placement.cycle import progress
from dispatcher.placement.cycle.worker import PassProgressOn, SaveProgress

_NO_ACCESS = "the hub may not write its status there: run `hubq doctor`"


class ProgressWriter:
    def __init__(self, name: str, worker: Cluster, context: Context) -> None:
        self._name = name
        self._worker = worker
        self._context = context

    async def prepared(self, new: Job, earlier: Job) -> Job:
        """Hold a new job back, unless the hub's account is too old to let it go again."""
        access = {"verb": "patch", "namespace": new.namespace}
        access |= {"group": new.resource.group, "resource": new.resource.plural}
        for part in ("status", ""):
            asked = {"resourceAttributes": access | {"subresource": part}}
            if not await manifests.is_allowed(self._worker.client, asked):
                self._start_afresh(new, earlier, _NO_ACCESS)
                return new
        return progress.held_back(new, earlier)

    async def pass_on(self, action: PassProgressOn) -> None:
        try:
            await self._worker.perform(UpdateStatus(action.seeded))
        except Unauthorized:
            raise
        except Refused as refusal:
            self._start_afresh(action.afresh, action.hub_job, str(refusal))
            await self._worker.perform(
                Update(action.afresh.without_annotation(names.PROGRESS_BEFORE))
            )

    async def save(self, action: SaveProgress) -> None:
        try:
            await self._context.cluster.perform(UpdateStatus(action.hub_job))
        except Unauthorized:
            raise
        except Refused as refusal:
            self._warn(action.hub_job, str(refusal))
            await self._worker.perform(action.otherwise)

    def _start_afresh(self, new: Job, hub_job: Job, cause: str) -> None:
        if [each.size for each in new.pod_groups()] != [each.size for each in hub_job.pod_groups()]:
            raise Refused(f"it cannot go on from its finished work, since {cause}")
        self._warn(hub_job, cause)

    def _warn(self, job: Job, cause: str) -> None:
        why = Why("ProgressLost", f"Finished work is lost at worker {self._name}: {cause}")
        self._context.events.post(reference_to(job), why, warning=True)
