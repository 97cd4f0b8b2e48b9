"""The part of the configuration that describes kinds of job which hubq has no code for."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated

from msgspec import Meta

from dispatcher.api.meta import DNS_LABEL, Model, Resource

_STEP = r"[A-Za-z0-9_-]+"
_SPEC_FIELD = rf"spec(\.{_STEP})+"
# One step may be `*`, which stands for each item of a list or each value of a map.
_SPEC_FIELDS = rf"spec(\.{_STEP})*(\.\*)?(\.{_STEP})*"
_STATUS_FIELDS = rf"status(\.({_STEP}|\*))+"
_KIND, _VERSION = r"[A-Z][A-Za-z0-9]*", r"v[a-z0-9]+"
_GROUP = r"[a-z0-9-]+(\.[a-z0-9-]+)+"

Plural = Annotated[str, Meta(pattern=r"^[a-z0-9-]*$")]
KindName = Annotated[str, Meta(pattern=rf"^{_KIND}$")]
LabelKey = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_./-]*$")]


class Section(Model, frozen=True, forbid_unknown_fields=True):
    pass


class StatusTest(Section, frozen=True):
    # The type of a condition that must be `True`.
    condition: str = ""
    # Or the path of a field in the status. Without `values`, it must be true or a count above 0.
    path: str = ""
    # The texts of which that field must have one.
    values: tuple[str, ...] = ()


class DeclaredPodSet(Section, frozen=True):
    # The path of a pod template. With a `*` in it, each match is a pod set.
    template: str
    # The path of the number of such pods that run at once. Unset means 1.
    count: str = ""
    # The pod set's name. For a `*`, it is the map's key unless `namePath` is set.
    name: Annotated[str, Meta(pattern=f"(?i){DNS_LABEL}")] = "main"
    # The path of its name.
    name_path: str = ""


class Replacement(Section, frozen=True):
    # The path of a field in the spec.
    path: str
    # The values that are replaced. `""` stands for none.
    values: tuple[str, ...]
    # What replaces them.
    by: str


class KindDeclaration(Section, frozen=True):
    # Its group and version.
    api_version: Annotated[str, Meta(pattern=rf"^{_GROUP}/{_VERSION}$")]
    # Its name.
    kind: KindName
    # The path of the boolean that makes its operator remove its pods.
    suspend: str
    pod_sets: Annotated[tuple[DeclaredPodSet, ...], Meta(min_length=1)]
    # Its name in URLs, if that is not the usual plural of `kind`.
    plural: Plural = ""
    # The path of the field that makes an operator leave it alone. Without one it is not dispatched.
    managed_by: str = ""
    # The value of that field that means the same as none.
    own_controller: str = ""
    # It has succeeded if any of these holds.
    succeeded: tuple[StatusTest, ...] = ()
    # The same for a failure.
    failed: tuple[StatusTest, ...] = ()
    # The same for all its pods being ready. Without any, a job that has started is ready.
    ready: tuple[StatusTest, ...] = ()
    # The same for its having pods. An eviction waits for that to end, and then for the pods.
    active: tuple[StatusTest, ...] = ()
    # The path of the time after which a finished job is deleted. It is not sent to workers.
    ttl: str = ""
    # The path of a PriorityClass that outranks those of its templates.
    priority_class: str = ""
    # The kinds that its operator creates for it. They are not queued again.
    children: tuple[KindName, ...] = ("Pod",)
    # The label that has the job's name on its pods.
    name_label: LabelKey = ""
    # The label that numbers its pods, so that neighbours can be placed side by side.
    rank_label: LabelKey = ""
    # Changes that are made as the job starts.
    on_start: tuple[Replacement, ...] = ()
    # Changes that are made to the job that a worker gets.
    on_worker: tuple[Replacement, ...] = ()

    @property
    def resource(self) -> Resource:
        return Resource(self.api_version, self.kind, self.plural or _usual_plural(self.kind))

    def paths(self) -> Iterator[tuple[str, str, str]]:
        """Yield each path with its key in the declaration, and the type that it must lead to."""
        yield "suspend", self.suspend, "boolean"
        optional = [
            ("managedBy", self.managed_by, "string"),
            ("ttl", self.ttl, "integer"),
            ("priorityClass", self.priority_class, "string"),
        ]
        for at, pod_set in enumerate(self.pod_sets):
            yield f"podSets[{at}].template", pod_set.template, "object"
            optional.append((f"podSets[{at}].count", pod_set.count, "integer"))
            optional.append((f"podSets[{at}].namePath", pod_set.name_path, "string"))
        for key, test in self.tests():
            optional.append((f"{key}.path", test.path, "string" if test.values else "count"))
        yield from (each for each in optional if each[1])
        for key, changes in (("onStart", self.on_start), ("onWorker", self.on_worker)):
            yield from ((f"{key}[{at}].path", c.path, "string") for at, c in enumerate(changes))

    def tests(self) -> Iterator[tuple[str, StatusTest]]:
        for key in ("succeeded", "failed", "ready", "active"):
            yield from ((f"{key}[{at}]", each) for at, each in enumerate(getattr(self, key)))

    def mistakes(self) -> Iterator[tuple[str, str]]:
        """Yield the key and the problem of each mistake that shows without the kind's CRD."""
        for key, test in self.tests():
            if bool(test.condition) == bool(test.path) or (test.condition and test.values):
                yield key, "needs either a condition, or a path with optional values"
        of_status = {f"{key}.path" for key, _ in self.tests()}
        for key, path, _ in self.paths():
            form, example = _SPEC_FIELD, "spec.runPolicy.suspend"
            if key in of_status:
                form, example = _STATUS_FIELDS, "status.phase"
            elif key.startswith("podSets"):
                form, example = _SPEC_FIELDS, "spec.tasks.*.template"
            if not re.fullmatch(form, path):
                yield key, f"{path!r} is not a path such as {example}"
        for at, pod_set in enumerate(self.pod_sets):
            each, star, _ = pod_set.template.partition("*")
            for key, path in (("count", pod_set.count), ("namePath", pod_set.name_path)):
                if "*" in path and not (star and path.startswith(each + star)):
                    yield f"podSets[{at}].{key}", "its * must stand where the template's does"


