"""Keeps the webhook's certificate, and makes the API server trust it before it is served.

It is the one in `webhook.certDir`, or else one that is issued here and kept in a Secret.
"""

import logging
import ssl
from pathlib import Path
from typing import Any

import anyio
from yarl import URL

from dispatcher.api import names
from dispatcher.api.actions import Update
from dispatcher.api.core import ApiService, Secret, ServiceReference, Webhook, WebhookConfiguration
from dispatcher.control.context import Context
from dispatcher.kube.certificates import KeyPair, issue
from dispatcher.kube.client import Scope
from dispatcher.kube.controller import WorkQueue
from dispatcher.kube.credentials import load_identity
from dispatcher.kube.errors import Refused
from dispatcher.kube.store import Store

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 3600
_REREAD_SECONDS = 5


class _VisibilityService(ApiService, frozen=True):
    """Rights to single names need a watch for each, and a cluster has one watch for each class."""


_API_SERVICES = {ApiService: names.LOGS_SERVICE, _VisibilityService: names.VISIBILITY_SERVICE}


class CertificateController:
    def __init__(self, context: Context, program: names.Program) -> None:
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.serving = anyio.Event()
        self.pair = KeyPair(b"", b"")
        self.hosts: list[str] = []
        # What the API server trusts.
        self.bundle = b""
        self._context = context
        self._program = program
        self._secret = names.certificate_secret(program)
        # The manager also reads its workers' kubeconfigs from this cache.
        secrets = Scope(context.config.namespace, "" if program == names.MANAGER else self._secret)
        self._secrets = context.cluster.watch(Secret, secrets)
        self._configurations = context.cluster.watch(WebhookConfiguration, Scope(name=program))
        self._api_services = [
            context.cluster.watch(kind, Scope(name=name), tolerating=Refused)
            for kind, name in _API_SERVICES.items()
            if program == names.MANAGER and context.config.hubq.log_relay
        ]
        self._queue = WorkQueue[str]("certificate")

    async def run(self) -> None:
        stores: list[Store[Any]] = [self._secrets, self._configurations, *self._api_services]
        for store in stores:
            await self._context.cluster.watchers[store.kind].synced.wait()
            store.on_change(lambda _: self._queue.enqueue(self._secret))
        self._queue.enqueue(self._secret)
        await self._queue.run(self._reconcile)

    @property
    def _relays(self) -> list[ApiService]:
        """Kueue's own visibility service skips verification, and then can have no `caBundle`."""
        found = (each for store in self._api_services for each in store)
        return [each for each in found if not each.spec.insecure_skip_tls_verify]

    async def _reconcile(self, key: str) -> None:
        directory = self._context.config.webhook.cert_dir
        self._queue.enqueue_after(key, _REREAD_SECONDS if directory else _RECHECK_SECONDS)
        secret = self._secrets.named(self._secret)
        configuration = self._configurations.named(self._program)
        if secret is None or configuration is None:
            missing = f"Secret {self._secret}" if configuration else "webhook configuration"
            log.error("the %s is missing: run `hubq install`", missing)
            return None
        relay_hosts = (_host_of(each.spec.service) for each in self._relays if each.spec.service)
        hosts = sorted({*map(_host, configuration.webhooks), *relay_hosts})
        if directory and (given := await _read(Path(directory))):
            pair, authority = given
            bundle = _trusting(authority, configuration)
            return await self._serve(pair, hosts, bundle, configuration)
        pair = KeyPair(secret.data.get("tls.crt", b""), secret.data.get("tls.key", b""))
        now, perform = self._context.clock(), self._context.cluster.perform
        if not pair.serves(hosts, now):
            new = issue(self._program, hosts, now)
            # Other replicas serve the old one for a moment longer.
            data = {"tls.crt": new.certificate, "tls.key": new.key}
            data["previous.crt"] = pair.certificate
            return await perform(Update(secret.but(data=data)))
        bundle = pair.certificate + secret.data.get("previous.crt", b"")
        await self._serve(pair, hosts, bundle, configuration)

    async def _serve(
        self, pair: KeyPair, hosts: list[str], bundle: bytes, configuration: WebhookConfiguration
    ) -> None:
        perform = self._context.cluster.perform
        trusting = tuple(
            webhook.but(client_config=webhook.client_config.but(ca_bundle=bundle))
            for webhook in configuration.webhooks
        )
        if trusting != configuration.webhooks:
            await perform(Update(configuration.but(webhooks=trusting)))
        if pair != self.pair:
            load_identity(self.tls, *pair)
            self.pair, self.hosts, self.bundle = pair, hosts, bundle
            self.serving.set()
        for relay in self._relays:
            if relay.spec.ca_bundle != bundle:
                await perform(Update(relay.but(spec=relay.spec.but(ca_bundle=bundle))))


async def _read(directory: Path) -> tuple[KeyPair, bytes] | None:
    """Return the pair in a directory and what to trust for it, or None if it has none."""
    certificate, key, authority = (
        anyio.Path(directory, name) for name in ("tls.crt", "tls.key", "ca.crt")
    )
    if not await certificate.exists():
        return None
    pair = KeyPair(await certificate.read_bytes(), await key.read_bytes())
    return pair, await authority.read_bytes() if await authority.exists() else pair.certificate


def _trusting(authority: bytes, configuration: WebhookConfiguration) -> bytes:
    """Return a bundle that still has the last authority, which other replicas may serve."""
    trusted = b"".join(each.client_config.ca_bundle for each in configuration.webhooks[:1])
    if authority in trusted:
        return trusted
    last, end, _ = trusted.partition(b"-----END CERTIFICATE-----\n")
    return authority + b"\n" + last + end


def _host(webhook: Webhook) -> str:
    service = webhook.client_config.service
    return _host_of(service) if service else URL(webhook.client_config.url).raw_host or ""


def _host_of(service: ServiceReference) -> str:
    return f"{service.name}.{service.namespace}.svc"
