"""MultiKueue admission checks: which workers each stands for, and whether it is Active."""

from collections.abc import Iterable, Mapping

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue
from dispatcher.control.context import Context
from dispatcher.kube.controller import Controller
from dispatcher.placement.cycle import keep_finished
from dispatcher.placement.cycle.worker_loss import action_on
from dispatcher.placement.strategies import strategy_of
from manager.clusters.connection import CONNECTED, ClusterConnection
from manager.clusters.controller import set_active

UNKNOWN_WORKER = Why("BadConfig", "no MultiKueueCluster has this name")
_MAX_NAMED = 20


class AdmissionChecks:
    def __init__(self, context: Context, workers: Mapping[str, ClusterConnection]) -> None:
        self._context = context
        self._workers = workers
        self._checks = context.cluster.watch(AdmissionCheck)
        self._configs = context.cluster.watch(MultiKueueConfig)
        self._controller: Controller[str] = Controller("AdmissionCheck", self._reconcile)
        self._checks.on_change(lambda check: self._controller.enqueue(check.name))

    async def run(self) -> None:
        await self._controller.run()

    def enqueue_all(self) -> None:
        for check in self._checks:
            self._controller.enqueue(check.name)

    def dispatching(self, check_names: Iterable[str]) -> AdmissionCheck | None:
        checks = filter(None, map(self._checks.named, check_names))
        return next((check for check in checks if check.dispatches), None)

    def dispatching_for(self, queue: ClusterQueue) -> AdmissionCheck | None:
        return self.dispatching(rule.name for rule in queue.check_rules)

    def config_of(self, check: AdmissionCheck) -> MultiKueueConfig | Why:
        parameters = check.spec.parameters
        expected = (names.KUEUE_GROUP, MultiKueueConfig.resource.kind)
        if parameters is None or (parameters.api_group, parameters.kind) != expected:
            return Why("BadConfig", f"its parameters must name a MultiKueueConfig of {expected[0]}")
        missing = Why("BadConfig", f"MultiKueueConfig {parameters.name} does not exist")
        config = self._configs.named(parameters.name)
        if config and config.unreadable:
            unreadable = f"hubq cannot read MultiKueueConfig {config.name}: {config.unreadable}"
            return Why("BadConfig", unreadable)
        return config or missing

    async def _reconcile(self, name: str) -> None:
        check = self.dispatching([name])
        if check and (verdict := self._verdict(check)):
            await set_active(self._context, check, *verdict)

    def _verdict(self, check: AdmissionCheck) -> tuple[bool, Why] | None:
        """None while a first connection may yet decide it, so a restart does not flip it."""
        config = self.config_of(check)
        if isinstance(config, Why):
            return False, config
        if isinstance(strategy := strategy_of(config, self._context.config.multi_kueue), Why):
            return False, strategy
        if isinstance(policy := action_on(config), Why):
            return False, policy
        if isinstance(keep := keep_finished.setting_on(config), Why):
            return False, keep
        states = {name: self._state(name) for name in config.spec.clusters}
        troubles = [
            f"{name}: {state.message}"
            for name, state in states.items()
            if state and state != CONNECTED
        ]
        listed = "; ".join(troubles[:_MAX_NAMED])
        if CONNECTED not in states.values():
            none = Why("NoUsableClusters", f"no worker can be used ({listed})")
            return None if None in states.values() else (False, none)
        if troubles:
            return True, Why("SomeActiveClusters", f"Some workers cannot be used ({listed})")
        return True, Why("Active", "It can dispatch")

    def _state(self, name: str) -> Why | None:
        worker = self._workers.get(name)
        return UNKNOWN_WORKER if worker is None or worker.removed else worker.state
