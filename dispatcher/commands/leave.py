"""`hubq leave`: drains a worker, and undoes its join."""

from contextlib import suppress
from typing import Annotated

import anyio
import typer

from dispatcher.api import conditions, names
from dispatcher.api.core import Secret
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue
from dispatcher.api.reports import KEPT, LEFT
from dispatcher.commands import cordon
from dispatcher.commands.common import fleet, managed_access, options, output
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import DryRun, Timeout, Worker
from dispatcher.commands.common.session import Session, until
from dispatcher.install import account
from dispatcher.kube.errors import Conflict

_CLEANING_SECONDS = 60


async def leave(
    hub: Session,
    name: Worker,
    force: Annotated[
        bool, typer.Option("--force", help="Give up on it if it is silent or not empty.")
    ] = False,
    timeout: Timeout = "10m",
    dry_run: DryRun = False,
) -> None:
    changes, cluster = Changes(hub.client, "hub", dry_run), await fleet.registered(hub, name)
    namespace, anchor = await hub.manager_namespace(), cluster.annotations.get(names.ACCOUNT)
    try:
        if not _has_left(cluster):
            await _drain_and_clean(hub, changes, cluster, timeout)
        if names.MANAGED_WORKER in cluster.annotations:
            _say_removed(changes, await fleet.registered(hub, name))
        if anchor:
            changes.say(f"{name}: {'would delete' if dry_run else 'deleted'} the hub's account")
    except Failure as failure:
        if not force:
            raise
        remains = f"`kubectl delete clusterrole {anchor}` there" if anchor else "its admin"
        output.warn(f"giving up on {name}, since {str(failure).rpartition(': ')[0]}")
        output.warn(f"jobs may still run there, and the hub's account is left for {remains}")
        if names.MANAGED_WORKER in cluster.annotations:
            output.warn(f"all that the hub has made there stays, with the label {names.POOL}")
    for config in await hub.all(MultiKueueConfig):
        await _remove_from_config(hub, changes, config.key, name)
    source = cluster.secret_name
    if source and (secret := await hub.client.get(Secret, Key(namespace, source))):
        if account.is_from_join(secret):
            await changes.delete(secret)
        else:
            changes.say(f"hub: Secret {secret.key} and its account stay: no join made them")
    if names.MANAGED_WORKER in cluster.annotations:
        await managed_access.revoke_unless_needed(hub, changes, namespace, name)
    # This comes last, so that whatever fails before it can be tried again.
    await changes.delete(cluster)
    if not dry_run:
        output.say(f"{name} has left the fleet.")


def _say_removed(changes: Changes, cluster: MultiKueueCluster) -> None:
    verb = "would delete" if changes.dry_run else "deleted"
    changes.say(
        f"{cluster.name}: {verb} the queues, flavors and empty namespaces that the hub made"
    )
    kept = conditions.recorded(cluster.status.conditions, KEPT, dict[str, str]) or {}
    for namespace, why in kept.items():
        changes.say(f"{cluster.name}: namespace {namespace} stays, since {why}")


def _has_left(cluster: MultiKueueCluster) -> bool:
    return conditions.holding(cluster.status.conditions, LEFT) is not None


async def _drain_and_clean(
    hub: Session, changes: Changes, cluster: MultiKueueCluster, timeout: str
) -> None:
    name, deadline = cluster.name, anyio.current_time() + options.seconds(timeout)
    if trouble := fleet.trouble_with(cluster):
        raise Failure(
            f"{name} cannot be reached ({trouble}): mend that, or give it up with --force"
        )
    if await fleet.manager_is_gone(hub):
        raise Failure("no manager runs: start it, or give the worker up with --force")
    await cordon.drain(hub, name, timeout, changes.dry_run)
    await changes.edit(
        MultiKueueCluster, cluster.key, lambda c: c.with_annotation(names.LEAVE, "true")
    )

    async def has_left() -> bool:
        return changes.dry_run or _has_left(await fleet.registered(hub, name))

    if not await until(has_left, max(deadline - anyio.current_time(), _CLEANING_SECONDS)):
        raise Failure(f"the manager has not cleared {name} yet: run this again, or with --force")


async def _remove_from_config(hub: Session, changes: Changes, key: Key, name: str) -> None:
    """Take a worker out of a MultiKueueConfig, which goes with its last one: it cannot be empty."""

    def without_it(config: MultiKueueConfig) -> MultiKueueConfig:
        others = tuple(each for each in config.spec.clusters if each != name)
        return config.but(spec=config.spec.but(clusters=others or config.spec.clusters))

    news = f"no longer lists {name}"
    while config := await changes.edit(MultiKueueConfig, key, without_it, news):
        if config.spec.clusters != (name,):
            return None
        if not account.is_from_join(config):
            return changes.say(f"hub: MultiKueueConfig {key} stays, and lists only {name}")
        with suppress(Conflict):
            await changes.delete(config, unchanged=True)
            return await _delete_check(hub, changes, key)


async def _delete_check(hub: Session, changes: Changes, key: Key) -> None:
    check = await hub.client.get(AdmissionCheck, key)
    if check and account.is_from_join(check):
        queues = await hub.all(ClusterQueue)
        if users := [q.name for q in queues if key.name in (rule.name for rule in q.check_rules)]:
            changes.say(f"hub: AdmissionCheck {key} stays, for ClusterQueue {', '.join(users)}")
        else:
            await changes.delete(check)
