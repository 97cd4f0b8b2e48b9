"""Runs one round over a quota tree: it serves the best of the queues' heads until none is left."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.queueing import flavors, gates, preemption, transitions
from dispatcher.queueing.cache import Cache, Claim
from dispatcher.queueing.demand import Demand, at_least
from dispatcher.queueing.flavors import Fit, NoFit
from dispatcher.queueing.nodes import admission, holds
from dispatcher.queueing.placer import ChargeOption, Placer, Proposal
from dispatcher.queueing.preemption import Eviction, Preemptor
from dispatcher.queueing.queue import Bucket, Queue, Waiter, queues_under
from dispatcher.queueing.quota import Node, Share, Usage
from dispatcher.queueing.setup import checks_for
from dispatcher.queueing.workload_state import Pending

_BLOCKED = Why("WaitingForPodsReady", "waits until the pods of all admitted Workloads are ready")
_FAILED = Why("InternalError", "hubq failed as it scheduled this Workload: its log has the cause")


class _Head(NamedTuple):
    order: tuple[object, ...]
    bucket: Bucket
    waiter: Waiter


class Entry(NamedTuple):
    bucket: Bucket
    waiter: Waiter
    # A Workload that does not fit is an entry only as a StrictFIFO head, to keep borrowers off.
    fit: Fit | NoFit
    usage: Usage
    borrowing_height: int


class Round:
    def __init__(
        self, cache: Cache, placer: Placer, root: Node, queues: list[Queue], now: Instant
    ) -> None:
        self._placer = placer
        self._cache = cache
        self._root = root
        self._now = now
        self._queues = queues
        self._claims: dict[str, Claim] = {}
        self._served: set[str] = set()
        self._heads: dict[Queue, list[_Head]] = {}
        self._victims = set(cache.victims_of_waiters(root))
        # Unless every bucket is tried, quota that a claim gives up calls for another round.
        self._complete = all(len(each.active) == len(each.buckets) for each in queues_under(root))
        # The Workloads that have begun preempting. They are at the front of their buckets.
        self._preemptors: dict[Queue, list[Pending]] = {}
        for uid, claim in cache.claims_in(root).items():
            if claim.preempting:
                place = cache.pending(uid)
                self._preemptors.setdefault(place.queue, []).append(place)
        self._until_the_end = ExitStack()
        self._current: Workload | None = None

    def run(self, max_writes: int) -> list[Workload]:
        """Return the Workloads to write. The cache already assumes each of them."""
        writes: list[Workload] = []
        entries: dict[Queue, Entry] = {}
        with self._until_the_end:
            try:
                self._serve_entries(entries, writes, max_writes)
            except Exception as error:
                self._set_aside_current(error)
                return writes
        self._close(unfinished=list(entries))
        return writes

    def _serve_entries(
        self, entries: dict[Queue, Entry], writes: list[Workload], max_writes: int
    ) -> None:
        entries |= {queue: entry for queue in self._queues if (entry := self._open(queue))}
        current = set(entries)
        while entries and len(writes) < max_writes:
            queue = self._best(entries, self._root).bucket.queue
            if queue in current:
                self._current = entries[queue].waiter.workload
                goes_on = self._serve(entries[queue], writes)
                current = set()
            else:
                goes_on = True  # Its entry is older than the last one that was served.
            if goes_on and (entry := self._next_entry(queue)):
                entries[queue] = entry
                current.add(queue)
            else:
                del entries[queue]

    def _set_aside_current(self, error: Exception) -> None:
        """Set aside the Workload that met a bug, and have the round run again without it."""
        cache, workload = self._cache, self._current
        if workload is None:
            raise error
        cache.errors.append((workload, error))
        if isinstance(cache.states.get(workload.uid), Pending):
            cache.put(workload.uid, workload, _FAILED)
            cache.changed_reasons[workload.uid] = None
        cache.freed[self._root] = None

    def _open(self, queue: Queue) -> Entry | None:
        strict = queue.is_strict
        self._heads[queue] = []
        for bucket in queue.buckets.values() if strict else queue.active:
            self._push_head(bucket)
        queue.active.clear()
        return self._next_entry(queue)

    def _push_head(self, bucket: Bucket) -> None:
        if bucket.shape.local_queue.namespace in self._cache.skipped:
            return
        ahead = (p.waiter for p in self._preemptors.get(bucket.queue, ()) if p.bucket is bucket)
        in_order = chain(sorted(ahead), bucket.waiters)
        if waiter := next((each for each in in_order if each.uid not in self._served), None):
            heapq.heappush(self._heads[bucket.queue], self._head(bucket, waiter))

    def _head(self, bucket: Bucket, waiter: Waiter) -> _Head:
        cache, past_usage = self._cache, 0.0
        # Usage does not count while a Workload preempts, or its victim could come before it.
        by_usage = bucket.queue.spec.orders_by_usage and bucket.queue not in self._preemptors
        if cache.usage_history and by_usage:
            local = cache.setup.local_queues[bucket.shape.local_queue]
            past_usage = cache.usage_history.weighted_usage(local)
        return _Head((past_usage, *self._order(waiter)), bucket, waiter)

    def _order(self, waiter: Waiter) -> tuple[int, bool, Instant, str]:
        """Return a sort key. One that has begun preempting goes first within its priority."""
        claim = self._cache.claims.get(waiter.uid)
        preempting = claim is not None and claim.preempting
        return -waiter.workload.priority, not preempting, waiter.since, waiter.uid

    def _next_entry(self, queue: Queue) -> Entry | None:
        """Return the first Workload that could have quota, and set aside the buckets before it."""
        heads = self._heads[queue]
        while heads:
            _, bucket, waiter = heads[0]
            self._current = waiter.workload
            fit = self._attempt(bucket, waiter)
            if isinstance(fit, Fit):
                return Entry(bucket, waiter, fit, fit.usage, fit.borrowing_height)
            self._explain(bucket, fit.why)
            if queue.is_strict and (fit.why.reason in flavors.BLOCKING_REASONS):
                height = queue.borrowing_height(fit.wanted)
                return Entry(bucket, waiter, fit, _withheld(queue, fit), height)
            heapq.heappop(heads)
        return None

    def _attempt(self, bucket: Bucket, waiter: Waiter) -> Fit | NoFit:
        cache, queue = self._cache, bucket.queue
        if why := cache.closed_to(bucket):
            return NoFit(why, {})
        claim = cache.claims.get(waiter.uid)
        preemptor = Preemptor(
            queue,
            bucket.shape.priority,
            waiter.since,
            bool(claim and claim.preempting),
            cache.preemption_history.victims_of(self._root, waiter.uid),
        )
        demands, options = bucket.shape.demands, [ChargeOption()]
        if queue.object and cache.setup.dispatches(queue.object):
            # How many of its pods it starts with is up to its worker.
            demands = tuple(each._replace(fewest_pods=each.pods) for each in demands)
            options = charge_options(self._placer, waiter.workload, queue) or options
        if hold := cache.nodes.hold:
            demands = holds.kept_off(demands, hold.closed_to(waiter.workload, self._now))
        claimants = (cache.pending(uid).workload for uid in cache.claims)
        with cache.nodes.yielding_to(waiter.workload, claimants):
            fits = [
                (self._fit(waiter.workload, preemptor, demands, each), each) for each in options
            ]
        fit, _ = min(fits, key=lambda each: _rank_fit(*each))
        if cache.setup.nodes and (isinstance(fit, NoFit) or fit.eviction):
            cache.nodes.waiting[queue] = None
        if isinstance(fit, Fit) and bucket.shape.gated and fit.eviction and fit.eviction.victims:
            return NoFit(gates.GATED, fit.usage)
        return fit

    def _fit(
        self,
        workload: Workload,
        preemptor: Preemptor,
        demands: Sequence[Demand],
        option: ChargeOption,
    ) -> Fit | NoFit:
        demands = at_least(demands, option.demands, preemptor.queue.spec.resource_groups)
        fit = admission.fit(preemptor, demands, self._cache.setup, option.flavors)
        if isinstance(fit, NoFit):
            return self._best_explained(fit, workload, preemptor.queue)
        return self._placed(fit._replace(option=option), workload, preemptor)

    def _best_explained(self, no_fit: NoFit, workload: Workload, queue: Queue) -> NoFit:
        """Prefer the placer's reason, so that the message does not flip as quota comes and goes."""
        if no_fit.why.reason != flavors.WAITING_FOR_QUOTA or queue.object is None:
            return no_fit
        proposal = Proposal(workload, queue.name, checks_for(queue.object, None), True)
        why = self._placer.why_unplaceable(proposal)
        return no_fit._replace(why=why) if why and why.reason == no_fit.why.reason else no_fit

    def _placed(self, fit: Fit, workload: Workload, preemptor: Preemptor) -> Fit | NoFit:
        """Return the fit with the victims that it takes to have both quota and a place to run."""
        placer, fair = self._placer, self._cache.setup.config.fair_sharing
        queue, is_free = preemptor.queue, fit.eviction is None
        proposal = Proposal(workload, queue.name, _checks(queue, fit), is_free, fit.option)
        why = placer.why_unplaceable(proposal)
        if why is None:
            return fit
        if why.reason != flavors.WAITING_FOR_QUOTA:
            return NoFit(why, {})
        holders = preemption.expendable(preemptor, fit.usage, fair)
        by_uid = {each.workload.uid: each for each in holders or ()}
        offered = [each.workload for each in by_uid.values()]
        for victims in () if holders is None else placer.preemption_candidates(proposal, offered):
            required = [by_uid[each.uid] for each in victims]
            if eviction := preemption.make_room(preemptor, fit.usage, fair, required):
                return fit._replace(eviction=eviction, borrowing_height=eviction.borrowing_height)
        return NoFit(why, fit.usage)

    def _best(self, entries: dict[Queue, Entry], node: Node) -> Entry:
        if self._cache.setup.config.fair_sharing is None or len(entries) == 1:
            return min(entries.values(), key=lambda each: self._rank(each, each.borrowing_height))
        # Each cohort sends up its best entry, which then competes on the cohort's own share.
        branches: dict[Node, dict[Queue, Entry]] = {}
        for queue, entry in entries.items():
            path = queue.path()
            branches.setdefault(path[path.index(node) - 1], {})[queue] = entry
        finalists = {child: self._best(among, child) for child, among in branches.items()}

        def by_share(child: Node) -> tuple[object, ...]:
            entry = finalists[child]
            with entry.bucket.queue.charged(entry.usage):
                return self._rank(entry, child.share(), borrows=entry.borrowing_height > 0)

        return finalists[min(finalists, key=by_share)]

    def _rank(self, entry: Entry, borrowing: Share, borrows: bool = False) -> tuple[object, ...]:
        """Return a sort key. A victim comes last, so that it cannot take back what it has freed."""
        return entry.waiter.uid in self._victims, borrows, borrowing, *self._order(entry.waiter)

    def _serve(self, entry: Entry, writes: list[Workload]) -> bool:
        """Reserve, preempt or claim for an entry. Return whether its queue may go on."""
        bucket, queue, fit = entry.bucket, entry.bucket.queue, entry.fit
        heapq.heappop(self._heads[queue])
        self._served.add(entry.waiter.uid)
        if isinstance(fit, NoFit):
            self._claim(entry, Claim(entry.usage, fit.why, preempting=False))
        elif fit.eviction:
            writes += self._preempt(entry, fit, fit.eviction)
        elif self._cache.unready:
            self._block(entry, fit)
        else:
            writes.append(self._reserve(entry.waiter.workload, queue, fit))
            if queue.spec.orders_by_usage:
                self._heads[queue] = sorted(self._head(*each[1:]) for each in self._heads[queue])
            self._push_head(bucket)
            return True
        if not queue.is_strict:
            return True
        for _, behind, _ in self._heads[queue]:
            if behind is not bucket or isinstance(fit, Fit):
                self._explain(
                    behind, self._cache.closed_to(behind) or _behind(entry), is_behind=True
                )
        return False

    def _block(self, entry: Entry, fit: Fit) -> None:
        self._cache.blocked[entry.bucket.queue] = None
        self._explain(entry.bucket, _BLOCKED)
        claim = self._cache.claims.get(entry.waiter.uid)
        if claim and claim.preempting:
            self._claim(entry, _preemptors_claim(fit, _BLOCKED, claim.victims))

    def _reserve(self, workload: Workload, queue: Queue, fit: Fit) -> Workload:
        reserved = transitions.reserve(workload, fit.admission, _checks(queue, fit), self._now)
        reserved = self._placer.nominate(reserved, self._now)
        self._cache.put(reserved.uid, reserved)
        return reserved

    def _preempt(self, entry: Entry, fit: Fit, eviction: Eviction) -> Iterator[Workload]:
        earlier = self._cache.claims.get(entry.waiter.uid)
        why = Why(flavors.WAITING_FOR_VICTIMS, "waits for preempted Workloads to stop")
        claim = _preemptors_claim(fit, why, set(earlier.victims if earlier else ()))
        message = f"Preempted to make room for Workload {entry.waiter.workload.key}"
        for holder, reason in eviction.victims:
            evicted = transitions.preempt(holder.workload, Why(reason, message), self._now)
            self._cache.put(evicted.uid, evicted)
            self._cache.preemption_history.note(self._root, entry.waiter.workload, holder.workload)
            claim.victims.add(evicted.uid)
            yield evicted
        self._claim(entry, claim)

    def _claim(self, entry: Entry, claim: Claim) -> None:
        self._claims[entry.waiter.uid] = claim
        self._cache.notify(entry.waiter.uid, claim)
        self._until_the_end.enter_context(entry.bucket.queue.charged(claim.usage))
        self._push_head(entry.bucket)

    def _explain(self, bucket: Bucket, why: Why, *, is_behind: bool = False) -> None:
        bucket.is_behind = is_behind
        if bucket.why != why:
            bucket.why = why
            self._cache.changed_reasons |= dict.fromkeys(waiter.uid for waiter in bucket.waiters)

    def _close(self, unfinished: list[Queue]) -> None:
        cache = self._cache
        for queue in unfinished:
            for _, bucket, _ in self._heads[queue]:
                cache.activate(bucket)
        for uid, old in cache.claims_in(self._root).items():
            new = self._claims.get(uid)
            if new is None and unfinished:
                continue  # The claimant has not had its turn.
            if new is None:
                cache.set_claim(uid, None)
            if not self._complete and (new is None or new.usage != old.usage):
                cache.freed[self._root] = None
        for uid, claim in self._claims.items():
            cache.set_claim(uid, claim)


