"""What a link needs of the hub. Workloads go by UID, which is all that a stray carries."""

from typing import Protocol

from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.model import Survey
from dispatcher.placement.cycle.copies import HubIdentity
from dispatcher.placement.cycle.worker import OnHub


class Hub(Protocol):
    identity: HubIdentity

    def workload(self, uid: str) -> Workload | None: ...

    def view(self, uid: str, cluster: str) -> OnHub | None: ...

    def wake(self, uid: str) -> None: ...

    def named(self, key: Key) -> Workload | None: ...

    def involving(self, cluster: str) -> list[str]: ...

    def knows(self, cluster: str) -> bool: ...

    def note_change(self, cluster: str, survey: Survey, uid: str) -> None: ...
