"""Keeps the survey of one worker's quota up to date, with as much as the hub may read there."""

from collections.abc import Callable

from dispatcher.api.config import Configuration
from dispatcher.api.meta import Object
from dispatcher.api.outline import LocalQueueOutline
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import Workload
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused
from dispatcher.placement.capacity.model import QUOTA_KINDS, QuotaModel
from dispatcher.placement.cycle.copies import HubIdentity


class QuotaWatcher:
    def __init__(
        self,
        worker: Cluster,
        config: Configuration,
        hub: HubIdentity,
        on_setup_change: Callable[[], None],
        on_workload_change: Callable[[Workload], None],
    ) -> None:
        # Neither is set while the first lists are under way.
        self.quota_model: QuotaModel | None = None
        self.quota_error = ""
        self._draft = QuotaModel(config, hub)
        self._watchers = worker.watchers
        self._on_setup_change = on_setup_change
        self._on_workload_change = on_workload_change
        for kind in QUOTA_KINDS:
            worker.watch(kind, tolerating=Refused).listen(self._on_setup)
            worker.watchers[kind].on_change_of_state = self._on_watcher
        worker.watch(Workload).listen(self._on_workload)

    def _on_watcher(self) -> None:
        if not all(self._watchers[kind].has_outcome for kind in QUOTA_KINDS):
            return
        quota_error = self._unreadable(ClusterQueue) or self._unreadable(LocalQueueOutline)
        quota_model = None if quota_error else self._draft
        if (quota_model, quota_error) != (self.quota_model, self.quota_error):
            self.quota_model, self.quota_error = quota_model, quota_error
            self._on_setup_change()

    def _unreadable(self, kind: type[Object]) -> str:
        watcher = self._watchers[kind]
        if isinstance(watcher.problem, Refused) or not watcher.synced.is_set():
            return f"the hub cannot read its {kind.resource.kind}s: {watcher.problem}"
        return ""

    def _on_setup(self, old: Object | None, new: Object | None) -> None:
        if (
            self._draft.apply_setup(old, new)
            and self.quota_model
            and self.quota_model.is_concerned_by(old, new)
        ):
            self._on_setup_change()

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._draft.apply_workload(old, new)
        if self.quota_model and (changed := new or old):
            self._on_workload_change(changed)
