"""Gives the manager the right to read what jobs refer to, for as long as a worker is managed."""

from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.session import Session
from dispatcher.install import rbac
from dispatcher.install.plan import MANAGED_BY
from dispatcher.kube import manifests
from dispatcher.placement.managed.settings import is_managed


async def grant_reading(hub: Changes, namespace: str) -> None:
    # With this label, `hubq uninstall` removes them.
    parts = (manifests.labelled(each, MANAGED_BY) for each in rbac.for_dependencies(namespace))
    if any([await hub.ensure(each) for each in parts]):
        hub.say(
            f"The manager {'could' if hub.dry_run else 'can now'} read the Secrets, ConfigMaps and "
            "ServiceAccounts of every namespace on the hub, to copy those that jobs refer to."
        )


async def revoke_unless_needed(hub: Session, changes: Changes, namespace: str, ended: str) -> None:
    """Take the right back, if no worker but the one whose management has `ended` is managed."""
    if any(is_managed(each) and each.name != ended for each in await hub.all(MultiKueueCluster)):
        return
    for manifest in reversed(rbac.for_dependencies(namespace)):
        if found := await manifests.find(hub.client, manifest):
            await changes.delete(found)
