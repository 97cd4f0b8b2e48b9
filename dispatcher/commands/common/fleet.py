"""Looks up workers and the manager on the hub, for the commands that operate the fleet."""

import secrets
from contextlib import suppress
from datetime import datetime, timedelta

from dispatcher.api import conditions, names, reports
from dispatcher.api.core import Lease, WebhookConfiguration
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import ACTIVE, DEFAULT_FLAVOR, AdmissionCheck, Cohort, ResourceFlavor
from dispatcher.api.reports import Examination
from dispatcher.api.workload import Workload
from dispatcher.commands.common import job_kinds
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session, until
from dispatcher.install import teams
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.placement.capacity import shares
from dispatcher.placement.managed.pool import is_for_jobs

_FIRST_FLEET = "fleet"
SEE_MANAGER = (
    f"see why with `kubectl describe pods -A -l app.kubernetes.io/component={names.MANAGER}`"
)
# A silent worker takes the manager 7 s, and a webhook that does not answer 10 s.
EXAMINATION_SECONDS = 30
# This is far more than two clocks differ by.
_LAPSED = timedelta(minutes=1)


async def registered(hub: Session, name: str) -> MultiKueueCluster:
    if cluster := await hub.client.get(MultiKueueCluster, Key("", name)):
        return cluster
    known = ", ".join(each.name for each in await hub.all(MultiKueueCluster))
    way_out = f"the hub has {known}" if known else "add one with `hubq join`"
    raise Failure(f"there is no worker {name!r}: {way_out}")


def trouble_with(cluster: MultiKueueCluster) -> str:
    active = conditions.find(cluster.status.conditions, ACTIVE)
    if active is None:
        return "the manager has not tried it yet"
    return "" if active.holds else active.message


def runs_on(workload: Workload) -> str:
    """Return the worker that may have a Workload's pods, if any."""
    return workload.status.cluster_name if workload.holds_quota else ""


async def manager_is_gone(hub: Session) -> bool:
    """True if there are manager Leases and all have lapsed. One may be long abandoned."""
    leases = await hub.visible(Lease, Scope(name=names.MANAGER))
    return bool(leases) and all(map(_has_lapsed, leases))


def _has_lapsed(lease: Lease) -> bool:
    with suppress(ValueError):
        age = wall_clock() - datetime.fromisoformat(lease.spec.renew_time or "")
        return not lease.spec.holder_identity or age > _LAPSED
    return False


async def examine(
    hub: Session, name: str, seconds: float = EXAMINATION_SECONDS
) -> Examination | None:
    """Ask the manager to examine a worker, and return its answer, or None if it gives none."""
    key, request = Key("", name), secrets.token_hex(4)
    await Changes(hub.client, "hub", dry_run=False).edit(
        MultiKueueCluster, key, lambda cluster: cluster.with_annotation(names.EXAMINE, request)
    )

    async def answer() -> Examination | None:
        return reports.examination_of(await registered(hub, name))

    return await until(answer, seconds)


async def kinds_on(hub: Session) -> list[type[Job]]:
    """Return the kinds that the hub has enabled, as its webhook shows them."""
    hooks = await hub.client.get(WebhookConfiguration, Key("", names.MANAGER))
    rules = hooks.webhooks[0].rules if hooks and hooks.webhooks else ()
    seen = {(dig(rule, "apiGroups.0"), dig(rule, "resources.0")) for rule in rules}

    def is_seen(kind: type[Job]) -> bool:
        return all(
            (each.resource.group, each.resource.plural) in seen for each in kinds.stored([kind])
        )

    return list(kinds.with_own(filter(is_seen, kinds.BUILT_IN), await job_kinds.configured(hub)))


async def usual_config(hub: Session, worker: str = "") -> str:
    """Return the MultiKueueConfig that lists a worker, or else the only one."""
    configs = await hub.all(MultiKueueConfig)
    member_of = [each.name for each in configs if worker in each.spec.clusters]
    if len(configs) > 1 and not member_of:
        named = ", ".join(each.name for each in configs[:10])
        raise Failure(f"the hub has several MultiKueueConfigs ({named}): choose one with --fleet")
    return next(iter(member_of or (each.name for each in configs)), _FIRST_FLEET)


async def check_for(hub: Session, config: str) -> str:
    checks = await hub.all(AdmissionCheck)
    for check in checks:
        if check.dispatches and check.spec.parameters and check.spec.parameters.name == config:
            return check.name
    if any(check.name == config for check in checks):
        raise Failure(
            f"AdmissionCheck {config} is in use for something else: choose another --fleet"
        )
    return config


async def offered_to_teams(hub: Session, config: str) -> teams.Fleet:
    """Return the hub's flavors, and what a fleet is known to have of each."""
    found = await hub.client.get(MultiKueueConfig, Key("", config))
    members = [
        c for c in await hub.all(MultiKueueCluster) if found and c.name in found.spec.clusters
    ]
    known = filter(None, map(reports.report_on, members))
    resources = {each.resource for report in known for each in report.quota}
    flavors = sorted(each.name for each in await hub.all(ResourceFlavor) if not each.deleting)
    capacity = shares.capacity_in(await hub.client.get(Cohort, Key("", config)))
    check, usable = await check_for(hub, config), set(filter(is_for_jobs, resources))
    return teams.Fleet(config, check, flavors or [DEFAULT_FLAVOR], usable, capacity)
