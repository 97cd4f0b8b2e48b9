"""Finds the MultiKueueConfig behind an admission check, and keeps the check's Active condition."""

from collections.abc import Iterable

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue
from dispatcher.control.context import Context
from dispatcher.kube.cluster import Cluster
from dispatcher.placement.cycle import keep_finished, worker_loss
from dispatcher.placement.strategies import strategy_of
from manager.clusters.connection import CONNECTED, UNKNOWN_WORKER, Connections
from manager.clusters.controller import set_active

_MAX_NAMED = 20


def multikueue_check(hub: Cluster, check_names: Iterable[str]) -> AdmissionCheck | None:
    checks = filter(None, map(hub.cache(AdmissionCheck).named, check_names))
    return next((check for check in checks if check.dispatches), None)


def config_of(hub: Cluster, check: AdmissionCheck) -> MultiKueueConfig | Why:
    parameters = check.spec.parameters
    expected = (names.KUEUE_GROUP, MultiKueueConfig.resource.kind)
    if parameters is None or (parameters.api_group, parameters.kind) != expected:
        return Why("BadConfig", f"its parameters must name a MultiKueueConfig of {expected[0]}")
    config = hub.cache(MultiKueueConfig).named(parameters.name)
    title = f"{expected[1]} {parameters.name}"
    if config and config.unreadable:
        return Why("BadConfig", f"hubq cannot read {title}: {config.unreadable}")
    return config or Why("BadConfig", f"{title} does not exist")


def config_behind(hub: Cluster, queue: ClusterQueue) -> MultiKueueConfig | None:
    check = multikueue_check(hub, (rule.name for rule in queue.check_rules))
    config = config_of(hub, check) if check else None
    return config if isinstance(config, MultiKueueConfig) else None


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
