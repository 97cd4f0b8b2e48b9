"""What a link needs of the hub. Workloads go by UID, which is all that a stray carries."""

from typing import Protocol

from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import FitKeys
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.cycle.copies import HubIdentity
from dispatcher.placement.views import HubView


class Hub(Protocol):
    identity: HubIdentity
    fit_keys: FitKeys

    def workload(self, uid: str) -> Workload | None: ...

    def view(self, uid: str, cluster: str) -> HubView | None: ...

    def enqueue(self, uid: str) -> None: ...

    def named(self, key: Key) -> Workload | None: ...

    def involving(self, cluster: str) -> list[str]: ...

    def knows(self, cluster: str) -> bool: ...

    def note_change(self, cluster: str, quota_model: QuotaModel, uid: str) -> None: ...
