"""Says why a pod set does not fit on the nodes, as figures and in words."""

from collections import Counter
from typing import Self

from dispatcher.api.meta import Model
from dispatcher.api.quantity import Quantity
from dispatcher.queueing.nodes.engine import Failure
from dispatcher.queueing.nodes.hosts import Nodes

_MAX_CAUSES = 4


class TooLarge(Model, frozen=True):
    resource: str
    needed: Quantity
    most_free: Quantity


class Misfit(Model, frozen=True):
    pods: int
    fitting: int
    # It is named only if the Workload has several.
    pod_set: str = ""
    # The level that all pods must share, and the level and size of their slices.
    level: str = ""
    slice_level: str = ""
    slice_size: int = 0
    # This is set if no node has enough of one resource for even one pod.
    too_large: TooLarge | None = None
    # The nodes that it may use, and by cause those that it may not.
    usable: int = 0
    excluded: dict[str, int] = {}
    # Whether the figures are of the nodes without their Workloads.
    is_lasting: bool = False

    @classmethod
    def of(cls, nodes: Nodes, failure: Failure, *, idle: bool, named: bool) -> Self:
        gang, fitting = failure
        rooms = nodes.rooms(gang.shape, idle=idle)
        usable = [host for name, host in nodes.hosts.items() if name not in rooms.excluded]
        open_ = [each for each in usable if idle or each.short_name not in gang.avoided]
        causes = Counter(rooms.excluded.values())
        causes["kept for a job that has waited longer"] = len(usable) - len(open_)
        too_large = None
        for name, amount in sorted(gang.shape.request, key=lambda each: "/" not in each[0]):
            sizes = ((each.base if idle else each.free).get(name, 0) for each in open_)
            if not fitting and (most := max([0, *sizes])) < amount:
                too_large = TooLarge(name, Quantity.of(name, amount), Quantity.of(name, most))
                break
        outer = next(iter(gang.topology.slices), None) if gang.topology else None
        return cls(
            gang.pods,
            fitting,
            gang.name if named else "",
            gang.topology.required if gang.topology else "",
            outer.topology if outer else "",
            outer.size if outer else 0,
            too_large,
            len(open_),
            dict((+causes).most_common(_MAX_CAUSES)),
            idle,
        )

    def __str__(self) -> str:
        who = f"pod set {self.pod_set} " if self.pod_set else ""
        # Nodes of other kinds are no news while some of its own kind exist.
        causes = [c for c in self.excluded.items() if c[0] != "not selected" or not self.usable]
        listed = ", ".join(f"{n} {'node is' if n == 1 else 'nodes are'} {why}" for why, n in causes)
        return f"{who}{self._need()}" + (f" ({listed})" if listed else "")

    def _need(self) -> str:
        if not self.usable:
            return "has no node that it may use"
        if large := self.too_large:
            what = large.resource
            if what.endswith("/gpu"):
                what = "GPU" if large.needed.value == 1 else "GPUs"
            most = "the most that one can give is" if self.is_lasting else "the most free on one is"
            return f"needs {large.needed} {what} on one node; {most} {large.most_free}"
        pods = "1 pod" if self.pods == 1 else f"{self.pods} pods"
        if self.slice_level:
            pods += f", each {self.slice_size} in one {_word(self.slice_level)},"
        fit = "could ever fit" if self.is_lasting else "fits" if self.fitting == 1 else "fit"
        if self.level:
            level = _word(self.level)
            return f"needs {pods} in one {level}; {self.fitting} {fit} in the best {level}"
        return f"needs room for {pods} at once; {self.fitting} {fit}"


def _word(level: str) -> str:
    word = level.rpartition("/")[2].removeprefix("topology-")
    return "node" if word == "hostname" else word
