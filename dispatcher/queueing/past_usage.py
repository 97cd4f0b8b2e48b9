"""Admission fair sharing: of a ClusterQueue's LocalQueues, the one that used least goes first."""

import math
from collections import Counter, defaultdict
from datetime import timedelta
from fractions import Fraction

from dispatcher.api.config import AdmissionFairSharing
from dispatcher.api.meta import Instant, Key
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import LocalQueue, PastUsage
from dispatcher.queueing.quota import Usage


class UsageHistory:
    """A moving average of what each LocalQueue holds. Its status keeps the last sample."""

    def __init__(self, settings: AdmissionFairSharing) -> None:
        self._settings = settings
        self._held: defaultdict[Key, Counter[str]] = defaultdict(Counter)

    def charge(self, local_queue: Key, usage: Usage, sign: int = 1) -> None:
        for slot, amount in usage.items():
            self._held[local_queue][slot.resource] += sign * amount

    def weighted_usage(self, local: LocalQueue) -> float:
        """Return the usage as of the next sample, so that new quota counts against it at once."""
        weights, weight = self._settings.resource_weights, local.spec.fair_sharing.weight.value
        averages = self._averages(local, self._settings.usage_sampling_interval)
        used = sum(weights.get(name, 1) * units for name, units in averages.items())
        return used / _bounded(weight) if weight > 0 else math.inf

    def next_sample(self, local: LocalQueue, now: Instant) -> Instant:
        last = _last_sample(local)
        return last.last_update + self._settings.usage_sampling_interval if last else now

    def sample(self, local: LocalQueue, now: Instant) -> PastUsage:
        last = _last_sample(local)
        averages = self._averages(local, now - last.last_update if last else timedelta())
        # The amounts are rounded down, so that the average of an idle queue reaches zero.
        spelt = {name: Quantity(f"{int(units * 1000)}m") for name, units in averages.items()}
        return PastUsage({name: each for name, each in spelt.items() if each.value}, now)

    def _averages(self, local: LocalQueue, elapsed: timedelta) -> dict[str, float]:
        half_life, last = self._settings.usage_half_life_time, _last_sample(local)
        kept = 0.5 ** max(0, elapsed / half_life) if half_life else 0
        past = last.consumed_resources if last else {}
        averages = {name: kept * _bounded(quantity.value) for name, quantity in past.items()}
        for name, amount in self._held.get(local.key, Counter()).items():
            units = amount / 1000 if name == "cpu" else amount
            averages[name] = averages.get(name, 0) + (1 - kept) * units
        return averages


def _last_sample(local: LocalQueue) -> PastUsage | None:
    shares = local.status.fair_sharing
    return shares.admission_fair_sharing_status if shares else None


def _bounded(value: Fraction) -> float:
    """Convert a quantity to a float, although it can be far larger or smaller than one."""
    return float(min(max(value, Fraction(1, 10**30)), Fraction(10**30)))
