"""Says on the hub's Workload what is wrong with its pods on one worker."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from dispatcher.api.actions import UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.core import Event
from dispatcher.api.meta import Object
from dispatcher.api.pods import Pod
from dispatcher.api.workload import POD_TROUBLE, Workload
from dispatcher.control.context import Context
from dispatcher.jobs import ailments
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.controller import Controller
from dispatcher.kube.errors import Refused
from manager.belongings import pods_of

# Pods are not watched. Those of a job that is not ready are listed, less often as it ages.
_SOONEST = timedelta(seconds=2)
_LATEST = timedelta(seconds=30)


class Inspector:
    def __init__(
        self,
        name: str,
        worker: Client,
        context: Context,
        launched: Callable[[str], tuple[Workload, Job] | None],
    ) -> None:
        self._worker = worker
        self._context = context
        self._launched = launched
        self._controller: Controller[str] = Controller(f"worker {name}: pods", self._inspect, 2)

    async def run(self) -> None:
        await self._controller.run()

    def note(self, uid: str, job: Job) -> None:
        """Its job has changed there. Most are ready or done before they would be looked at."""
        failed = job.outcome and not job.outcome.succeeded
        self._controller.wake_in(uid, 0 if failed else _SOONEST.total_seconds())

    async def _inspect(self, uid: str) -> None:
        if not (launched := self._launched(uid)):
            return
        workload, job = launched
        healthy = job.outcome.succeeded if job.outcome else job.pods_ready
        now = self._context.clock()
        if not (healthy or job.outcome) and workload.admitted:
            age = now - workload.admitted.last_transition_time
            self._controller.wake_in(uid, min(max(age / 4, _SOONEST), _LATEST).total_seconds())
            if self._context.rush.is_on and age < _LATEST:
                return  # in a rush pods are slow to start, and lists would slow them further
        trouble = "" if healthy else await self._trouble_with(workload, job)
        current, _ = self._launched(uid) or (None, None)
        if (
            current is None
            or current.cycle != workload.cycle
            or (job.outcome and not (healthy or trouble))
        ):
            return  # what was said last may be all there is to know of a failure
        noted = current.without_condition(POD_TROUBLE)
        if trouble:
            noted = current.with_condition(POD_TROUBLE, True, Why("PodsNotReady", trouble), now)
        if noted != current:
            await self._context.cluster.perform(UpdateStatus(noted))

    async def _trouble_with(self, workload: Workload, job: Job) -> str:
        scope = pods_of(workload, self._context.config.multi_kueue.origin)
        pods = (await self._worker.list(Pod, scope)).objects
        if trouble := ailments.of_pods(pods):
            return trouble
        starting = next((pod for pod in pods if not (pod.finished or pod.ready)), None)
        if starting:
            return ailments.by_warnings(f"pod {starting.name}", await self._warnings(starting))
        return ailments.by_warnings(f"its {job.resource.kind}", await self._warnings(job))

    async def _warnings(self, subject: Object) -> list[Event]:
        scope = Scope(
            subject.namespace, fields={"involvedObject.uid": subject.uid, "type": "Warning"}
        )
        with suppress(Refused):  # an account made for Kueue may not read them
            return (await self._worker.list(Event, scope)).objects
        return []
