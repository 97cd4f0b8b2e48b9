"""Decides who gets quota. It is told of each change, and assumes its decisions until they land."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import PodSetRequest, Workload
from dispatcher.queueing import flavors
from dispatcher.queueing.cache import Books, local_queue_of
from dispatcher.queueing.demand import at_least
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.placer import Placer
from dispatcher.queueing.preemption import Preemptor
from dispatcher.queueing.queue import Holder, Line, Queue, usage_of
from dispatcher.queueing.quota import Node
from dispatcher.queueing.round import Round
from dispatcher.queueing.workload_state import Barred, InLine


class Scheduler:
    def __init__(self, config: Configuration, placer: Placer) -> None:
        self.books = Books(config, placer)
        self.setup = self.books.setup
        self.rounds = 0

    def apply(self, old: Object | None, new: Object | None) -> None:
        """A newer version of a Workload also ends what was assumed of it.

        The write was conditional: either this version shows it, or it can no longer land.
        """
        self.books.apply(old, new)

    def forget(self, stored: Workload) -> None:
        """Drop what was assumed, because the write can no longer land."""
        self.books.file(stored.uid, stored)
        self.books.news[stored.uid] = None

    def set_aside(self, uid: str, why: Why | None) -> None:
        """Give a Workload no quota and do not preempt it, until this is called with None."""
        if self.books.set_aside.get(uid) != why:
            _set_or_remove(self.books.set_aside, uid, why)
            self.books.refile(uid)

    def pause(self, namespace: str, why: Why | None) -> None:
        """Give a namespace no quota, until this is called with None."""
        if self.books.paused.get(namespace) != why:
            _set_or_remove(self.books.paused, namespace, why)
            self.books.freed |= dict.fromkeys(self.books.queues_used_by(namespace))

    def skip(self, namespaces: set[str]) -> None:
        """Pass over these namespaces from now on, without changing any reason for waiting."""
        resumed, self.books.skipped = self.books.skipped - namespaces, namespaces
        for namespace in sorted(resumed):
            self.books.freed |= dict.fromkeys(self.books.queues_used_by(namespace))

    def take_errors(self) -> list[tuple[Workload, Exception]]:
        """The Workloads that have met a bug in a round since the last call."""
        errors, self.books.errors = self.books.errors, []
        return errors

    def assume_recharge(self, decided: Workload) -> None:
        """Charge a holder both its old and its new admission, until the write has a verdict."""
        recharges = self.books.recharges
        recharges[decided.uid] = recharges.get(decided.uid, Counter()) | usage_of(decided)
        self.books.refile(decided.uid)

    def reconsider(self, workload: Workload) -> None:
        """The placer's answer for it may have changed."""
        books = self.books
        if isinstance(standing := books.standings.get(workload.uid), InLine):
            if books.placer.traits(standing.workload) == standing.line.shape.traits:
                books.wake_for(standing)
            else:
                self.forget(standing.workload)

    def reconsider_tree_of(self, local_queue: Key) -> None:
        """All its queues at once, so that they bid in their usual order."""
        if local := self.setup.local_queues.get(local_queue):
            self.books.freed[self.queue(local.spec.cluster_queue)] = None

    def is_due(self, local_queue: Key) -> bool:
        """Whether its ClusterQueue has a round to come."""
        local, books = self.setup.local_queues.get(local_queue), self.books
        queue = self.queue(local.spec.cluster_queue) if local else None
        return queue in books.freed or queue in books.stirred

    def may_preempt(self, uids: Iterable[str]) -> set[Key]:
        """The LocalQueues in which one of these waits, or something that might preempt one."""
        standings = [each for uid in uids if (each := self.books.standings.get(uid))]
        lowest: dict[Node, int] = {}
        for holder in standings:
            if isinstance(holder, Holder):
                root, priority = holder.queue.root, holder.workload.priority
                lowest[root] = min(priority, lowest.get(root, priority))
        return {each.line.shape.local_queue for each in standings if isinstance(each, InLine)} | {
            line.shape.local_queue
            for root, priority in lowest.items()
            for line in _lines_under(root)
            if line.queue.spec.preemption.may_evict(line.shape.priority > priority)
        }

    @property
    def has_work(self) -> bool:
        books = self.books
        return bool(books.stirred or books.freed or books.news or books.forest.unsettled)

    def decide(self, now: Instant, most_writes: int) -> list[Workload]:
        """Play the next tree's round. Returns Workloads whose status is to be written."""
        books = self.books
        self._wake_freed_trees()
        if not books.stirred:
            return []
        root = next(iter(books.stirred)).root
        for uid in books.claims_in(root):
            books.wake(books.place_of(uid).line)
        queues = [
            each for each in root.subtree() if isinstance(each, Queue) and each in books.stirred
        ]
        for queue in queues:
            del books.stirred[queue]
        self.rounds += 1
        return Round(books, root, queues, now).play(most_writes)

    def preempting_queue(self, decided: Workload) -> str:
        """The ClusterQueue of the Workload that this one is to make room for, if it is."""
        admission = decided.status.admission if decided.evicted else None
        claims = self.books.claims_in(self.queue(admission.cluster_queue).root) if admission else {}
        preemptors = (uid for uid, claim in claims.items() if decided.uid in claim.victims)
        return next((self.books.place_of(uid).queue.name for uid in preemptors), "")

    def contenders(self, per_line: int) -> dict[Node, list[Workload]]:
        """By queue, the first of every line that fits in quota which is free now."""
        self._wake_freed_trees()
        found: dict[Node, list[Workload]] = {}
        for queue in self.books.forest.queues.values():
            for line in filter(self._fits_now, queue.lines.values()):
                found.setdefault(queue, []).extend(
                    each.workload for each in line.waiters[:per_line]
                )
        return found

    def has_room_beside(self, decided: Workload, rivals: Iterable[Workload]) -> bool:
        """Whether all these could also have quota, in the flavors that `decided` has been given."""
        with ExitStack() as afterwards:
            for rival in rivals:
                local, demands = (
                    self.setup.local_queues.get(local_queue_of(rival)),
                    self.setup.demands_of(rival),
                )
                if local is None or isinstance(demands, Why) or rival.holds_quota:
                    return False
                if isinstance(assumed := self.books.standings.get(rival.uid), Holder):
                    afterwards.enter_context(assumed.queue.charged(assumed.usage, -1))
                queue = self.queue(local.spec.cluster_queue)
                for option in self.books.charge_options(rival, queue):
                    demands = tuple(at_least(demands, option.demands, queue.spec.resource_groups))
                most = {
                    slot: sum(each.total(slot.resource) for each in demands)
                    for slot in usage_of(decided)
                    if slot in queue.quotas
                }
                if not queue.fits(most):
                    return False
                afterwards.enter_context(queue.charged(most))
        return True

    def _fits_now(self, line: Line) -> bool:
        if not all(
            name in self.setup.flavors
            for name in (line.queue.object.flavor_names if line.queue.object else ())
        ):
            return False
        asker = Preemptor(line.queue, line.shape.priority, line.waiters[0].since, harmless=True)
        return isinstance(flavors.fit(asker, line.shape.demands, self.setup), flavors.Fit)

    def take_news(self) -> list[Workload]:
        """The waiting Workloads whose reason has changed since the last call."""
        news, self.books.news = self.books.news, {}
        return [self.books.standings[uid].workload for uid in news if uid in self.books.standings]

    def why_waiting(self, workload: Workload) -> Why | None:
        match self.books.standings.get(workload.uid):
            case Barred(why=why):
                return why
            case InLine(line):
                claim = self.books.claims.get(workload.uid)
                shared = claim.why if claim else line.why
                return shared and self.books.placer.elaborate(workload, shared)
            case _:
                return None

    def requests_of(self, workload: Workload) -> tuple[PodSetRequest, ...]:
        standing = self.books.standings.get(workload.uid)
        return tuple(
            PodSetRequest(
                demand.name,
                {name: Quantity.of(name, amount * demand.pods) for name, amount in demand.per_pod},
            )
            for demand in (standing.line.shape.demands if isinstance(standing, InLine) else ())
        )

    def others_wait_for(self, holder: Workload) -> bool:
        """Whether a Workload in the holder's tree waits for quota."""
        admission = holder.status.admission
        lines = _lines_under(self.queue(admission.cluster_queue).root) if admission else ()
        return any(line.why and line.why.reason == WAITING_FOR_QUOTA for line in lines)

    def queue(self, name: str) -> Queue:
        return self.books.forest.queue(name)

    def _wake_freed_trees(self) -> None:
        books = self.books
        roots: dict[Node, None] = dict.fromkeys(books.forest.settle())
        roots |= dict.fromkeys(node.root for node in books.freed)
        books.freed.clear()
        for root in roots:
            for line in _lines_under(root):
                books.wake(line)


def _lines_under(root: Node) -> Iterator[Line]:
    for node in root.subtree():
        yield from node.lines.values() if isinstance(node, Queue) else ()


def _set_or_remove(reasons: dict[str, Why], key: str, why: Why | None) -> None:
    if why:
        reasons[key] = why
    else:
        del reasons[key]
