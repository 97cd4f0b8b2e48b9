"""The adapter for every kind that a `KindDeclaration` describes, built in or configured."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, Self, cast

from msgspec import Raw, ValidationError, convert, defstruct

from dispatcher.api.declarations import DeclaredPodSet, KindDeclaration, Replacement, StatusTest
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Instant
from dispatcher.api.workload import PodSetUpdate
from dispatcher.jobs.base import Job, Outcome, PodGroup
from dispatcher.jobs.submission import new_condition


class DeclaredJob(Job, frozen=True):
    declaration: ClassVar[KindDeclaration]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if declared := vars(cls).get("declaration"):
            cls.resource = declared.resource
            cls.suspend_path, cls.ttl_path = declared.suspend, declared.ttl
            cls.managed_by_path, cls.own_controller = declared.managed_by, declared.own_controller
            cls.has_managed_by = vars(cls).get("has_managed_by", bool(declared.managed_by))
            cls.children, cls.name_label = declared.children, declared.name_label
            if "framework" not in vars(cls):
                cls.framework = f"{cls.resource.group}/{declared.kind.lower()}"

    @classmethod
    def received(cls, source: bytes | Raw) -> Self:
        found = super().received(source)
        for _, test in cls.declaration.tests():
            found._passes([test])
        return found

    def pod_groups(self) -> list[PodGroup]:
        return [group for each in self.declaration.pod_sets for group in self._groups_of(each)]

    @property
    def pods_ready(self) -> bool:
        ready = self.declaration.ready
        return self._passes(ready) is not None if ready else not self.suspended

    @property
    def busy(self) -> bool:
        return self._passes(self.declaration.active) is not None

    @property
    def outcome(self) -> Outcome | None:
        for tests, succeeded in (
            (self.declaration.succeeded, True),
            (self.declaration.failed, False),
        ):
            if (message := self._passes(tests)) is not None:
                return Outcome(succeeded, message)
        return None

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        tests = self.declaration.succeeded if outcome.succeeded else self.declaration.failed
        for test in (each for each in tests if "*" not in each.path):
            condition = new_condition(
                test.condition, True, "FinishedOnWorker", outcome.message, now
            )
            if test.condition:
                return self.but_at({"status": {"conditions": [condition]}})
            if test.values:
                return self.but_at({test.path: test.values[0]})
        return self

    @property
    def dispatchable(self) -> bool:
        return bool(self.managed_by_path) and super().dispatchable

    @property
    def why_not_dispatchable(self) -> str:
        if self.managed_by_path:
            return ""
        return (
            f"{self.resource.kind} is declared without managedBy, so its jobs can run only in the "
            "cluster that they are submitted to"
        )

    @property
    def pod_priority_class(self) -> str:
        path = self.declaration.priority_class
        return (path and self.read(path, str, "")) or super().pod_priority_class

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        return super().with_additions(additions)._replaced(self.declaration.on_start)

    def portable(self) -> Self:
        return super().portable()._replaced(self.declaration.on_worker)

    def _replaced(self, replacements: Iterable[Replacement]) -> Self:
        return self.but_at({r.path: r.by for r in replacements if self.at(r.path, "") in r.values})

    def _groups_of(self, pod_set: DeclaredPodSet) -> Iterator[PodGroup]:
        label = self.declaration.rank_label
        ranks = (("podIndexLabel", label),) if label else ()
        for step, default_name in self._matches_of(pod_set):
            template, count, name_path = (
                path.replace("*", step)
                for path in (pod_set.template, pod_set.count, pod_set.name_path)
            )
            if self.at(template) is not None:
                name = self.read(name_path, str, default_name) if name_path else default_name
                yield PodGroup(
                    name, template, self.read(count, int, 1) if count else 1, ranks=ranks
                )

    def _matches_of(self, pod_set: DeclaredPodSet) -> list[tuple[str, str]]:
        """Return what the `*` in a pod set's paths stands for, each with a name for the pod set."""
        path, star, _ = pod_set.template.partition(".*")
        if not star:
            return [("", pod_set.name)]
        if isinstance(items := self.at(path), list):
            return [(str(at), f"{pod_set.name}-{at}") for at in range(len(items))]
        if any("." in key for key in self.read(path, Json, {})):
            raise ValidationError(f"{path}: a key has a dot in it")
        return [(key, key) for key in sorted(items or ())]

    def _passes(self, tests: Iterable[StatusTest]) -> str | None:
        """Return the message of the first test that holds, which may be empty, or else None."""
        for test in tests:
            if test.condition and (condition := self.reported.holding(test.condition)):
                return condition.message or ""
            if test.path and self._has_field_for(test):
                return ""
        return None

    def _has_field_for(self, test: StatusTest) -> bool:
        try:
            found = _all_at(self.at("status"), test.path.partition(".")[2])
            if test.values:
                return not {convert(each, str) for each in found}.isdisjoint(test.values)
            counts = [each if isinstance(each, bool) else convert(each, int) for each in found]
        except ValidationError as error:
            raise ValidationError(f"status: {error} - at `{test.path}`") from None
        return any(count > 0 for count in counts)


def _all_at(document: Any, path: str) -> list[Any]:
    before, star, after = path.partition("*")
    found = dig(document, before.rstrip("."))
    if found is None or not star:
        return [] if found is None else [found]
    items = found if isinstance(found, list) else convert(found, Json).values()
    return [value for item in items for value in _all_at(item, after.lstrip("."))]


@cache
def kind_for(declaration: KindDeclaration) -> type[Job]:
    namespace = {"declaration": declaration}
    made = defstruct(declaration.kind, [], bases=(DeclaredJob,), namespace=namespace, frozen=True)
    return cast(type[Job], made)
