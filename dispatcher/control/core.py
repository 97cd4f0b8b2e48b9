"""The admission core: the controllers that a leader runs, on a hub and on a worker alike."""

import anyio

from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.control.metrics import QueueGauges
from dispatcher.control.queue_status import QueueStatuses
from dispatcher.control.recorder import Recorder
from dispatcher.control.workload import RunnerChoice, WorkloadController
from dispatcher.queueing.scheduler import Scheduler
from dispatcher.webhook.scope import ScopeController


class Core:
    def __init__(self, context: Context, scheduler: Scheduler, runner_for: RunnerChoice) -> None:
        self.reconciler = WorkloadController(context, scheduler, runner_for)
        self.admitter = Admitter(context, scheduler, on_news=self.reconciler.enqueue_for_new_reason)
        self._statuses = QueueStatuses(context, scheduler.cache)
        self._reach = ScopeController(context)
        self._events = context.events
        Recorder(context)
        QueueGauges(context, scheduler.cache)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for part in (
                self.admitter,
                self.reconciler,
                self._statuses,
                self._reach,
                self._events,
            ):
                tasks.start_soon(part.run)
