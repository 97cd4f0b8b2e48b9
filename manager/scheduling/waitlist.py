"""The Workloads that wait for room on a worker, and the order in which they hear of any."""

from collections import defaultdict
from collections.abc import Iterator

import anyio

from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.control.admission import Admitter
from dispatcher.kube.controller import Controller
from dispatcher.kube.load import LoadMonitor
from dispatcher.placement.capacity.estimate import FitKey, fit_key_of
from dispatcher.placement.capacity.model import QuotaModel
from manager.dispatch.switchboard import Switchboard

_WORKERS, _SETTINGS = "workers", "settings"
_MAX_DEFER_SECONDS = 10


class CapacityWaitlist:
    """Room for one job costs one attempt, however many queues wait for it."""

    def __init__(self, switchboard: Switchboard, load: LoadMonitor) -> None:
        self._load = load
        self._switchboard = switchboard
        self._admitter: Admitter | None = None
        # One Workload stands for all that ask alike.
        self._waiting: dict[FitKey, Workload] = {}
        self._freed: defaultdict[str, set[Key]] = defaultdict(set)
        self._controller: Controller[str] = Controller("room on worker", self._share_out)
        self._review: Controller[str] = Controller("vetoes", self._reconsider_all, 2)
        switchboard.on_fleet_change.append(self._on_fleet_change)

    async def run(self, admitter: Admitter) -> None:
        self._admitter = admitter
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._controller.run)
            tasks.start_soon(self._review.run)

    def note(self, workload: Workload) -> None:
        self._waiting[fit_key_of(workload)] = workload

    def on_room(self, worker: str, quota_model: QuotaModel) -> None:
        if (freed := quota_model.take_freed()) and self._waiting:
            self._freed[worker].update(freed)
            self._controller.enqueue(worker)

    def _on_fleet_change(self, worker: str | None) -> None:
        """What that worker can take goes at once. The others' reasons can wait for a calm."""
        self._review.enqueue(_WORKERS if worker else _SETTINGS)
        if worker and self._waiting and self._switchboard.survey_of(worker):
            self._freed[worker].update(ask.local_queue for ask in self._waiting)
            self._controller.enqueue(worker)

    async def _reconsider_all(self, cause: str) -> None:
        await self._load.wait_while_overloaded(_MAX_DEFER_SECONDS * (cause == _WORKERS))
        assert self._admitter is not None
        waiting, self._waiting = self._waiting, {}
        for ask in waiting:
            self._admitter.requeue_tree(ask.local_queue)

    async def _share_out(self, worker: str) -> None:
        freed, quota_model = self._freed.pop(worker, set()), self._switchboard.survey_of(worker)
        if quota_model is None or self._admitter is None:
            return
        preemptors = self._admitter.may_preempt(quota_model.usage.hub_workloads())
        for ask in self._hopeful(freed, quota_model, preemptors):
            del self._waiting[ask]
            await self._admitter.schedule_tree(ask.local_queue)

    def _hopeful(
        self, freed: set[Key], quota_model: QuotaModel, preemptors: set[Key]
    ) -> Iterator[FitKey]:
        """The highest and oldest first. Each is judged by the room that the others have left."""
        asks = [ask for ask in self._waiting if ask.local_queue in freed]
        asks.sort(key=lambda ask: (-ask.priority, self._waiting[ask].metadata.creation_timestamp))
        for ask in asks:
            if (sample := self._waiting.get(ask)) and (
                ask.local_queue in preemptors
                or quota_model.estimator.estimate_alike(ask, sample).admits
            ):
                yield ask
