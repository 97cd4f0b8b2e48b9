"""`hubq uninstall`: takes hubq out of a hub or a worker."""

from contextlib import suppress
from typing import Annotated

import anyio
import typer

from dispatcher.api import names
from dispatcher.api.core import (
    ApiService,
    ConfigMapName,
    CustomResourceDefinition,
    Lease,
    PersistentVolumeClaimName,
    SecretName,
    ServiceAccountName,
    WebhookConfiguration,
)
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key, Object
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, ResourceFlavor
from dispatcher.api.workload import Workload
from dispatcher.commands.common import output
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import DryRun
from dispatcher.commands.common.session import Binding, Session, until
from dispatcher.install.installer import signs_of_kueue
from dispatcher.install.plan import MANAGED_BY
from dispatcher.jobs.pod import PodJob
from dispatcher.kube import manifests
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Conflict
from dispatcher.kube.manifests import untyped

_RBAC = "rbac.authorization.k8s.io/v1"
_ADMISSION = WebhookConfiguration.resource.api_version

# What stands in the way of other requests goes first.
_INSTALLED: tuple[type[Object], ...] = (
    WebhookConfiguration,
    ApiService,
    untyped(_ADMISSION, "ValidatingAdmissionPolicyBinding", namespaced=False),
    untyped(_ADMISSION, "ValidatingAdmissionPolicy", namespaced=False),
    untyped("apps/v1", "Deployment"),
    untyped("policy/v1", "PodDisruptionBudget"),
    untyped("v1", "Service"),
    ConfigMapName,
    SecretName,
    Binding,
    untyped(_RBAC, "RoleBinding"),
    untyped(_RBAC, "ClusterRole", namespaced=False),
    untyped(_RBAC, "Role"),
    ServiceAccountName,
)
_HELD: tuple[type[Object], ...] = (Workload, ClusterQueue, ResourceFlavor, AdmissionCheck)
_TIMEOUT_SECONDS = 60
_REVOCATION_SECONDS = 10


async def uninstall(
    session: Session,
    delete_crds: Annotated[
        bool, typer.Option("--delete-crds", help="Also the CRDs, with all queues and Workloads.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Even though jobs run.")] = False,
    dry_run: DryRun = False,
) -> None:
    """It also finishes what `helm uninstall`, or an earlier run, has left."""
    changes = Changes(session.client, "cluster", dry_run)
    kueue_runs = [each async for each in signs_of_kueue(session.client)]
    if kueue_runs and delete_crds:
        raise Failure(
            f"Kueue runs here ({kueue_runs[0]}) and needs the CRDs: leave out --delete-crds"
        )
    if not (force or kueue_runs):
        await _require_idle(session)
    if not dry_run:
        await _revoke_rights(session, force or bool(kueue_runs))
    for kind in _INSTALLED:
        for found in await _ours(session, kind):
            await changes.delete(found)
    for lease in await session.all(Lease):
        own = (names.MANAGER, names.AGENT, names.BEAT, names.NODES_LEASE)
        if lease.name in own or lease.spec.holder_identity.startswith(
            (f"{names.MANAGER}_", f"{names.AGENT}_")
        ):
            await changes.delete(lease)
    await _warn_of_what_stays(session)
    if not kueue_runs:  # If Kueue runs, the finalizers are its own by now.
        await _release_all(session, changes)
    if delete_crds:
        await _delete_crds(session, changes)
    if not dry_run:
        kept = "" if delete_crds else " The CRDs and their objects stay, until --delete-crds."
        output.say(f"hubq is uninstalled. Jobs that waited stay suspended.{kept}")


async def _warn_of_what_stays(session: Session) -> None:
    if workers := ", ".join(each.name for each in await session.visible(MultiKueueCluster)):
        output.warn(
            f"the hub's accounts on {workers} stay, since `hubq leave` was not run for them"
        )
    for volume in await _ours(session, PersistentVolumeClaimName):
        output.warn(f"the history stays in PersistentVolumeClaim {volume.key}, until you delete it")


async def _ours(session: Session, kind: type[Object]) -> list[Object]:
    scopes = (Scope(labels=MANAGED_BY), Scope(having=(names.CHART_ROLE,)))
    found = {each.uid: each for scope in scopes for each in await session.all(kind, scope)}
    return list(found.values())


async def _require_idle(session: Session) -> None:
    if running := [each for each in await session.visible(Workload) if each.holds_quota]:
        first = running[0]
        raise Failure(
            f"{output.counted(len(running), 'job')} would be left running, such as "
            f"{first.namespace}/{(first.owner or first).name}: let them finish, delete them, "
            "or drain this worker from its hub"
        )


async def _revoke_rights(session: Session, force: bool) -> None:
    """Take away the program's rights, since one that runs elsewhere cannot be stopped from here."""
    client = session.client
    for program in (names.MANAGER, names.AGENT):
        binding = await client.get(Binding, Key("", program))
        if binding is None:
            continue
        try:
            await client.delete(binding)
            namespace = dig(binding.stored(), "subjects.0.namespace")
            await _until_revoked(session, f"{namespace}:{program}")
            if not force:
                await _require_idle(session)  # A job may have started meanwhile.
        except BaseException:  # This includes Ctrl-C.
            with anyio.CancelScope(shield=True), suppress(Conflict):
                await client.create(binding.with_metadata(uid="", resource_version=""))
            raise


async def _until_revoked(session: Session, account: str) -> None:
    access = {"group": names.KUEUE_GROUP, "resource": "workloads", "verb": "patch"}
    spec = {"user": f"system:serviceaccount:{account}", "resourceAttributes": access}

    async def is_revoked() -> bool:
        return not await manifests.is_allowed(session.client, spec)

    await until(is_revoked, _REVOCATION_SECONDS)


async def _release_all(session: Session, changes: Changes) -> None:
    async def held() -> list[Object]:
        found: list[Object] = [*await session.all(PodJob, Scope(labels=PodJob.watched))]
        found += [each for kind in _HELD for each in await session.visible(kind)]
        return [each for each in found if _released(each) != each]

    for each in await held():
        await changes.edit(type(each), each.key, _released, "lost its finalizer")
    if not changes.dry_run and (again := await held()):
        raise Failure(
            f"something puts the finalizer back on {again[0].resource.kind} {again[0].key}: "
            "stop the manager or the agent, and run this again"
        )


def _released(found: Object) -> Object:
    return found.without_finalizer(names.IN_USE).without_finalizer(names.MANAGED)


async def _delete_crds(session: Session, changes: Changes) -> None:
    """Delete the CRDs that hubq has installed, and never Kueue's."""
    for crd in await _ours(session, CustomResourceDefinition):
        await changes.delete(crd)

    async def are_gone() -> bool:
        return changes.dry_run or not await _ours(session, CustomResourceDefinition)

    if not await until(are_gone, _TIMEOUT_SECONDS):
        left = ", ".join(each.name for each in await _ours(session, CustomResourceDefinition))
        raise Failure(f"objects of {left} have someone else's finalizers: remove those")
