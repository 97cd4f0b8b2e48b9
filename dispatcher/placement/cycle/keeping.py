"""For how long a finished job stays on its worker, so that its logs can be read."""

from datetime import timedelta

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.duration import Duration
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig

_DEFAULT = "1h"
# How long an operator may take to stop the pods of a job that has finished.
TIDYING = timedelta(seconds=10)


def setting_on(fleet: MultiKueueConfig) -> timedelta | Why:
    try:
        return Duration.parse(fleet.annotations.get(names.KEEP_FINISHED, _DEFAULT))
    except ValueError as error:
        return Why("BadConfig", f"{names.KEEP_FINISHED} on MultiKueueConfig {fleet.name}: {error}")


def length_for(fleet: MultiKueueConfig, worker: MultiKueueCluster) -> timedelta:
    """A misspelt setting costs no logs."""
    if worker.name not in fleet.spec.clusters or names.LEAVE in worker.annotations:
        return timedelta()
    setting = setting_on(fleet)
    return Duration.parse(_DEFAULT) if isinstance(setting, Why) else setting
