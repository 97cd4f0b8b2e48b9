"""Which workers are offered a Workload, and when."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

from dispatcher.api import config, names
from dispatcher.api.conditions import Why
from dispatcher.api.duration import Duration
from dispatcher.api.meta import Instant, Model
from dispatcher.api.multikueue import MultiKueueConfig


class Field(NamedTuple):
    """The state of the race for one Workload."""

    nominated: Sequence[str]
    round_started: Instant | None
    # The workers that could be nominated now, in the config's order.
    candidates: Sequence[str]
    # Whether a worker's queues seem never to fit it. Only an offer can tell for sure.
    is_long_shot: Callable[[str], bool] = lambda name: False


class Choice(NamedTuple):
    nominated: Sequence[str]
    look_again: Instant | None = None


class AllAtOnce(Model, frozen=True):
    def choose(self, field: Field, now: Instant) -> Choice:
        return Choice([*field.nominated, *_untried(field)])


class Incremental(Model, frozen=True):
    step: int
    round_length: timedelta

    def choose(self, field: Field, now: Instant) -> Choice:
        untried = _untried(field)
        if not untried:
            return Choice(field.nominated)
        reachable = set(field.nominated).intersection(field.candidates)
        in_the_race = not all(map(field.is_long_shot, reachable))
        round_ends = (field.round_started or now) + self.round_length
        if in_the_race and now < round_ends:
            return Choice(field.nominated, round_ends)
        return Choice([*field.nominated, *sorted(untried, key=field.is_long_shot)[: self.step]])


class External(Model, frozen=True):
    """Someone else writes the nominations."""

    def choose(self, field: Field, now: Instant) -> Choice:
        return Choice(field.nominated)


class BestFit(Model, frozen=True):
    """No race, but one offer: see `best_fit`."""


Race = AllAtOnce | Incremental | External
Strategy = Race | BestFit


def strategy_of(fleet: MultiKueueConfig, settings: config.MultiKueue) -> Strategy | Why:
    by_dispatcher = {config.ALL_AT_ONCE: "AllAtOnce", config.INCREMENTAL: "Incremental"}
    default = by_dispatcher.get(settings.dispatcher_name, "External")
    try:
        round_length = Duration.parse(fleet.annotations.get(names.ROUND_TIMEOUT, "5m"))
    except ValueError as error:
        return Why("BadConfig", f"{names.ROUND_TIMEOUT} on MultiKueueConfig {fleet.name}: {error}")
    strategies: dict[str, Strategy] = {
        "AllAtOnce": AllAtOnce(),
        "Incremental": Incremental(settings.incremental_dispatcher_config.step_size, round_length),
        "BestFit": BestFit(),
        "External": External(),
    }
    chosen = fleet.annotations.get(names.STRATEGY, default)
    if chosen not in strategies:
        return Why(
            "BadConfig",
            f"{names.STRATEGY} on MultiKueueConfig {fleet.name}: "
            f"{chosen[:64]!r} is not one of {', '.join(strategies)}",
        )
    return strategies[chosen]


def _untried(field: Field) -> list[str]:
    nominated = set(field.nominated)
    return [name for name in field.candidates if name not in nominated]
