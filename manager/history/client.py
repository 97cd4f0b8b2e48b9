"""Calls the history server. Its Secret says whether there is one, where, and with what key."""

import ssl

from dispatcher.api import names
from dispatcher.api.core import Secret
from dispatcher.api.meta import encode
from dispatcher.control.context import Context
from dispatcher.kube.credentials import mutual_tls
from dispatcher.kube.errors import Unavailable
from dispatcher.kube.replies import error_in
from dispatcher.kube.transport import Credentials, Request
from manager.clusters.credentials import Connector

_TIMEOUT_SECONDS = 25


class HistoryClient:
    def __init__(self, context: Context, connect: Connector) -> None:
        self._secrets = context.cluster.cache(Secret)
        self._connect = connect
        self._known: tuple[Secret, Credentials] | None = None

    @property
    def is_on(self) -> bool:
        secret = self._secrets.named(names.HISTORY)
        return secret is not None and names.HISTORY_URL in secret.annotations

    async def call(self, path: str, message: object) -> bytes:
        request = Request("POST", f"/{path}", body=encode(message), timeout=_TIMEOUT_SECONDS)
        async with self._connect(self._credentials()) as server:
            response = await server.send(request)
        if response.status != 200:
            raise error_in(response)
        return response.body

    def _credentials(self) -> Credentials:
        secret = self._secrets.named(names.HISTORY)
        if self._known and self._known[0] is secret:
            return self._known[1]
        data = secret.data if secret else {}
        try:
            tls = mutual_tls(ssl.PROTOCOL_TLS_CLIENT, data["tls.crt"], data["tls.key"])
        except (KeyError, ValueError, ssl.SSLError):
            raise Unavailable(f"{names.HISTORY} has not started yet") from None
        assert secret is not None
        url = secret.annotations.get(names.HISTORY_URL, "")
        self._known = secret, Credentials(url, tls)
        return self._known[1]
