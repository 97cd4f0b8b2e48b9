"""The strategies that choose which workers are offered a Workload.

To add one, subclass `race.Race` or `base.Strategy` in a new file, and list it in `STRATEGIES`.
"""

from dispatcher.api import config, names
from dispatcher.api.conditions import Why
from dispatcher.api.duration import Duration
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.placement.strategies import best_fit, race
from dispatcher.placement.strategies.base import Strategy

# The annotation `hubq.dev/strategy` on a MultiKueueConfig names one of these classes.
STRATEGIES = [race.AllAtOnce, race.Incremental, best_fit.BestFit, race.External]
_BY_DISPATCHER = {config.ALL_AT_ONCE: "AllAtOnce", config.INCREMENTAL: "Incremental"}


def strategy_of(
    fleet: MultiKueueConfig, settings: config.MultiKueue, all_managed: bool = False
) -> Strategy | Why:
    """Return the strategy that a MultiKueueConfig or else the configuration file asks for."""
    where = f"on MultiKueueConfig {fleet.name}"
    try:
        round_length = Duration.parse(fleet.annotations.get(names.ROUND_TIMEOUT, "5m"))
    except ValueError as error:
        return Why("BadConfig", f"{names.ROUND_TIMEOUT} {where}: {error}")
    default = _BY_DISPATCHER.get(settings.dispatcher_name, "External")
    if all_managed and default == "AllAtOnce":
        default = "BestFit"  # An offer to every worker would make the job's namespace on each.
    name = fleet.annotations.get(names.STRATEGY, default)
    known = {s.__name__: s for s in STRATEGIES}
    if name not in known:
        unknown = f"{name[:64]!r} is not one of {', '.join(known)}"
        return Why("BadConfig", f"{names.STRATEGY} {where}: {unknown}")
    return known[name](settings.incremental_dispatcher_config.step_size, round_length)
