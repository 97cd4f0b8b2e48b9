"""Makes the writes of `placement.cycle.progress`. If one is refused, a job still runs, afresh."""

from dispatcher.api.actions import Update, UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.kube import manifests
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused
from dispatcher.kube.events import reference_to
from dispatcher.placement.cycle import progress
from dispatcher.placement.cycle.worker import PassProgressOn, SaveProgress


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
                self._warn(earlier, "the hub may not write its status there: run `hubq doctor`")
                return new
        return progress.held_back(new, earlier)

    async def pass_on(self, action: PassProgressOn) -> None:
        try:
            await self._worker.perform(UpdateStatus(action.seeded))
        except Refused as refusal:
            self._warn(action.hub_job, str(refusal))
            await self._worker.perform(Update(action.afresh))

    async def save(self, action: SaveProgress) -> None:
        try:
            await self._context.cluster.perform(UpdateStatus(action.hub_job))
        except Refused as refusal:
            self._warn(action.hub_job, str(refusal))
            await self._worker.perform(action.otherwise)

    def _warn(self, job: Job, cause: str) -> None:
        why = Why("ProgressLost", f"Finished work is lost at worker {self._name}: {cause}")
        self._context.events.post(reference_to(job), why, warning=True)
