"""What an agent tells its hubs of its nodes.

It gives each node's room without the Workloads that were assigned to nodes. A hub watches those
Workloads anyway and takes them off itself, so that a job's start or end changes nothing here.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dispatcher.api import names
from dispatcher.api.meta import Metadata, Model, encode
from dispatcher.api.pods import Taint
from dispatcher.api.topology import Level, Topology, TopologySpec
from dispatcher.queueing.nodes.holds import Hold
from dispatcher.queueing.nodes.hosts import SHORT_NAME_LENGTH, Host
from dispatcher.queueing.setup import Setup

# All annotations of an object together may have 256 KiB.
MAX_BYTES = 200_000
# A label with more values than this is left out, unless a flavor or a Topology names it.
_MAX_VALUES = 8
# A summary that is too long is made again, with amounts rounded up to this many binary digits.
_PRECISIONS = (64, 4, 1)


class Shape(Model, frozen=True):
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    closed: str = ""


class Group(Model, frozen=True, array_like=True):
    """Nodes of one shape, in one domain, with the same room."""

    shape: int
    domain: tuple[str, ...]
    room: tuple[int, ...]
    # Their short names, without separators.
    nodes: str


class HeldNodes(Model, frozen=True):
    priority: int
    nodes: str


class Summary(Model, frozen=True):
    # The labels that it tells of, and of those the ones in a group's `domain`.
    labels: tuple[str, ...]
    levels: tuple[str, ...]
    resources: tuple[str, ...]
    shapes: tuple[Shape, ...]
    groups: tuple[Group, ...]
    topologies: dict[str, tuple[str, ...]] = {}
    provisioning_checks: tuple[str, ...] = ()
    held: HeldNodes | None = None

    def __post_init__(self) -> None:
        for group in self.groups:
            sizes = len(group.domain), len(group.room)
            if not 0 <= group.shape < len(self.shapes) or sizes != (
                len(self.levels),
                len(self.resources),
            ):
                raise ValueError("a group does not match the shapes, levels and resources")

    def hosts(self) -> Iterator[Host]:
        for group in self.groups:
            shape, room = (
                self.shapes[group.shape],
                dict(zip(self.resources, group.room, strict=True)),
            )
            labels = shape.labels | {
                k: v for k, v in zip(self.levels, group.domain, strict=True) if v
            }
            for name in split(group.nodes):
                yield Host(
                    name, name, labels | {names.HOSTNAME: name}, shape.taints, room, shape.closed
                )

    def as_topologies(self) -> dict[str, Topology]:
        return {
            name: Topology(metadata=Metadata(name), spec=TopologySpec(tuple(map(Level, levels))))
            for name, levels in self.topologies.items()
        }


def split(joined: str) -> list[str]:
    return [joined[at : at + SHORT_NAME_LENGTH] for at in range(0, len(joined), SHORT_NAME_LENGTH)]


def summarise(hosts: Sequence[Host], setup: Setup, hold: Hold | None) -> str:
    """Return nothing if no summary is short enough. A hub then goes by quota alone."""
    used = {each.spec.topology_name for each in setup.flavors.values()}
    topologies = {n: t.levels for n, t in sorted(setup.topologies.items()) if n in used}
    levels = sorted({each for its in topologies.values() for each in its} - {names.HOSTNAME})
    of_flavors = {key for each in setup.flavors.values() for key in each.spec.node_labels}
    bare = Summary(
        (),
        tuple(levels),
        tuple(sorted({name for host in hosts for name, size in host.allocatable.items() if size})),
        (),
        (),
        topologies,
        tuple(sorted(setup.provisioning_checks)),
        HeldNodes(hold.priority, "".join(sorted(hold.nodes)))
        if hold and not hold.only_against
        else None,
    )
    attempts = [(of_flavors | _with_few_values(hosts), _PRECISIONS[0])]
    for keys, precision in (*attempts, *((of_flavors, each) for each in _PRECISIONS)):
        keys = keys - {*levels, names.HOSTNAME}
        if len(text := encode(_grouped(bare, hosts, sorted(keys), precision))) <= MAX_BYTES:
            return text.decode()
    return ""


def _with_few_values(hosts: Sequence[Host]) -> set[str]:
    values: defaultdict[str, set[str]] = defaultdict(set)
    for key, value in {pair for host in hosts for pair in host.labels.items()}:
        values[key].add(value)
    return {key for key in values if len(values[key]) <= _MAX_VALUES}


def _grouped(bare: Summary, hosts: Sequence[Host], keys: list[str], precision: int) -> Summary:
    shapes: dict[tuple[tuple[str | None, ...], tuple[Taint, ...], str], int] = {}
    groups: defaultdict[tuple[int, tuple[str, ...], tuple[int, ...]], list[str]] = defaultdict(list)
    for host in sorted(hosts, key=lambda each: each.short_name):
        closed = host.closed or (
            "" if names.HOSTNAME in host.labels else f"without the label {names.HOSTNAME}"
        )
        shape = shapes.setdefault(
            (tuple(map(host.labels.get, keys)), host.taints, closed), len(shapes)
        )
        room = tuple([_rounded_up(host.base.get(name, 0), precision) for name in bare.resources])
        groups[shape, host.domain_at(bare.levels), room].append(host.short_name)
    return bare.but(
        labels=(*keys, *bare.levels),
        shapes=tuple(
            Shape(
                {k: v for k, v in zip(keys, values, strict=True) if v is not None}, taints, closed
            )
            for values, taints, closed in shapes
        ),
        groups=tuple(Group(*key, "".join(nodes)) for key, nodes in groups.items()),
    )


def _rounded_up(amount: int, digits: int) -> int:
    """Too much room costs only an offer, and too little could keep a job waiting for ever."""
    dropped = max(0, amount.bit_length() - digits)
    return -(-amount >> dropped) << dropped
