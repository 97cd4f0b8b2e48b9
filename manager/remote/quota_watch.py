"""Keeps the model of one worker's quota up to date, with as much as the hub may read there."""

from collections.abc import Callable

from dispatcher.api.config import Configuration
from dispatcher.api.meta import Object
from dispatcher.api.outline import LocalQueueOutline
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import Workload
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused
from dispatcher.placement.capacity.model import QUOTA_KINDS, QuotaModel
from manager.remote.hub import Hub


class QuotaWatcher:
    def __init__(
        self,
        worker: Cluster,
        config: Configuration,
        hub: Hub,
        pool: str,
        on_setup_change: Callable[[], None],
        on_workload_change: Callable[[Workload], None],
    ) -> None:
        # Neither is set while the first lists are under way.
        self.model: QuotaModel | None = None
        self.error = ""
        self._draft = QuotaModel(config, hub.identity, hub.fit_keys, pool)
        self._watchers = worker.watchers
        self._on_setup_change = on_setup_change
        self._on_workload_change = on_workload_change
        for kind in QUOTA_KINDS:
            worker.watch(kind, tolerating=Refused).listen(self._on_setup)
            worker.watchers[kind].listeners.append(self._on_watcher)
        worker.cache(Workload).listen(self._on_workload)

    def _on_watcher(self) -> None:
        if not all(self._watchers[kind].has_outcome for kind in QUOTA_KINDS):
            return
        error = self._unreadable(ClusterQueue) or self._unreadable(LocalQueueOutline)
        model = None if error else self._draft
        if (model, error) != (self.model, self.error):
            self.model, self.error = model, error
            self._draft.recount()
            self._on_setup_change()

    def _unreadable(self, kind: type[Object]) -> str:
        watcher = self._watchers[kind]
        if not watcher.is_known:
            return f"the hub cannot read its {kind.resource.kind}s: {watcher.problem}"
        return ""

    def _on_setup(self, old: Object | None, new: Object | None) -> None:
        concerns_jobs = self._draft.apply_setup(old, new)
        if self.model:  # The first lists are counted once, when they are complete.
            self.model.recount()
            if concerns_jobs:
                self._on_setup_change()

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._draft.apply_workload(old, new)
        if self.model and (changed := new or old):
            self._on_workload_change(changed)
