"""Keeps the last leader's reservations from landing on quota that this leader gives out.

Each such write is conditional on its Workload's version, so any write to that Workload voids it.
"""

from collections import Counter

import anyio

from dispatcher.api import names
from dispatcher.api.actions import Update
from dispatcher.api.workload import Workload
from dispatcher.backoff import Backoff
from dispatcher.control.context import Context
from dispatcher.kube import failures
from dispatcher.kube.errors import KubeError, Unavailable
from dispatcher.placement.cycle.state import state_of
from dispatcher.queueing.scheduler import Scheduler

# An API server gives up on a request after this many seconds.
MAX_FLIGHT_SECONDS = 60
_CONCURRENCY = 16
_RETRY = Backoff(0.1, 5)


class LeaderBarrier:
    """It acts in a quota tree only once that has quota to give out, so a restart writes little."""

    def __init__(self, context: Context, scheduler: Scheduler, max_in_flight: int) -> None:
        """Make this before the first decision. `max_in_flight` is the limit for one namespace."""
        self._cluster = context.cluster
        self._workloads = context.caches.workloads
        self._scheduler = scheduler
        self._seal = f"{context.random.getrandbits(32):08x}"
        self._room = anyio.Semaphore(_CONCURRENCY)
        self._until = anyio.current_time() + MAX_FLIGHT_SECONDS
        self._contenders = scheduler.contenders(max_in_flight)
        for each in self._workloads:
            admission = each.status.admission
            if admission and not each.admitted and state_of(each).recharges == each.cycle:
                queue = scheduler.queue(admission.cluster_queue)
                self._contenders.setdefault(queue, []).append(each)
        self._answered: set[str] = set()
        self._failures: Counter[str] = Counter()

    def rivals_of(self, decided: Workload) -> list[Workload]:
        """Return the Workloads that the last leader may have given the quota of this decision."""
        if anyio.current_time() >= self._until:
            self._contenders.clear()
        admission = decided.status.admission
        if not self._contenders or admission is None or decided.evicted:
            return []
        # The queues of all trees share the nodes.
        has_nodes = any(each.topology_assignment for each in admission.pod_set_assignments)
        root = self._scheduler.queue(admission.cluster_queue).root
        tree = self._contenders if has_nodes else root.subtree()
        contenders = (each for node in tree for each in self._contenders.get(node, ()))
        rivals = [each for each in contenders if each.uid != decided.uid and self._is_open(each)]
        # Rivals that cannot be written do not hold up a decision if there is quota for all.
        unwritable = all(self._failures[each.uid] for each in rivals)
        return [] if unwritable and self._scheduler.has_room_beside(decided, rivals) else rivals

    async def void(self, rivals: list[Workload]) -> None:
        """Try once to write to each rival. Call `rivals_of` again afterwards."""
        with anyio.CancelScope(deadline=self._until):
            async with anyio.create_task_group() as touches:
                for rival in rivals:
                    touches.start_soon(self._void_one, rival)

    def none_has_landed(self, rivals: list[Workload]) -> bool:
        stored = ((each, self._workloads.get(each.key)) for each in rivals)
        return all(now is None or now.status == then.status for then, now in stored)

    async def _void_one(self, rival: Workload) -> None:
        if failed := self._failures[rival.uid]:
            await anyio.sleep(_RETRY.seconds(failed, rival.key))
        try:
            async with self._room:
                if self._is_open(rival):
                    sealed = rival.with_annotation(names.SEAL, self._seal)
                    await self._cluster.perform(Update(sealed))
        except Unavailable as error:
            self._failures[rival.uid] = failed + 1
            return failures.report("seal", rival.key, error, attempts=failed + 1)
        except KubeError:
            pass  # The rival has changed, or the last leader's write is refused too.
        self._answered.add(rival.uid)

    def _is_open(self, contender: Workload) -> bool:
        stored = self._workloads.get(contender.key)
        unchanged = stored is not None and stored.metadata == contender.metadata
        return unchanged and contender.uid not in self._answered
