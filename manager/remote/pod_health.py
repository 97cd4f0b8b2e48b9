"""Says on the hub's Workload what is wrong with its pods on one worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from dispatcher.api.actions import UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.core import Event
from dispatcher.api.meta import Object
from dispatcher.api.pods import Pod
from dispatcher.api.workload import Workload
from dispatcher.control import pods
from dispatcher.control.context import Context
from dispatcher.jobs import pod_problems
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused, Unavailable

# Pods are not watched. Those of a job that is not ready are listed, less often as it ages.
_MIN_INTERVAL = timedelta(seconds=2)
_MAX_INTERVAL = timedelta(seconds=30)


class PodHealthReporter:
    def __init__(
        self,
        name: str,
        worker: Cluster,
        context: Context,
        launched: Callable[[str], tuple[Workload, Job | None] | None],
        namespace_of: Callable[[str], str],
    ) -> None:
        self._worker = worker.client
        self._context = context
        self._launched = launched
        self._obstacles: dict[str, Why] = {}
        self._queue = worker.controllers.add(f"worker {name}: pods", self._inspect, 2, namespace_of)

    def note(self, uid: str, job: Job) -> None:
        """Look at a changed job's pods soon. Most are ready or done before that."""
        failed = job.outcome and not job.outcome.succeeded
        self._queue.enqueue_after(uid, 0 if failed else _MIN_INTERVAL.total_seconds())

    @contextmanager
    def following_eviction(self, uid: str) -> Iterator[None]:
        """Wrap one step of an eviction, so that a step which keeps failing is reported."""
        self._queue.enqueue_after(uid, pods.STOP_SLACK.total_seconds())
        try:
            yield
        except (Refused, Unavailable) as error:
            message = f"hubq cannot stop it there: {error}"
            self._obstacles[uid] = Why(pod_problems.NOT_STOPPING, message)
            raise
        self._obstacles.pop(uid, None)

    async def _inspect(self, uid: str) -> None:
        workload, job = self._launched(uid) or (None, None)
        now = self._context.clock()
        if workload and workload.evicted and not workload.finished:
            self._queue.enqueue_after(uid, pods.STOP_SLACK.total_seconds())
            if now > workload.evicted.last_transition_time + pods.STOP_SLACK:
                why = self._obstacles.get(uid)
                why = why or pods.why_not_gone(workload, await self._pods(workload), now)
                await self._tell(workload, why)
            return
        self._obstacles.pop(uid, None)
        if workload is None or job is None or job.unreadable or workload.evicted:
            return
        healthy = job.outcome.succeeded if job.outcome else job.pods_ready
        if not (healthy or job.outcome) and workload.admitted:
            age = now - workload.admitted.last_transition_time
            interval = min(max(age / 4, _MIN_INTERVAL), _MAX_INTERVAL)
            self._queue.enqueue_after(uid, interval.total_seconds())
            if self._context.load.is_overloaded and age < _MAX_INTERVAL:
                return  # Under load pods are slow to start, and lists would slow them further.
        trouble = None if healthy else await self._trouble_with(workload, job)
        # What was said last may be all there is to know of a failure.
        if healthy or trouble or not job.outcome:
            await self._tell(workload, trouble)

    async def _tell(self, inspected: Workload, trouble: Why | None) -> None:
        current, _ = self._launched(inspected.uid) or (None, None)
        if current and current.cycle == inspected.cycle:
            noted = pods.with_trouble(current, trouble, self._context.clock())
            if noted != current:
                await self._context.cluster.perform(UpdateStatus(noted))

    async def _pods(self, workload: Workload) -> list[Pod]:
        return await pods.on_worker(self._worker, workload, self._context.config)

    async def _trouble_with(self, workload: Workload, job: Job) -> Why | None:
        listed = await self._pods(workload)
        if trouble := pod_problems.trouble_with(listed):
            return trouble
        starting = next((pod for pod in listed if not (pod.finished or pod.ready)), None)
        subject = f"pod {starting.name}" if starting else f"its {job.resource.kind}"
        warning = pod_problems.by_warnings(subject, await self._warnings(starting or job))
        if listed or job.has_pods_to_start or job.outcome or job.has_had_pods:
            return Why(pod_problems.NOT_READY, warning) if warning else None
        return Why(pod_problems.NO_PODS, warning or f"no pod of {subject} has been created")

    async def _warnings(self, subject: Object) -> list[Event]:
        fields = {"involvedObject.uid": subject.uid, "type": "Warning"}
        with suppress(Refused):  # An account made for Kueue may not read them.
            return (await self._worker.list(Event, Scope(subject.namespace, fields=fields))).objects
        return []
