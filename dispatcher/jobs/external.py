"""A kind whose own controller makes its Workload, starts it and finishes it, in every cluster.

hubq only copies such a job to its worker, and its status back.
"""

from collections.abc import Iterator
from functools import cache
from typing import Self, cast

import msgspec

from dispatcher.api.meta import Instant, Metadata, Resource
from dispatcher.api.workload import Workload
from dispatcher.jobs.base import Job, Outcome, PodGroup
from dispatcher.jobs.submission import ANY_KIND, Status


class ExternalJob(Job, frozen=True):
    is_external = True
    children = (ANY_KIND,)
    ttl_path = ""

    @property
    def reported(self) -> Status:
        return Status()  # Its status may have any form.

    def pod_groups(self) -> list[PodGroup]:
        return []

    def flaws(self) -> Iterator[str]:
        yield from ()

    @property
    def pods_ready(self) -> bool:
        return True  # Its worker ends its copy if they are not ready in time.

    @property
    def busy(self) -> bool:
        return False

    @property
    def suspended(self) -> bool:
        return self.dispatchable

    @property
    def may_be_deleted(self) -> bool:
        return True

    def bound_to(self, workload: Workload) -> Self | None:
        """On a hub, one that is not to be dispatched is none of hubq's business."""
        return self if self.dispatchable or workload.is_copy else None

    def with_suspend(self, suspend: bool) -> Self:
        return self

    def at_rest(self, now: Instant) -> Self:
        return self

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        return self

    def recreated(self, metadata: Metadata, pod_labels: dict[str, str]) -> Self:
        return self.of({"metadata": metadata, "spec": self.portable().at("spec")})


@cache
def kind_for(resource: Resource) -> type[Job]:
    framework = f"{resource.kind}.{resource.version}.{resource.group}"
    namespace = {"resource": resource, "framework": framework}
    made = msgspec.defstruct(
        resource.kind, [], bases=(ExternalJob,), namespace=namespace, frozen=True
    )
    return cast(type[Job], made)
