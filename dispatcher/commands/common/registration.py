"""Registers a worker with the hub, for `hubq join`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from dispatcher.api import names
from dispatcher.api.core import Namespace, Secret
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import KUBECONFIG_KEY, MultiKueueCluster, MultiKueueConfig
from dispatcher.api.workload import Workload
from dispatcher.commands.common import (
    first_queue,
    fleet,
    hub_account,
    managed_access,
    output,
)
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import Target
from dispatcher.commands.common.session import Session, opened, until, with_way_out
from dispatcher.install import account, queues
from dispatcher.install.installer import signs_of_kueue
from dispatcher.kube import tokens
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.kubeconfig import MAX_BYTES, BadKubeconfig, first_document, with_token
from dispatcher.placement.managed.settings import AllowedNamespaces, pool_name

_SETTINGS = (names.MANAGED_WORKER, names.NAMESPACES, names.QUOTA)


class JoinRequest(NamedTuple):
    name: str
    worker: Target
    server: str
    labels: dict[str, str]
    fleet: str
    queues: list[Key]
    seconds: float
    dry_run: bool
    # A file with the CA of `server`, where that is not the one in the admin's kubeconfig.
    authority: Path | None = None
    # The annotations that flags have set. An empty one is removed, and any other stays as it was.
    settings: Mapping[str, str] = {}


class _Stored(NamedTuple):
    """What the hub has from an earlier registration."""

    cluster: MultiKueueCluster | None = None
    route: Json | None = None
    token: str = ""


async def register(hub: Session, request: JoinRequest) -> None:
    name, namespace = request.name, await hub.manager_namespace()
    on_hub = Changes(hub.client, "hub", request.dry_run)
    stored = await _stored(hub, name, namespace)
    config, hub_id = request.fleet or await fleet.usual_config(hub, name), await _identity(hub)
    check, settings = await fleet.check_for(hub, config), _settings(request, stored)
    anchor, grant = (
        account.name_for(hub_id, name),
        await _grant(hub, hub_id, name, settings),
    )
    async with opened(request.worker) as worker:
        worker_id = await _validate(hub, worker, request, stored, hub_id)
        quotas = {
            key: await first_queue.capacity_of(worker, key, grant.managed) for key in request.queues
        }
        stock = await _runs_kueue(worker)
        on_worker = Changes(worker.client, name, request.dry_run)
        token = await hub_account.HubAccount(worker, on_worker, anchor).token(grant, stored.token)
        for queue, quota in () if grant.managed else quotas.items():
            await first_queue.open_on_worker(on_worker, queue, config, quota)
    kubeconfig = with_token(name, _route(worker, request, stored), token)
    if grant.managed:
        await managed_access.grant_reading(on_hub, namespace)
    made = {names.ACCOUNT: anchor, names.CLUSTER_ID: worker_id}
    await _store(on_hub, request._replace(settings=settings | made), stored, kubeconfig, namespace)
    await _add_to_config(on_hub, name, config, check)
    if grant.managed and not request.dry_run:  # Another worker may have left meanwhile.
        await managed_access.grant_reading(on_hub, namespace)
    if grant.managed is False:
        await managed_access.revoke_unless_needed(hub, on_hub, namespace, name)
    for queue, quota in quotas.items():
        if grant.managed:
            await first_queue.open_in_cohort(
                on_hub, queue, await fleet.offered_to_teams(hub, config), quota
            )
        else:
            await first_queue.open_on_hub(on_hub, queue, config, check, quota)
    if not request.dry_run:
        await _until_active(hub, request)
        output.say(
            f"{name} has joined {config}. Queues dispatch to it through AdmissionCheck {check}."
        )
        for note in _notes(request, grant, token, stock):
            output.say(note)


def _settings(request: JoinRequest, stored: _Stored) -> dict[str, str]:
    earlier = stored.cluster.annotations if stored.cluster else {}
    settings = {key: request.settings.get(key, earlier.get(key, "")) for key in _SETTINGS}
    if settings[names.MANAGED_WORKER] != "true" and request.settings.get(names.QUOTA):
        raise Failure("--quota is for a managed worker: add --managed")
    if settings[names.MANAGED_WORKER] == "false" and names.MANAGED_WORKER not in earlier:
        del settings[names.MANAGED_WORKER]  # The hub has made nothing there.
    return {key: text for key, text in settings.items() if text}


async def _grant(
    hub: Session, hub_id: str, name: str, settings: Mapping[str, str]
) -> hub_account.Grant:
    try:
        allowed = AllowedNamespaces.parse(settings.get(names.NAMESPACES, ""))
    except ValueError as error:
        raise Failure(f"its {names.NAMESPACES} is wrong ({error}): give --namespaces") from None
    is_managed = (
        settings[names.MANAGED_WORKER] == "true" if names.MANAGED_WORKER in settings else None
    )
    return hub_account.Grant(
        await fleet.kinds_on(hub), hub_id, pool_name(hub_id, name), allowed, is_managed
    )


async def _store(
    hub: Changes, request: JoinRequest, stored: _Stored, kubeconfig: str, namespace: str
) -> None:
    def settled(cluster: MultiKueueCluster) -> MultiKueueCluster:
        for key in set(_SETTINGS) - request.settings.keys():
            cluster = cluster.without_annotation(key)  # Someone may have set it with kubectl.
        return cluster

    name, key = request.name, Key("", request.name)
    secret, cluster = queues.worker(name, kubeconfig, namespace, f"hubq-worker-{name}")
    if request.dry_run:  # The admin's proxy may have a password.
        about = f"(a kubeconfig with the token of {request.settings[names.ACCOUNT]})"
        secret["data"] = {KUBECONFIG_KEY: about}
    labels = (stored.cluster.labels if stored.cluster else {}) | request.labels
    cluster["metadata"] |= {"labels": labels, "annotations": dict(request.settings)}
    await hub.apply(account.marked(secret))
    await hub.apply(cluster)
    await hub.edit(MultiKueueCluster, key, settled)
    await hub.edit(MultiKueueCluster, key, _not_leaving, "no longer leaves")


def _notes(
    request: JoinRequest, grant: hub_account.Grant, token: str, stock: bool
) -> Iterator[str]:
    name = request.name
    if stock:
        yield f"{name} runs Kueue, so it takes every job but those that need a Fence."
    if grant.managed:
        yield f"{name} is managed: add teams with `hubq team add`, on the hub alone."
    elif grant.managed is False and names.MANAGED_WORKER in request.settings:
        yield f"{name} is not managed. What hubq has made there stays as it is, until `hubq leave`."
    validity = tokens.validity_of(token)
    if validity and validity.lifetime < tokens.LIFETIME:
        yield (
            f"{name} grants tokens for only {output.length(validity.lifetime)}: after an outage of "
            f"more than {output.length(validity.expires - validity.renew_at)}, join it again."
        )


async def _runs_kueue(worker: Session) -> bool:
    with suppress(Forbidden):
        return bool([sign async for sign in signs_of_kueue(worker.client)])
    return False


async def _stored(hub: Session, name: str, namespace: str) -> _Stored:
    cluster = await hub.client.get(MultiKueueCluster, Key("", name))
    source = cluster.secret_name if cluster else ""
    secret = await hub.client.get(Secret, Key(namespace, source)) if source else None
    with suppress(BadKubeconfig):
        file = first_document(secret.data.get(KUBECONFIG_KEY, b"") if secret else b"")
        route, token = dig(file, "clusters.0.cluster"), dig(file, "users.0.user.token", "")
        return _Stored(cluster, route if isinstance(route, dict) else None, str(token))
    return _Stored(cluster)


def _route(worker: Session, request: JoinRequest, stored: _Stored) -> Json:
    """Return how the hub reaches the worker. An earlier address is kept while it works."""
    cluster = stored.cluster
    works = cluster and names.CLUSTER_ID in cluster.annotations and not fleet.trouble_with(cluster)
    kept = stored.route if works and not request.server else None
    route = kept or hub_account.route(worker.credentials, request.server)
    # The admin's kubeconfig has the latest CA for its own address, and none for another.
    is_the_admins = route.get("server") == worker.credentials.server
    if request.authority:
        return hub_account.trusting(route, _read(request.authority))
    if kept and not is_the_admins:
        return route
    return hub_account.trusting(route, worker.credentials.authority)


def _read(authority: Path) -> bytes:
    try:
        with authority.open("rb") as file:
            return file.read(MAX_BYTES)
    except OSError as error:
        raise Failure(f"cannot read {authority}: {error.strerror}") from None


async def _identity(side: Session) -> str:
    """Return the UID of `kube-system`, since Kubernetes has no other id for a cluster."""
    system = await side.client.get(Namespace, Key("", "kube-system"))
    return system.uid if system else ""


async def _validate(
    hub: Session, worker: Session, request: JoinRequest, stored: _Stored, hub_id: str
) -> str:
    """Refuse a join that cannot work before anything is changed. Return the worker's id."""
    from dispatcher.kube.credentials import read_untrusted  # See `session.opened`.

    name, admin = request.name, worker.credentials
    try:
        worker_id = await _identity(worker)
        await worker.all(Workload, Scope("default", "any"))
    except NotFound:
        raise Failure(
            f"{admin.server} runs neither hubq nor Kueue: run `hubq install worker` there"
        ) from None
    except KubeError as error:
        raise Failure(f"worker {name}: {with_way_out(error)}") from None
    if worker_id == hub_id:
        raise Failure(f"{admin.server} is the hub itself: see {request.worker.flags}")
    if not (admin.tls.check_hostname or request.authority):
        raise Failure(
            "the worker's kubeconfig skips TLS checks, which the manager never does: "
            "give it the cluster's CA, or pass --certificate-authority"
        )
    try:
        read_untrusted(with_token(name, _route(worker, request, stored), "token").encode())
    except BadKubeconfig as error:
        raise Failure(
            f"the manager could not use that address ({error}): "
            "see --server and --certificate-authority"
        ) from None
    if stored.cluster and await _is_another(hub, stored, worker_id, request.server or admin.server):
        raise Failure(
            f"{name} is another cluster's name: choose a new one, or run `hubq leave {name}` first"
        )
    return worker_id