class ExternalFramework(Section, frozen=True):
    # A kind whose own controller makes its Workloads, as `Kind.version.group[/plural]`.
    name: str

    @property
    def resource(self) -> Resource:
        """It raises ValueError if the name is malformed."""
        parts = re.fullmatch(rf"({_KIND})\.({_VERSION})\.({_GROUP})(?:/([a-z0-9-]+))?", self.name)
        if parts is None:
            raise ValueError(f"{self.name!r} is not Kind.version.group")
        kind, version, group, _, plural = parts.groups()
        return Resource(f"{group}/{version}", kind, plural or _usual_plural(kind))


class OwnKinds(Model, frozen=True):
    """The kinds that only a hub's configuration knows of, as it publishes them for commands."""

    declared: tuple[KindDeclaration, ...] = ()
    external: tuple[ExternalFramework, ...] = ()

    def mistakes(self, left_alone: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Yield the place in the configuration and the problem of each mistake."""
        seen: set[str] = set()
        for at, declared in enumerate(self.declared):
            yield from ((f"hubq.kinds[{at}].{key}", what) for key, what in declared.mistakes())
            if declared.resource.qualified_kind in seen:
                yield f"hubq.kinds[{at}]", f"{declared.kind} is declared twice"
            seen.add(declared.resource.qualified_kind)
        for section, frameworks in (
            ("multiKueue", self.external),
            ("integrations", map(ExternalFramework, left_alone)),
        ):
            listed = set(seen)
            for at, framework in enumerate(frameworks):
                place = f"{section}.externalFrameworks[{at}]"
                try:
                    if framework.resource.qualified_kind in listed:
                        yield place, f"{framework.name} is listed twice, or is in hubq.kinds too"
                    listed.add(framework.resource.qualified_kind)
                except ValueError as error:
                    yield place, str(error)


def _usual_plural(kind: str) -> str:
    word = kind.lower()
    if re.search("[^aeiou]y$", word):
        return f"{word[:-1]}ies"
    return f"{word}es" if word.endswith(("s", "x", "ch", "sh")) else f"{word}s"
