"""Acknowledges the heartbeats of a worker's agent, which keeps this hub's `Fence` jobs running."""

from collections.abc import Callable

from dispatcher.api import names
from dispatcher.api.actions import Update
from dispatcher.api.core import Lease
from dispatcher.api.meta import Key
from dispatcher.api.reports import AgentState
from dispatcher.control.context import Context
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.placement.cycle import fence
from dispatcher.placement.cycle.copies import HubIdentity

_SILENCE = 2.5 * fence.MAX_HEARTBEAT_PERIOD


class HeartbeatAcker:
    def __init__(
        self,
        name: str,
        worker: Cluster,
        context: Context,
        hub: HubIdentity,
        on_heard: Callable[[], None],
        on_agent_change: Callable[[], None],
    ) -> None:
        self._name = name
        self._hub = hub
        self._worker = worker
        self._lease_length = context.config.multi_kueue.worker_lost_timeout
        self._clock = context.clock
        self._last_heartbeat = context.clock()
        self._on_heard = on_heard
        self._on_agent_change = on_agent_change
        self._queue = worker.controllers.add(f"worker {name}: Lease", self._acknowledge)
        # The Lease may be in any namespace, since the agent's need not be the manager's.
        self._heartbeats = worker.watch(Lease, Scope(name=names.BEAT))
        self._heartbeats.listen(self._on_heartbeat)

    @property
    def has_agent(self) -> bool:
        return len(self._heartbeats) > 0

    @property
    def agent(self) -> AgentState:
        """The agent's state. It only informs people, and no dispatch depends on it."""
        if not self.has_agent:
            return "Absent"
        return "Up" if self._clock() - self._last_heartbeat < _SILENCE else "Down"

    @property
    def version(self) -> str:
        latest = fence.latest(self._heartbeats)
        return latest.annotations.get(names.VERSION, "")[:64] if latest else ""

    @property
    def is_synced(self) -> bool:
        return self._worker.watchers[Lease].has_outcome

    def _on_heartbeat(self, old: Lease | None, new: Lease | None) -> None:
        # This must precede the ack, or the lease could outlast the hub's deadline.
        self._on_heard()
        if new:
            self._queue.enqueue(new.key)
            if old is None:
                times = (fence.heartbeat_time(each, self._clock()) for each in self._heartbeats)
                self._last_heartbeat = max(times)
            elif old.spec != new.spec:
                self._last_heartbeat = self._clock()
        if not (old and new):
            self._on_agent_change()

    async def _acknowledge(self, key: Key) -> None:
        if heartbeat := self._heartbeats.get(key):
            acknowledged = fence.acknowledged(heartbeat, self._hub, self._name, self._lease_length)
            if acknowledged != heartbeat:
                await self._worker.perform(Update(acknowledged))