def charge_options(placer: Placer, workload: Workload, queue: Queue) -> list[ChargeOption]:
    listed = frozenset(each.name for group in queue.groups_with_choice for each in group.flavors)
    checks = checks_for(queue.object, None) if queue.object else []
    return list(placer.charge_options(Proposal(workload, queue.name, checks, True), listed))


def _rank_fit(fit: Fit | NoFit, option: ChargeOption) -> tuple[bool, bool, int, int]:
    """Rank a fit. A worker with room is preferred, even at the cost of more victims."""
    if isinstance(fit, NoFit):
        return True, fit.why.reason != flavors.WAITING_FOR_QUOTA, 0, 0
    victims = len(fit.eviction.victims) if fit.eviction else 0
    return False, not option.has_room, victims, fit.borrowing_height if option.in_pool else 0


def _behind(head: Entry) -> Why:
    """Say that a Workload waits behind the head. Only a stuck head is named, to save writes."""
    stuck = isinstance(head.fit, NoFit) and head.fit.why.reason in flavors.NO_FIT_REASONS[1:]
    key, queue = head.waiter.workload.key, head.bucket.queue.name
    whom = f"Workload {key}, which can never fit," if stuck else "another Workload"
    message = f"waits behind {whom} in the StrictFIFO ClusterQueue {queue}"
    return Why(flavors.WAITING_FOR_QUOTA, message)


def _preemptors_claim(fit: Fit, why: Why, victims: set[str]) -> Claim:
    return Claim(fit.usage, why, True, victims, fit.admission if fit.nodes else None, fit.option)


def _checks(queue: Queue, fit: Fit) -> list[str]:
    return checks_for(queue.object, fit.admission) if queue.object else []


def _withheld(queue: Queue, head: NoFit) -> Usage:
    """Return the queue's own unused quota, which it could not take back if it were lent now."""
    if queue.spec.preemption.reclaim_within_cohort == "Any":
        return {}
    unused = {slot: queue.total[slot] - queue.used[slot] for slot in head.wanted}
    return {slot: min(head.wanted[slot], left) for slot, left in unused.items() if left > 0}
