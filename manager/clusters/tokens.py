"""Renews the token that `hubq join` has stored for each worker."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.actions import Update
from dispatcher.api.core import Secret
from dispatcher.api.documents import dig
from dispatcher.api.meta import Instant
from dispatcher.api.multikueue import KUBECONFIG_KEY, MultiKueueCluster
from dispatcher.control.context import Context
from dispatcher.install import account
from dispatcher.kube import tokens
from dispatcher.kube.kubeconfig import BadKubeconfig, first_document
from dispatcher.kube.tokens import Validity
from dispatcher.telemetry.metrics import Reading
from manager.clusters.credentials import Connector, ShortConnections, secret_names

# A hub whose clock is far ahead of the worker's would otherwise renew without a pause.
_MIN_PAUSE = timedelta(minutes=1)


class StoredToken(NamedTuple):
    secret: Secret
    token: str
    validity: Validity


def token_of(cluster: MultiKueueCluster, context: Context) -> StoredToken | None:
    """Return None for any token but one that `hubq join` has made to be renewed."""
    secret = context.cluster.cache(Secret).named(cluster.secret_name)
    if secret and account.is_from_join(secret):
        with suppress(BadKubeconfig):
            file = first_document(secret.data.get(KUBECONFIG_KEY, b""))
            validity = tokens.validity_of(token := str(dig(file, "users.0.user.token", "")))
            if validity and validity.account.name == cluster.annotations.get(names.ACCOUNT):
                return StoredToken(secret, token, validity)
    return None


class TokenController:
    def __init__(self, context: Context, connect: Connector) -> None:
        self._context = context
        self._connections = ShortConnections(context, connect)
        self._queue = context.controllers.add("token", self._reconcile, 4, namespace_of=str)
        self._validities: dict[str, Validity] = {}
        self._renewed: dict[str, Instant] = {}
        self._clusters = context.cluster.cache(MultiKueueCluster)
        self._by_secret = self._clusters.index(secret_names)
        self._clusters.listen(self._on_cluster)
        context.cluster.cache(Secret).on_change(self._on_secret)
        measures: dict[str, Callable[[Validity], timedelta]] = {
            "remaining": lambda validity: validity.expires - context.clock(),
            "lifetime": lambda validity: validity.lifetime,
        }
        for name, measure in measures.items():
            context.metrics.serve(f"hubq_worker_token_{name}_seconds", partial(self._read, measure))

    def _read(self, measure: Callable[[Validity], timedelta]) -> Iterator[Reading]:
        for name, validity in self._validities.items():
            yield (name,), measure(validity).total_seconds()

    def _on_secret(self, secret: Secret) -> None:
        for cluster in self._by_secret[secret.name]:
            self._queue.enqueue(cluster.name)

    def _on_cluster(self, old: MultiKueueCluster | None, new: MultiKueueCluster | None) -> None:
        is_status = old and new and (old.spec, old.annotations) == (new.spec, new.annotations)
        if (changed := new or old) and not is_status:
            self._queue.enqueue(changed.name)

    async def _reconcile(self, name: str) -> None:
        cluster, now = self._clusters.named(name), self._context.clock()
        stored = token_of(cluster, self._context) if cluster else None
        if cluster is None or stored is None:
            self._validities.pop(name, None)
            self._renewed.pop(name, None)
            return None
        secret, token, validity = stored
        self._validities[name] = validity
        due = max(
            validity.renew_at, self._renewed.get(name, validity.issued - _MIN_PAUSE) + _MIN_PAUSE
        )
        if now < due:
            return self._queue.enqueue_after(name, (due - now).total_seconds())
        async with self._connections.to(cluster) as worker:
            fresh = await tokens.request(worker, validity.account)
        kubeconfig = secret.data[KUBECONFIG_KEY].replace(token.encode(), fresh.encode())
        renewed = secret.but(data=secret.data | {KUBECONFIG_KEY: kubeconfig})
        await self._context.cluster.perform(Update(renewed))
        self._renewed[name] = now
