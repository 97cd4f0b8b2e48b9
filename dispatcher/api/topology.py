"""Topologies, what a pod set asks of one, and the domains that it is given."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Annotated, Self

from dispatcher.api import names
from dispatcher.api.meta import Model, Object, Resource, schema

# The values of a node's labels at some levels, the widest first.
Domain = tuple[str, ...]

MAX_LEVELS = 16


class Level(Model, frozen=True):
    node_label: Annotated[str, schema(minLength=1, maxLength=316)]


class TopologySpec(Model, frozen=True):
    """The levels go from the widest to the narrowest."""

    levels: Annotated[tuple[Level, ...], schema(minItems=1, maxItems=MAX_LEVELS)] = ()


class Topology(Object, frozen=True):
    """The node labels that say how close nodes are, such as a block, a rack and a host."""

    resource = Resource(names.KUEUE_API, "Topology", "topologies", namespaced=False)
    spec: TopologySpec = TopologySpec()

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(each.node_label for each in self.spec.levels)

    @property
    def flaw(self) -> str:
        levels = self.levels
        if self.unreadable or not levels:
            return self.unreadable or "it has no levels"
        if len(set(levels)) < len(levels):
            return "it lists a level twice"
        return f"{names.HOSTNAME} must be its last level" if names.HOSTNAME in levels[:-1] else ""


class SliceRule(Model, frozen=True):
    """Each `size` pods must share a domain of the level `topology`."""

    topology: str
    size: int


class TopologyRequest(Model, frozen=True):
    required: str = ""
    preferred: str = ""
    unconstrained: bool | None = None
    pod_set_slice_required_topology: str = ""
    pod_set_slice_size: int | None = None
    podset_slice_required_topology_constraints: tuple[SliceRule, ...] = ()
    pod_set_group_name: str = ""
    pod_index_label: str = ""
    sub_group_index_label: str = ""
    sub_group_count: int = 1

    @property
    def level(self) -> str:
        return self.required or self.preferred

    @property
    def slices(self) -> tuple[SliceRule, ...]:
        """The slices, the largest first."""
        if level := self.pod_set_slice_required_topology:
            return (SliceRule(level, self.pod_set_slice_size or 0),)
        return self.podset_slice_required_topology_constraints

    @property
    def is_asked_for(self) -> bool:
        """False if it only says how the pods are numbered."""
        return bool(self.level or self.unconstrained or self.slices)


class _Affixed(Model, frozen=True):
    roots: tuple[str, ...]
    prefix: str = ""
    suffix: str = ""


class _Values(Model, frozen=True):
    universal: str | None = None
    individual: _Affixed | None = None

    @classmethod
    def of(cls, values: Sequence[str]) -> Self:
        if len(set(values)) == 1:
            return cls(universal=values[0])
        letters = takewhile(
            lambda pair: pair[0] == pair[1], zip(min(values), max(values), strict=False)
        )
        prefix = "".join(letter for letter, _ in letters)
        return cls(individual=_Affixed(tuple(each[len(prefix) :] for each in values), prefix))

    def at(self, position: int) -> str:
        if (listed := self.individual) is None:
            return self.universal or ""
        return f"{listed.prefix}{listed.roots[position]}{listed.suffix}"


class _Counts(Model, frozen=True):
    universal: int | None = None
    individual: tuple[int, ...] = ()


class _Run(Model, frozen=True):
    domain_count: int
    values_per_level: tuple[_Values, ...]
    pod_counts: _Counts

    def __post_init__(self) -> None:
        lists = [each.individual.roots for each in self.values_per_level if each.individual]
        lengths = {*map(len, lists), len(self.pod_counts.individual) or self.domain_count}
        if lengths != {self.domain_count} or (self.domain_count > 1 and not lists):
            raise ValueError("its lists must each have domainCount entries")

    def domains(self) -> Iterator[tuple[Domain, int]]:
        counts = self.pod_counts.individual or [self.pod_counts.universal or 0] * self.domain_count
        for position, count in enumerate(counts):
            yield tuple(each.at(position) for each in self.values_per_level), count


class TopologyAssignment(Model, frozen=True):
    """How many pods go to each domain, in Kueue's compact form."""

    levels: tuple[str, ...]
    slices: tuple[_Run, ...]

    @classmethod
    def of(cls, levels: Sequence[str], pods: Mapping[Domain, int]) -> Self:
        counts = tuple(pods.values())
        shared = _Counts(counts[0]) if len(set(counts)) == 1 else _Counts(individual=counts)
        values = tuple(map(_Values.of, zip(*pods, strict=True)))
        return cls(tuple(levels), (_Run(len(pods), values, shared),) if pods else ())

    def pods(self) -> dict[Domain, int]:
        """Return the number of pods by domain, in the order that ranks fill them."""
        return dict(entry for run in self.slices for entry in run.domains())
