"""One round over one quota tree: the queues bid, and the best bid is served, until none is left."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.queueing import flavors, gates, preemption, transitions
from dispatcher.queueing.cache import Books, Claim
from dispatcher.queueing.demand import Demand, at_least
from dispatcher.queueing.flavors import Fit, Misfit
from dispatcher.queueing.placer import ChargeOption, Proposal
from dispatcher.queueing.preemption import Eviction, Preemptor
from dispatcher.queueing.queue import Line, Queue, Waiter
from dispatcher.queueing.quota import Node, Share, Usage
from dispatcher.queueing.setup import checks_for
from dispatcher.queueing.workload_state import InLine

_BLOCKED = Why("WaitingForPodsReady", "waits until the pods of all admitted Workloads are ready")
_FAILED = Why("InternalError", "hubq failed as it scheduled this Workload: its log has the cause")


class Turn(NamedTuple):
    order: tuple[object, ...]
    line: Line
    waiter: Waiter


class Bid(NamedTuple):
    line: Line
    waiter: Waiter
    # A Misfit bids only as the head of a StrictFIFO queue, to keep borrowers off its quota.
    fit: Fit | Misfit
    usage: Usage
    borrowing_height: int


class Round:
    def __init__(self, books: Books, root: Node, queues: list[Queue], now: Instant) -> None:
        self._books = books
        self._root = root
        self._now = now
        self._queues = queues
        self._claims: dict[str, Claim] = {}
        self._served: set[str] = set()
        self._turns: dict[Queue, list[Turn]] = {}
        self._victims = set(books.victims_of_waiters(root))
        # If every line has its turn, none can miss what a lapsed claim frees.
        self._complete = all(
            len(each.awake) == len(each.lines) for each in root.subtree() if isinstance(each, Queue)
        )
        # Those that have begun preempting. They are at the front of their lines.
        self._preemptors: dict[Queue, list[InLine]] = {}
        for uid, claim in books.claims_in(root).items():
            if claim.preempting:
                place = books.place_of(uid)
                self._preemptors.setdefault(place.queue, []).append(place)
        self._until_the_end = ExitStack()
        self._current: Workload | None = None

    def play(self, most_writes: int) -> list[Workload]:
        """Returns Workloads to write, each already assumed in the books."""
        writes: list[Workload] = []
        bids: dict[Queue, Bid] = {}
        with self._until_the_end:
            try:
                self._serve_bids(bids, writes, most_writes)
            except Exception as error:
                self._set_aside_current(error)
                return writes
        self._close(unfinished=list(bids))
        return writes

    def _serve_bids(self, bids: dict[Queue, Bid], writes: list[Workload], most_writes: int) -> None:
        bids |= {queue: bid for queue in self._queues if (bid := self._open(queue))}
        current = set(bids)
        while bids and len(writes) < most_writes:
            queue = self._best(bids, self._root).line.queue
            if queue in current:
                self._current = bids[queue].waiter.workload
                goes_on = self._serve(bids[queue], writes)
                current = set()
            else:
                goes_on = True  # its bid predates the last one served
            if goes_on and (bid := self._bid(queue)):
                bids[queue] = bid
                current.add(queue)
            else:
                del bids[queue]

    def _set_aside_current(self, error: Exception) -> None:
        """Take out the Workload that met a bug, and have the round played again without it."""
        books, workload = self._books, self._current
        if workload is None:
            raise error
        books.errors.append((workload, error))
        if isinstance(books.standings.get(workload.uid), InLine):
            books.file(workload.uid, workload, _FAILED)
            books.news[workload.uid] = None
        books.freed[self._root] = None

    def _open(self, queue: Queue) -> Bid | None:
        strict = queue.spec.queueing_strategy == "StrictFIFO"
        self._turns[queue] = []
        for line in queue.lines.values() if strict else queue.awake:
            self._take_turn(line)
        queue.awake.clear()
        return self._bid(queue)

    def _take_turn(self, line: Line) -> None:
        if line.shape.local_queue.namespace in self._books.skipped:
            return
        ahead = (each.waiter for each in self._preemptors.get(line.queue, ()) if each.line is line)
        in_order = chain(sorted(ahead), line.waiters)
        if waiter := next((each for each in in_order if each.uid not in self._served), None):
            heapq.heappush(self._turns[line.queue], self._turn(line, waiter))

    def _turn(self, line: Line, waiter: Waiter) -> Turn:
        books, past_usage = self._books, 0.0
        # Not while one of the queue preempts, or its victim could come before it.
        if books.meter and line.queue.spec.orders_by_usage and line.queue not in self._preemptors:
            past_usage = books.meter.standing(books.setup.local_queues[line.shape.local_queue])
        return Turn((past_usage, *self._order(waiter)), line, waiter)

    def _order(self, waiter: Waiter) -> tuple[int, bool, Instant, str]:
        """One that has begun preempting keeps its place, but only among its own priority."""
        claim = self._books.claims.get(waiter.uid)
        preempting = claim is not None and claim.preempting
        return -waiter.workload.priority, not preempting, waiter.since, waiter.uid

    def _bid(self, queue: Queue) -> Bid | None:
        """For the first Workload that could have quota. The lines before it are set aside."""
        turns = self._turns[queue]
        while turns:
            _, line, waiter = turns[0]
            self._current = waiter.workload
            fit = self._attempt(line, waiter)
            if isinstance(fit, Fit):
                return Bid(line, waiter, fit, fit.usage, fit.borrowing_height)
            self._explain(line, fit.why)
            if queue.spec.queueing_strategy == "StrictFIFO" and (
                fit.why.reason in flavors.BLOCKING_REASONS
            ):
                return Bid(
                    line, waiter, fit, _withheld(queue, fit), queue.borrowing_height(fit.wish)
                )
            heapq.heappop(turns)
        return None

    def _attempt(self, line: Line, waiter: Waiter) -> Fit | Misfit:
        books, queue = self._books, line.queue
        if why := books.closed_to(line):
            return Misfit(why, {})
        claim = books.claims.get(waiter.uid)
        asker = Preemptor(
            queue,
            line.shape.priority,
            waiter.since,
            bool(claim and claim.preempting),
            books.precedents.victims_of(self._root, waiter.uid),
        )
        demands, options = line.shape.demands, [ChargeOption()]
        if queue.object and books.setup.dispatches(queue.object):
            # How many of its pods it starts with is up to its worker.
            demands = tuple(each._replace(fewest_pods=each.pods) for each in demands)
            options = books.charge_options(waiter.workload, queue) or options
        fits = [(self._fit(waiter.workload, asker, demands, each), each) for each in options]
        fit, _ = min(fits, key=lambda each: _promise(*each))
        if isinstance(fit, Fit) and line.shape.gated and fit.eviction and fit.eviction.victims:
            return Misfit(gates.GATED, fit.usage)
        return fit

    def _fit(
        self, workload: Workload, asker: Preemptor, demands: Sequence[Demand], option: ChargeOption
    ) -> Fit | Misfit:
        demands = at_least(demands, option.demands, asker.queue.spec.resource_groups)
        fit = flavors.fit(asker, demands, self._books.setup, option.flavors)
        if isinstance(fit, Misfit):
            return self._best_explained(fit, workload, asker.queue)
        return self._placed(fit, workload, asker, option)

    def _best_explained(self, misfit: Misfit, workload: Workload, queue: Queue) -> Misfit:
        """If it lacks both quota and a place, the reason does not flip as quota comes and goes."""
        if misfit.why.reason != flavors.WAITING_FOR_QUOTA or queue.object is None:
            return misfit
        proposal = Proposal(workload, queue.name, checks_for(queue.object, None), True)
        veto = self._books.placer.veto(proposal)
        return misfit._replace(why=veto) if veto and veto.reason == misfit.why.reason else misfit

    def _placed(
        self, fit: Fit, workload: Workload, asker: Preemptor, option: ChargeOption
    ) -> Fit | Misfit:
        """With the victims that it takes to have both the quota and a place to run."""
        placer, fair = self._books.placer, self._books.setup.config.fair_sharing
        checks = _checks(asker.queue, fit)
        proposal = Proposal(workload, asker.queue.name, checks, fit.eviction is None, option)
        veto = placer.veto(proposal)
        if veto is None:
            return fit
        if veto.reason != flavors.WAITING_FOR_QUOTA:
            return Misfit(veto, {})
        holders = preemption.expendable(asker, fit.usage, fair)
        by_uid = {each.workload.uid: each for each in holders or ()}
        offered = [each.workload for each in by_uid.values()]
        for victims in () if holders is None else placer.clearings(proposal, offered):
            required = [by_uid[each.uid] for each in victims]
            if eviction := preemption.make_room(asker, fit.usage, fair, required):
                return fit._replace(eviction=eviction, borrowing_height=eviction.borrowing_height)
        return Misfit(veto, fit.usage)

    def _best(self, bids: dict[Queue, Bid], node: Node) -> Bid:
        if self._books.setup.config.fair_sharing is None or len(bids) == 1:
            return min(bids.values(), key=lambda bid: self._rank(bid, bid.borrowing_height))
        # Each cohort sends up its best bid, which then competes on the cohort's own share.
        branches: dict[Node, dict[Queue, Bid]] = {}
        for queue, bid in bids.items():
            path = queue.path()
            branches.setdefault(path[path.index(node) - 1], {})[queue] = bid
        finalists = {child: self._best(among, child) for child, among in branches.items()}

        def by_share(child: Node) -> tuple[object, ...]:
            bid = finalists[child]
            with bid.line.queue.charged(bid.usage):
                return self._rank(bid, child.share(), borrows=bid.borrowing_height > 0)

        return finalists[min(finalists, key=by_share)]

    def _rank(self, bid: Bid, borrowing: Share, borrows: bool = False) -> tuple[object, ...]:
        """A victim comes last, so that it cannot take back what it was evicted to free."""
        return bid.waiter.uid in self._victims, borrows, borrowing, *self._order(bid.waiter)

    def _serve(self, bid: Bid, writes: list[Workload]) -> bool:
        """Returns whether the queue may bid again."""
        line, queue, fit = bid.line, bid.line.queue, bid.fit
        heapq.heappop(self._turns[queue])
        self._served.add(bid.waiter.uid)
        if isinstance(fit, Misfit):
            self._claim(bid, Claim(bid.usage, fit.why, preempting=False))
        elif fit.eviction:
            writes += self._preempt(bid, fit.eviction)
        elif self._books.unready:
            self._block(bid)
        else:
            writes.append(self._reserve(bid.waiter.workload, queue, fit))
            if queue.spec.orders_by_usage:
                self._turns[queue] = sorted(self._turn(*each[1:]) for each in self._turns[queue])
            self._take_turn(line)
            return True
        if queue.spec.queueing_strategy != "StrictFIFO":
            return True
        for _, behind, _ in self._turns[queue]:
            if behind is not line or isinstance(fit, Fit):
                self._explain(behind, self._books.closed_to(behind) or _behind(bid))
        return False

    def _block(self, bid: Bid) -> None:
        self._books.blocked[bid.line.queue] = None
        self._explain(bid.line, _BLOCKED)
        claim = self._books.claims.get(bid.waiter.uid)
        if claim and claim.preempting:
            self._claim(bid, Claim(bid.usage, _BLOCKED, True, claim.victims))

    def _reserve(self, workload: Workload, queue: Queue, fit: Fit) -> Workload:
        reserved = transitions.reserve(workload, fit.admission, _checks(queue, fit), self._now)
        reserved = self._books.placer.nominate(reserved, self._now)
        self._books.file(reserved.uid, reserved)
        return reserved

    def _preempt(self, bid: Bid, eviction: Eviction) -> Iterator[Workload]:
        earlier = self._books.claims.get(bid.waiter.uid)
        why = Why(flavors.WAITING_FOR_VICTIMS, "waits for preempted Workloads to stop")
        claim = Claim(bid.usage, why, True, set(earlier.victims if earlier else ()))
        message = f"Preempted to make room for Workload {bid.waiter.workload.key}"
        for holder, reason in eviction.victims:
            evicted = transitions.preempt(holder.workload, Why(reason, message), self._now)
            self._books.file(evicted.uid, evicted)
            self._books.precedents.note(self._root, bid.waiter.workload, holder.workload)
            claim.victims.add(evicted.uid)
            yield evicted
        self._claim(bid, claim)

    def _claim(self, bid: Bid, claim: Claim) -> None:
        self._claims[bid.waiter.uid] = claim
        self._books.placer.follow(bid.waiter.uid, bid.waiter.workload, preempting=claim.preempting)
        self._until_the_end.enter_context(bid.line.queue.charged(claim.usage))
        self._take_turn(bid.line)

    def _explain(self, line: Line, why: Why) -> None:
        if line.why != why:
            line.why = why
            self._books.news |= dict.fromkeys(waiter.uid for waiter in line.waiters)

    def _close(self, unfinished: list[Queue]) -> None:
        books = self._books
        for queue in unfinished:
            for _, line, _ in self._turns[queue]:
                books.wake(line)
        for uid, old in books.claims_in(self._root).items():
            new = self._claims.get(uid)
            if new is None and unfinished:
                continue  # it has not had its turn
            if new is None:
                books.set_claim(uid, None)
            if not self._complete and (new is None or new.usage != old.usage):
                books.freed[self._root] = None
        for uid, claim in self._claims.items():
            books.set_claim(uid, claim)


def _promise(fit: Fit | Misfit, option: ChargeOption) -> tuple[bool, bool, int]:
    """Quota for a place where it can run is worth more victims than quota for a full one."""
    if isinstance(fit, Misfit):
        return True, fit.why.reason != flavors.WAITING_FOR_QUOTA, 0
    return False, not option.has_room, len(fit.eviction.victims) if fit.eviction else 0


def _behind(head: Bid) -> Why:
    """The head is named only if it is stuck, or every new head would rewrite every message."""
    stuck = isinstance(head.fit, Misfit) and head.fit.why.reason in flavors.MISFIT_REASONS[1:]
    whom = (
        f"Workload {head.waiter.workload.key}, which can never fit,"
        if stuck
        else "another Workload"
    )
    queue = head.line.queue.name
    return Why(
        flavors.WAITING_FOR_QUOTA, f"waits behind {whom} in the StrictFIFO ClusterQueue {queue}"
    )


def _checks(queue: Queue, fit: Fit) -> list[str]:
    return checks_for(queue.object, fit.admission) if queue.object else []


def _withheld(queue: Queue, head: Misfit) -> Usage:
    """The queue's own unused quota, which it could not take back if it were lent now."""
    if queue.spec.preemption.reclaim_within_cohort == "Any":
        return {}
    unused = {slot: queue.total[slot] - queue.used[slot] for slot in head.wish}
    return {
        slot: min(amount, unused[slot]) for slot, amount in head.wish.items() if unused[slot] > 0
    }
