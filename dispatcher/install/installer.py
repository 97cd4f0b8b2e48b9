"""Applies a plan to a cluster."""

from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime, timedelta

import anyio

from dispatcher.api import names
from dispatcher.api.core import ConfigMap, Lease, WebhookConfiguration
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Key
from dispatcher.install import crds, history
from dispatcher.install.log_relay import PROXY_AUTHORITY, PROXY_SETTINGS
from dispatcher.install.plan import MANAGED_BY, Plan
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import KubeError
from dispatcher.kube.manifests import apply, describe, find, untyped

_KUEUE_DEPLOYMENT = "kueue-controller-manager"
_KUEUE_LEASE = "c1f6bfd2.kueue.x-k8s.io"
_KUEUE_WEBHOOKS = "kueue-mutating-webhook-configuration"
_CRD_TIMEOUT_SECONDS = 60


class CannotInstall(Exception):
    pass


async def install(client: Client, plan: Plan, report: Callable[[str], None]) -> None:
    """Apply a plan. If the cluster is refused, nothing in it has been changed."""
    async for sign in signs_of_kueue(client):
        raise CannotInstall(
            f"Kueue's controller runs in this cluster ({sign}), and two controllers would hand "
            "out the same quota: remove Kueue's controller and webhooks first"
        )
    proxy = await client.get(ConfigMap, PROXY_SETTINGS)
    plan = plan._replace(aggregates=proxy is not None and PROXY_AUTHORITY in proxy.data)
    manifests = plan.manifests()
    foreign = [each for each in manifests if await _is_kueues_crd(client, each)]
    for manifest in manifests:
        if manifest in foreign:
            report(f"{describe(manifest)} kept: it is Kueue's own")
        elif manifest["kind"] == history.VOLUME_KIND and await find(client, manifest):
            report(f"{describe(manifest)} kept, with its size and its data")
        else:
            await apply(client, manifest)
            report(f"{describe(manifest)} applied")
    for manifest in plan.outdated():
        if (left := await find(client, manifest)) and MANAGED_BY.items() <= left.labels.items():
            await client.delete(left)
            report(f"{describe(manifest)} deleted: these options have no use for it")
    if plan.program == names.MANAGER and all(each["kind"] != "APIService" for each in manifests):
        report("note: `hubq logs` will not work, for want of hubq.logRelay or API aggregation")
        report("note: nor will `hubq history`, `hubq usage` and the jobs in `hubq ui`")
    other = names.AGENT if plan.program == names.MANAGER else names.MANAGER
    if await client.get(WebhookConfiguration, Key("", other)):
        report(f"warning: {other} is installed here too, and only one of the two may run")
    await _until_served(client)


async def signs_of_kueue(client: Client) -> AsyncIterator[str]:
    for deployment in (await client.list(untyped("apps/v1", "Deployment"))).objects:
        labelled = deployment.labels.get("app.kubernetes.io/name") == "kueue" and (
            deployment.labels.get("control-plane") == "controller-manager"
        )
        named = deployment.name.endswith(_KUEUE_DEPLOYMENT)
        if (named or labelled) and dig(deployment.stored(), "spec.replicas"):
            yield f"Deployment {deployment.key}"
    for lease in (await client.list(Lease, Scope(name=_KUEUE_LEASE))).objects:
        holder, renewed = lease.spec.holder_identity, lease.spec.renew_time
        term = timedelta(seconds=lease.spec.lease_duration_seconds)
        current = renewed and datetime.fromisoformat(renewed) + term > datetime.now(UTC)
        if current and holder and not holder.startswith((names.MANAGER, names.AGENT)):
            yield f"it holds the Lease {lease.key}"
    if await client.get(WebhookConfiguration, Key("", _KUEUE_WEBHOOKS)):
        yield f"MutatingWebhookConfiguration {_KUEUE_WEBHOOKS}"


async def _is_kueues_crd(client: Client, manifest: Json) -> bool:
    """True for a CRD that Kueue has installed. Replacing it would prune stored fields."""
    is_crd = manifest["kind"] == "CustomResourceDefinition"
    existing = await find(client, manifest) if is_crd else None
    labels = existing.labels if existing else {}
    if existing is None or MANAGED_BY.items() <= labels.items() or names.CHART_ROLE in labels:
        return False
    wanted = dig(manifest, "spec.versions.0.name")
    versions = dig(existing.stored(), "spec.versions")
    if not any(version["name"] == wanted and version["served"] for version in versions):
        raise CannotInstall(f"the CRD {existing.name} does not serve {wanted}: upgrade it first")
    return True


async def _until_served(client: Client) -> None:
    """Wait until the CRDs are served, so that the next command in a script can create queues."""
    deadline = anyio.current_time() + _CRD_TIMEOUT_SECONDS
    for kind in crds.KINDS:
        while True:
            try:
                await client.list(kind, Scope(name="any"))
                break
            except KubeError:
                if anyio.current_time() > deadline:
                    raise
                await anyio.sleep(0.1)
