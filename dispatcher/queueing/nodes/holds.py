"""Keeps nodes for the first Workload that waits, so that smaller ones cannot starve it.

No later Workload is placed on those nodes, unless its time limit ends before they would be free.
"""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key
from dispatcher.api.workload import Workload
from dispatcher.queueing import flavors, transitions
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA, Fit
from dispatcher.queueing.nodes import admission
from dispatcher.queueing.nodes.occupancy import Occupancy
from dispatcher.queueing.preemption import Preemptor
from dispatcher.queueing.queue import Bucket, Holder, Queue
from dispatcher.queueing.setup import Setup

# Other nodes are chosen if these are not free after this long, and the next wait is twice as long.
FIRST_WAIT = timedelta(minutes=30)
# What a job needs to start and to stop, besides its time limit.
_MARGIN = timedelta(seconds=30)
# A job without a time limit ranks like one that ends after this long.
_USUAL_RUN = timedelta(hours=1)


class Hold(NamedTuple):
    """The nodes that are kept for one Workload, by their short names."""

    uid: str
    priority: int
    since: Instant
    nodes: frozenset[str]
    # When they will be free, if all that is in the way has a time limit.
    free_by: Instant | None
    chosen_at: Instant
    wait: timedelta = FIRST_WAIT
    # One that would borrow keeps out only its own LocalQueue, since others may have a better right.
    only_against: Key | None = None

    @property
    def expires(self) -> Instant:
        return self.chosen_at + self.wait

    def closed_to(self, workload: Workload, now: Instant) -> frozenset[str]:
        is_ahead = (-workload.priority, workload.created) <= (-self.priority, self.since)
        left = seconds_left(workload)
        ends = None if left is None else now + timedelta(seconds=left) + _MARGIN
        is_in_time = ends and self.free_by and ends <= self.free_by
        is_bound = self.only_against in (None, workload.local_queue)
        return self.nodes if is_bound and not (is_ahead or is_in_time) else frozenset()


def seconds_left(workload: Workload) -> int | None:
    """Return for how long a waiting Workload may still run."""
    most = workload.spec.maximum_execution_time_seconds
    return most and most - (workload.status.accumulated_past_execution_time_seconds or 0)


def kept_off(demands: Sequence[Demand], nodes: frozenset[str]) -> tuple[Demand, ...]:
    return tuple(each._replace(avoided_nodes=each.avoided_nodes | nodes) for each in demands)


def in_order(buckets: Iterable[Bucket], setup: Setup) -> list[Bucket]:
    """Return the buckets whose first Workloads may have a hold. Those that borrow come last."""

    def rank(bucket: Bucket) -> tuple[bool, int, Instant]:
        return _borrows(bucket, setup), -bucket.shape.priority, bucket.waiters[0].workload.created

    # A hold for one that must wait its turn would keep out the head that it waits for.
    next_up = (each for each in buckets if not each.is_behind)
    return sorted((b for b in next_up if b.why and b.why.reason == WAITING_FOR_QUOTA), key=rank)


def _borrows(bucket: Bucket, setup: Setup) -> bool:
    found = by_quota(bucket, setup)
    return (
        bucket.queue.borrowing_height(found.usage if isinstance(found, Fit) else found.wanted) > 0
    )


def within_its_right(hold: Hold, bucket: Bucket, setup: Setup) -> Hold:
    own = bucket.waiters[0].workload.local_queue
    return hold._replace(only_against=own if _borrows(bucket, setup) else None)


def by_quota(bucket: Bucket, setup: Setup) -> Fit | flavors.NoFit:
    preemptor = Preemptor(
        bucket.queue, bucket.shape.priority, bucket.waiters[0].since, harmless=True
    )
    return flavors.fit(preemptor, bucket.shape.demands, setup)


class Plan(NamedTuple):
    hold: Hold
    # Those that must leave before the Workload fits.
    in_the_way: list[Holder]


