"""Reads the setting for how long a finished job stays on its worker, where its logs are."""

from datetime import timedelta

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.duration import Duration
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig

_DEFAULT = "1h"


def setting_on(config: MultiKueueConfig) -> timedelta | Why:
    try:
        return Duration.parse(config.annotations.get(names.KEEP_FINISHED, _DEFAULT))
    except ValueError as error:
        return Why("BadConfig", f"{names.KEEP_FINISHED} on MultiKueueConfig {config.name}: {error}")


def length_for(config: MultiKueueConfig, worker: MultiKueueCluster) -> timedelta:
    """Return zero for a worker that leaves, and the default if the setting is misspelt."""
    if worker.name not in config.spec.clusters or names.LEAVE in worker.annotations:
        return timedelta()
    setting = setting_on(config)
    return Duration.parse(_DEFAULT) if isinstance(setting, Why) else setting
