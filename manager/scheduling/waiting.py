"""The Workloads that the placer has found no room for. One stands for all with its key."""

import bisect
from collections import Counter
from collections.abc import Hashable
from itertools import count
from typing import NamedTuple

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import FitKey, fit_key_of


class Place(NamedTuple):
    """Places sort with the highest priority first, and then the oldest."""

    rank: tuple[int, Instant, int]
    key: FitKey
    sample: Workload


class Waiting:
    def __init__(self) -> None:
        self.places: dict[FitKey, Place] = {}
        self.in_order: list[Place] = []
        # How many LocalQueues wait with each request.
        self.requests: Counter[Hashable] = Counter()
        self._arrivals = count()

    def add(self, workload: Workload) -> None:
        self.remove(key := fit_key_of(workload))
        place = Place((-key.priority, workload.created, next(self._arrivals)), key, workload)
        self.places[key] = place
        bisect.insort(self.in_order, place)
        self.requests[key.request] += 1

    def remove(self, key: FitKey) -> None:
        if place := self.places.pop(key, None):
            del self.in_order[bisect.bisect_left(self.in_order, place)]
            self.requests[key.request] -= 1
            if not self.requests[key.request]:
                del self.requests[key.request]

    def take_all(self) -> list[FitKey]:
        keys = list(self.places)
        self.places, self.in_order, self.requests = {}, [], Counter()
        return keys
