"""Echoes the beat of a worker's agent, which keeps this hub's `Fence` jobs there running."""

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
        self._settings = context.config.multi_kueue
        self._clock = context.clock
        self._last_beat = context.clock()
        self._on_heard = on_heard
        self._on_agent_change = on_agent_change
        self._queue = worker.controllers.add(f"worker {name}: Lease", self._echo)
        # In any namespace, since the agent's need not be the manager's.
        self._beats = worker.watch(Lease, Scope(name=names.BEAT))
        self._beats.listen(self._on_beat)

    @property
    def has_agent(self) -> bool:
        return len(self._beats) > 0

    @property
    def agent(self) -> AgentState:
        """Only people are told that it is down. No dispatch depends on that."""
        if not self.has_agent:
            return "Absent"
        return "Up" if self._clock() - self._last_beat < _SILENCE else "Down"

    @property
    def version(self) -> str:
        latest = max(
            self._beats, key=lambda heartbeat: heartbeat.spec.renew_time or "", default=None
        )
        return latest.annotations.get(names.VERSION, "")[:64] if latest else ""

    @property
    def is_synced(self) -> bool:
        return self._worker.watchers[Lease].has_outcome

    def _on_beat(self, old: Lease | None, new: Lease | None) -> None:
        self._on_heard()  # before any echo, or the lease could outlast the hub's deadline
        if new:
            self._queue.enqueue(new.key)
            if old is None:
                self._last_beat = max(
                    fence.heartbeat_time(each, self._clock()) for each in self._beats
                )
            elif old.spec != new.spec:
                self._last_beat = self._clock()
        if not (old and new):
            self._on_agent_change()

    async def _echo(self, key: Key) -> None:
        if heartbeat := self._beats.get(key):
            acknowledged = fence.acknowledged(
                heartbeat, self._hub, self._name, self._settings.worker_lost_timeout
            )
            if acknowledged != heartbeat:
                await self._worker.perform(Update(acknowledged))
