"""Keeps the Active condition of each admission check that dispatches."""

from dispatcher.api.conditions import Why
from dispatcher.api.queues import AdmissionCheck
from dispatcher.control.context import Context
from dispatcher.placement.cycle import keep_finished, worker_loss
from dispatcher.placement.strategies import strategy_of
from manager.clusters.connection import CONNECTED, UNKNOWN_WORKER, Connections
from manager.clusters.controller import set_active
from manager.configs import config_of, multikueue_check

_MAX_NAMED = 20


class AdmissionCheckController:
    def __init__(self, context: Context, connections: Connections) -> None:
        self._context = context
        self._connections = connections
        self._checks = context.cluster.cache(AdmissionCheck)
        self._queue = context.controllers.add("AdmissionCheck", self._reconcile)
        self._checks.on_change(lambda check: self._queue.enqueue(check.name))

    def enqueue_all(self) -> None:
        for check in self._checks:
            self._queue.enqueue(check.name)

    async def _reconcile(self, name: str) -> None:
        check = multikueue_check(self._context.cluster, [name])
        if check and (verdict := self._verdict(check)):
            await set_active(self._context, check, *verdict)

    def _verdict(self, check: AdmissionCheck) -> tuple[bool, Why] | None:
        """Return whether the check is Active, or None while a first connection may yet decide."""
        config = config_of(self._context.cluster, check)
        if isinstance(config, Why):
            return False, config
        strategy = strategy_of(config, self._context.config.multi_kueue)
        for setting in (strategy, worker_loss.action_on(config), keep_finished.setting_on(config)):
            if isinstance(setting, Why):
                return False, setting
        states = {name: self._state(name) for name in config.spec.clusters}
        troubles = [f"{n}: {why.message}" for n, why in states.items() if why and why != CONNECTED]
        listed = "; ".join(troubles[:_MAX_NAMED])
        if CONNECTED not in states.values():
            none = Why("NoUsableClusters", f"no worker can be used ({listed})")
            return None if None in states.values() else (False, none)
        if troubles:
            return True, Why("SomeActiveClusters", f"Some workers cannot be used ({listed})")
        return True, Why("Active", "It can dispatch")

    def _state(self, name: str) -> Why | None:
        connection = self._connections.get(name)
        return UNKNOWN_WORKER if connection is None or connection.removed else connection.state