async def _is_another(hub: Session, stored: _Stored, worker_id: str, server: str) -> bool:
    """True if the name belongs to another cluster, whose jobs the manager would run again."""
    assert stored.cluster is not None
    if known := stored.cluster.annotations.get(names.CLUSTER_ID):
        return known != worker_id
    moved = str(dig(stored.route, "server", "")).rstrip("/") != server.rstrip("/")
    return moved and stored.cluster.name in map(fleet.runs_on, await hub.all(Workload))


def _not_leaving(cluster: MultiKueueCluster) -> MultiKueueCluster:
    """Undo a `hubq leave` that was cut short. An operator's own cordon stays."""
    if names.LEAVE not in cluster.annotations:
        return cluster
    return cluster.without_annotation(names.LEAVE).without_annotation(names.CORDON)


async def _add_to_config(hub: Changes, name: str, config: str, check: str) -> None:
    def with_it(found: MultiKueueConfig) -> MultiKueueConfig:
        clusters = tuple(dict.fromkeys((*found.spec.clusters, name)))
        return found.but(spec=found.spec.but(clusters=clusters))

    new_config, new_check = map(account.marked, queues.fleet(config, [name]))
    if not await hub.ensure(new_config):
        await hub.edit(MultiKueueConfig, Key("", config), with_it, f"now lists {name}")
    if check == config:
        await hub.ensure(new_check)


async def _until_active(hub: Session, request: JoinRequest) -> None:
    """Wait until the manager has tried the new kubeconfig, and the worker is Active."""
    name, deadline = request.name, anyio.current_time() + request.seconds
    examination = await fleet.examine(hub, name, request.seconds)
    if examination is None:
        raise Failure(f"{name} is registered, but no manager answers: {fleet.SEE_MANAGER}")
    if not examination.reached:
        (finding,) = examination.findings
        raise Failure(f"{name} is registered, but {finding.problem}: {finding.fix}")

    async def is_active() -> bool:
        return not fleet.trouble_with(await fleet.registered(hub, name))

    if not await until(is_active, deadline - anyio.current_time()):
        trouble = fleet.trouble_with(await fleet.registered(hub, name))
        raise Failure(f"{name} is registered, but not Active ({trouble}): run `hubq doctor`")
    if not examination.renews:
        output.warn(f"this manager does not renew tokens: upgrade it, or {name} will be cut off")
    for finding in examination.findings:
        output.warn(f"{name}: {finding.problem}. Fix: {finding.fix}")
