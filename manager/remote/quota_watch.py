"""Keeps the model of one worker's quota up to date, with as much as the hub may read there."""

import logging
from collections.abc import Callable

import anyio
import msgspec

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import Lease
from dispatcher.api.meta import Object, decode
from dispatcher.api.nodes import NodesLease
from dispatcher.api.outline import LocalQueueOutline
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import Workload
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused
from dispatcher.placement.capacity.changes import FleetChanges
from dispatcher.placement.capacity.model import QUOTA_KINDS, QuotaModel
from dispatcher.placement.cycle import fence
from dispatcher.queueing.nodes.summary import Summary
from manager.remote.hub import Hub

log = logging.getLogger(__name__)

_KINDS: tuple[type[Object], ...] = (*QUOTA_KINDS, NodesLease)


class QuotaWatcher:
    def __init__(
        self,
        worker: Cluster,
        config: Configuration,
        hub: Hub,
        pool: str,
        on_setup_change: Callable[[], None],
        on_usage_change: Callable[[Workload | None], None],
    ) -> None:
        # Neither is set while the first lists are under way.
        self.model: QuotaModel | None = None
        self.error = ""
        # While this is set, the worker is chosen by its quota alone.
        self.summary_error = ""
        self._draft = QuotaModel(config, hub.identity, hub.fit_keys, pool, hub.devices)
        self._watchers = worker.watchers
        self._on_setup_change = on_setup_change
        self._on_usage_change = on_usage_change
        for kind in QUOTA_KINDS:
            worker.watch(kind, tolerating=Refused).listen(self._on_setup)
            worker.watchers[kind].listeners.append(self._on_watcher)
        self._summary: NodesLease | None = None
        self._heartbeats = worker.cache(Lease)
        self._heartbeats.listen(self._on_heartbeat)
        summaries = worker.watch(NodesLease, Scope(name=names.NODES_LEASE), tolerating=Refused)
        summaries.listen(self._on_summary)
        worker.watchers[NodesLease].listeners.append(self._on_watcher)
        worker.cache(Workload).listen(self._on_workload)
        # A list is enough to begin with, since an estimate that is out of date harms no job.
        self.may_watch = anyio.Event()
        for kind in _KINDS:
            worker.watchers[kind].may_watch = self.may_watch

    def report_to(self, changes: FleetChanges, worker: str) -> None:
        self._draft.usage.report_to(changes, worker)

    def _on_watcher(self) -> None:
        if not all(self._watchers[kind].has_outcome for kind in _KINDS):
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
        matters = self._draft.apply_setup(old, new)
        if self.model:  # The first lists are counted once, when they are complete.
            self.model.recount()
            if matters and self.model.concerns_jobs(old, new):
                self._on_setup_change()

    def _on_heartbeat(self, old: Lease | None, new: Lease | None) -> None:
        if self._summary and fence.knows_nodes(old) != fence.knows_nodes(new):
            self._on_summary(None, self._summary)

    def _on_summary(self, old: NodesLease | None, new: NodesLease | None) -> None:
        self._summary, summary = new, None
        is_kept_up = fence.knows_nodes(fence.latest(self._heartbeats))
        text = new.annotations.get(names.NODE_SUMMARY) if new and is_kept_up else None
        self.summary_error = ""
        try:
            summary = decode(text, Summary) if text else None
        except msgspec.DecodeError as error:
            self.summary_error = f"the hub cannot read the summary of its nodes: {error}"
            log.warning("%s", self.summary_error)
        self._draft.apply_summary(summary)
        if self.model:
            self._on_usage_change(None)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._draft.apply_workload(old, new)
        if self.model and (changed := new or old):
            self._on_usage_change(changed)