class Planner:
    """Chooses the nodes of one cluster that will be free first for one Workload."""

    def __init__(
        self,
        workload: Workload,
        queue: Queue,
        setup: Setup,
        holders: Iterable[Holder],
        now: Instant,
    ) -> None:
        assert setup.nodes is not None
        self._workload, self._setup, self._now = workload, setup, now
        self._preemptor = Preemptor(queue, workload.priority, workload.created, harmless=True)
        self._nodes: Occupancy = setup.nodes
        self._demands = setup.demands_of(workload)
        hosts = self._nodes.settle().hosts
        self._nodes_of = {
            holder: {
                hosts[c.node].short_name
                for c in self._nodes.footprint(holder.workload.key)
                if c.node in hosts
            }
            for holder in holders
        }

    def plan(self, earlier: Hold | None) -> Plan | None:
        """Return nothing if no nodes would help, as when its queue lacks the quota even then."""
        workload, now = self._workload, self._now
        if earlier is None or earlier.uid != workload.uid:
            earlier = Hold(
                workload.uid, workload.priority, workload.created, frozenset(), None, now
            )
        earlier = earlier._replace(priority=workload.priority)
        if earlier.nodes and now < earlier.expires and (kept := self._on(earlier)):
            return kept
        is_overdue = now >= earlier.expires and earlier.free_by is None
        crowds = Counter(name for names in self._nodes_of.values() for name in names)

        def rank(holder: Holder) -> tuple[object, ...]:
            names = self._nodes_of[holder]
            most, name = max(((crowds[each], each) for each in names), default=(0, ""))
            stays = is_overdue and not names.isdisjoint(earlier.nodes)
            return stays, self._end_of(holder) or now + _USUAL_RUN, most, name

        _, found = self._fewest(sorted(self._nodes_of, key=rank))
        hosts = self._nodes.nodes.hosts
        nodes = frozenset(hosts[name].short_name for name in (found.nodes if found else ()))
        wait = earlier.wait * (2 if is_overdue else 1)
        return self._on(earlier._replace(nodes=nodes, chosen_at=now, wait=wait)) if nodes else None

    def _on(self, hold: Hold) -> Plan | None:
        there = [each for each, names in self._nodes_of.items() if not names.isdisjoint(hold.nodes)]
        there.sort(key=lambda each: (not self._end_of(each), self._end_of(each) or self._now))
        leaving, found = self._fewest(there)
        free_by = self._end_of(leaving[-1]) if leaving else None
        return Plan(hold._replace(free_by=free_by), leaving) if found else None

    def _fewest(self, holders: list[Holder]) -> tuple[list[Holder], Fit | None]:
        """Return the first of these holders that make room by leaving, and the fit then."""

        def fit_without(count: int) -> Fit | None:
            if isinstance(self._demands, Why):
                return None
            with self._without(holders[:count]):
                found = admission.fit(self._preemptor, self._demands, self._setup)
            return found if isinstance(found, Fit) else None

        if fit_without(len(holders)) is None:
            return [], None
        count = bisect.bisect(range(len(holders)), False, key=lambda n: bool(fit_without(n)))
        return holders[:count], fit_without(count)

    @contextmanager
    def _without(self, holders: list[Holder]) -> Iterator[None]:
        with ExitStack() as afterwards, self._nodes.without(each.workload.key for each in holders):
            for holder in holders:
                afterwards.enter_context(holder.queue.charged(holder.usage, -1))
            yield

    def _end_of(self, holder: Holder) -> Instant | None:
        workload = holder.workload
        if holder.leaving:
            return workload.evicted.last_transition_time if workload.evicted else workload.created
        if (most := workload.spec.maximum_execution_time_seconds) is None:
            return None
        began = workload.admitted.last_transition_time if workload.admitted else self._now
        return began + timedelta(seconds=most - transitions.seconds_run(workload, began))
