"""Serves the history to whoever has the key in its Secret, which is the manager alone."""

import logging
import ssl
from typing import NoReturn

import anyio
from aiohttp import web

from dispatcher.api import names
from dispatcher.api.actions import Update
from dispatcher.api.config import Configuration, address
from dispatcher.api.core import Secret
from dispatcher.kube.certificates import KeyPair, issue
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.credentials import mutual_tls
from dispatcher.runtime.servers import serving
from history_server.api import BATCH, PATHS, Api

log = logging.getLogger(__name__)

_READERS = 3
_EXPIRY_SECONDS = 3600
_RECHECK_SECONDS = 3600


class Server:
    def __init__(self, api: Api, hub: Cluster, config: Configuration) -> None:
        self._api = api
        self._hub = hub
        self._address = address(config.hubq.history.bind_address)
        # Reads have threads of their own, so that no report holds up the recording.
        self._writer, self._readers = anyio.CapacityLimiter(1), anyio.CapacityLimiter(_READERS)
        self._secrets = hub.watch(Secret, Scope(config.namespace, names.HISTORY))
        self._certificate = hub.controllers.add("certificate", self._keep_certificate)
        self._secrets.on_change(lambda _: self._certificate.enqueue(names.HISTORY))
        self._pair: KeyPair | None = None
        self._pair_changed = anyio.Event()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for part in (self._hub.run, self._serve, self._expire):
                tasks.start_soon(part)
            await self._hub.synced()
            self._certificate.enqueue(names.HISTORY)
            await self._hub.controllers.run()

    async def _keep_certificate(self, name: str) -> None:
        self._certificate.enqueue_after(name, _RECHECK_SECONDS)
        if (secret := self._secrets.named(name)) is None:
            return log.error("the Secret %s is missing: run `hubq install hub --history`", name)
        pair = KeyPair(secret.data.get("tls.crt", b""), secret.data.get("tls.key", b""))
        if not pair.serves([name], wall_clock()):
            new = issue(name, [name], wall_clock())
            data = {"tls.crt": new.certificate, "tls.key": new.key}
            return await self._hub.perform(Update(secret.but(data=data)))
        if pair != self._pair:
            self._pair = pair
            self._pair_changed.set()

    async def _serve(self) -> NoReturn:
        """Listen anew for each key, so that an earlier one is no longer trusted."""
        routes = [web.post(path, self._answer) for path in PATHS]
        await self._pair_changed.wait()
        while True:
            assert self._pair is not None
            self._pair_changed, tls = (
                anyio.Event(),
                mutual_tls(ssl.PROTOCOL_TLS_SERVER, *self._pair),
            )
            async with serving("hubq.history.bindAddress", self._address, routes, tls):
                log.info("ready")
                await self._pair_changed.wait()

    async def _answer(self, request: web.Request) -> web.Response:
        body, threads = (
            await request.read(),
            self._writer if request.path == BATCH else self._readers,
        )
        answer = await anyio.to_thread.run_sync(
            self._api.answer, request.path, body, limiter=threads
        )
        return web.json_response(body=answer.body, status=answer.status)

    async def _expire(self) -> NoReturn:
        while True:
            while await anyio.to_thread.run_sync(self._api.expire_some, limiter=self._writer):
                await anyio.sleep(0.1)
            await anyio.sleep(_EXPIRY_SECONDS)
