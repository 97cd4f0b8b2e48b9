"""Finds the MultiKueueConfig behind an admission check or a ClusterQueue."""

from collections.abc import Iterable

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue
from dispatcher.kube.cluster import Cluster


def multikueue_check(hub: Cluster, check_names: Iterable[str]) -> AdmissionCheck | None:
    checks = filter(None, map(hub.cache(AdmissionCheck).named, check_names))
    return next((check for check in checks if check.dispatches), None)


def config_of(hub: Cluster, check: AdmissionCheck) -> MultiKueueConfig | Why:
    parameters = check.spec.parameters
    expected = (names.KUEUE_GROUP, MultiKueueConfig.resource.kind)
    if parameters is None or (parameters.api_group, parameters.kind) != expected:
        return Why("BadConfig", f"its parameters must name a MultiKueueConfig of {expected[0]}")
    config = hub.cache(MultiKueueConfig).named(parameters.name)
    title = f"{expected[1]} {parameters.name}"
    if config and config.unreadable:
        return Why("BadConfig", f"hubq cannot read {title}: {config.unreadable}")
    return config or Why("BadConfig", f"{title} does not exist")


def config_behind(hub: Cluster, queue: ClusterQueue) -> MultiKueueConfig | None:
    return config_for(hub, (rule.name for rule in queue.check_rules))


def config_for(hub: Cluster, check_names: Iterable[str]) -> MultiKueueConfig | None:
    check = multikueue_check(hub, check_names)
    config = config_of(hub, check) if check else None
    return config if isinstance(config, MultiKueueConfig) else None
