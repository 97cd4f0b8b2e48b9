"""Decides what becomes of one dependency of a job, such as a Secret, on a managed worker.

A dependency is owned by the copies of the jobs that use it. So the worker's garbage collector
removes it with the last of them, even if the manager has died or its create lands late.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dispatcher.api import conditions, names
from dispatcher.api.core import TOKEN_OF, ConfigMapName, PersistentVolumeClaimName
from dispatcher.api.documents import Json
from dispatcher.api.meta import Instant, Metadata, Model, Object, OwnerReference, plain
from dispatcher.api.workload import WORKERS_OWN, Workload
from dispatcher.jobs.base import Job
from dispatcher.jobs.prerequisites import DEFAULT_ACCOUNT, Need
from dispatcher.placement.cycle.copies import portable
from dispatcher.placement.managed.settings import marked

# Each cluster puts its own certificate authority into every namespace under this name.
CLUSTER_CA = "kube-root-ca.crt"

_MAX_NAMED = 50
_CONTENT = (
    "data",
    "binaryData",
    "type",
    "imagePullSecrets",
    "automountServiceAccountToken",
    "spec",
)


class Keep(Model, frozen=True):
    """Leave the worker as it is."""


class Remove(Model, frozen=True):
    object: Object


class Copy(Model, frozen=True):
    """Read the hub's object, and write it to the worker with these owners."""

    owners: tuple[OwnerReference, ...]


class Users(NamedTuple):
    # The copies that are known to need it, and the UIDs of all that may still do so.
    known: Sequence[OwnerReference]
    possible: Collection[str]


def is_the_jobs(need: Need) -> bool:
    return (need.kind, need.key.name) != (ConfigMapName, CLUSTER_CA)


def why_not_copied(need: Need, original: Object | None) -> str:
    """Return the end of a sentence that says why the hub sends no such object, if it does not."""
    if need.kind is PersistentVolumeClaimName:
        return "a claim is never copied"
    if original is None:
        return "the hub has none either"
    if TOKEN_OF in original.annotations:
        return "a service account's token is never copied"
    is_kept = original.annotations.get(names.KEEP_ON_HUB, "false").lower() != "false"
    return f"{names.KEEP_ON_HUB} keeps the hub's from being copied" if is_kept else ""


def lacking(need: Need, why_not_copied: str) -> str:
    return f"its pods need {need}, which is not there, and {why_not_copied}"


def next_step(original: Object | None, ours: Object | None, users: Users) -> Keep | Remove | Copy:
    """`original` is the hub's object if that may be copied, and `ours` the worker's copy of it."""
    had = ours.metadata.owner_references if ours else ()
    staying = [each for each in had if each.uid in users.possible]
    source = ours.annotations.get(names.COPIED_FROM, "") if ours else ""
    if ours and not (original and staying and source.startswith(f"{original.uid}/")):
        # It is not reused: the garbage collector may be deleting it, or a Secret's type differ.
        return Remove(ours)
    owners = {each.uid: each for each in (*staying, *users.known)}
    if original is None or not owners:
        return Keep()
    is_current = source == _version(original.metadata)
    # The garbage collector drops the owners that are gone, so that takes no write.
    gained = owners.keys() - {each.uid for each in had}
    return Keep() if is_current and not gained else Copy(tuple(owners.values()))


def copy_of(
    need: Need, content: Json, ours: Object | None, owners: tuple[OwnerReference, ...], pool: str
) -> Json:
    """Build the worker's object from the hub's. It is never immutable, so that edits can follow."""
    original = need.kind.of({"metadata": content["metadata"]}).metadata
    annotations = portable(original.annotations) | {names.COPIED_FROM: _version(original)}
    metadata = Metadata(
        original.name,
        original.namespace,
        uid=ours.uid if ours else "",
        resource_version=ours.metadata.resource_version if ours else "",
        labels=portable(original.labels),
        annotations=annotations,
        owner_references=owners,
    )
    head = {"apiVersion": need.kind.resource.api_version, "kind": need.kind.resource.kind}
    body = {field: content[field] for field in _CONTENT if field in content}
    return head | body | {"metadata": plain(marked(need.kind(metadata=metadata), pool).metadata)}


def owner_for(copy: Workload) -> OwnerReference:
    return copy.as_owner().but(controller=False, block_owner_deletion=False)


def with_pull_secrets(job: Job, of_default_account: Sequence[str]) -> Job:
    """Name in the pods the pull Secrets of the hub's default account. A worker has its own one."""

    def named(pod_set: str, spec: Json) -> object:
        account = spec.get("serviceAccountName") or spec.get("serviceAccount") or DEFAULT_ACCOUNT
        own = spec.get("imagePullSecrets")
        inherited = [{"name": name} for name in of_default_account]
        return inherited if account == DEFAULT_ACCOUNT and not own else own

    return job.with_pod_field("imagePullSecrets", named) if of_default_account else job


def with_workers_own(workload: Workload, used: Collection[Need], now: Instant) -> Workload:
    """Record which of a job's dependencies are its worker's own, for `hubq explain`."""
    if not used:
        return workload.without_condition(WORKERS_OWN)
    listed = sorted(map(str, used))[:_MAX_NAMED]
    recorded = conditions.recording(workload.status.conditions, WORKERS_OWN, listed, now)
    return workload.with_status(conditions=recorded)


def _version(original: Metadata) -> str:
    return f"{original.uid}/{original.resource_version}"
