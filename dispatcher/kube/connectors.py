"""Opens connections to an API server, directly or through a proxy, by kubectl's rules."""

import asyncio
import socket
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.client_proto import ResponseHandler
from python_socks import ProxyError
from python_socks.async_.asyncio import Proxy
from yarl import URL

PROXY_SCHEMES = ("http", "https", "socks5")
# This is longer than the pause between a large fleet's pings, and shorter than a server's patience.
_IDLE_SECONDS = 45


def proxy_from_environment(server: str) -> str | None:
    """Return the proxy in `HTTPS_PROXY`, unless the server is on loopback or in `NO_PROXY`."""
    settings, url = getproxies(), URL(server)
    proxy, host = settings.get("https"), url.host or ""
    if not proxy or host == "localhost" or proxy_bypass(f"{host}:{url.port}"):
        return None
    # Python knows no address ranges there, and clusters list their service range as one.
    for entry in ("127.0.0.0/8", "::1", *settings.get("no", "").split(",")):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def through(proxy: str | None, tls: ssl.SSLContext) -> tuple[aiohttp.BaseConnector, str | None]:
    """Return a connector for a proxy, and the HTTP proxy that each request must also name."""
    if proxy and proxy.lower().startswith("socks5:"):
        return _SocksConnector(proxy, tls), None
    # Connections have no limit: each watch holds one, and the controllers bound the rest.
    return aiohttp.TCPConnector(
        ssl=tls, limit=0, socket_factory=_new_socket, keepalive_timeout=_IDLE_SECONDS
    ), proxy


class _SocksConnector(aiohttp.BaseConnector):
    def __init__(self, proxy: str, tls: ssl.SSLContext) -> None:
        super().__init__(limit=0, keepalive_timeout=_IDLE_SECONDS)
        self._proxy = proxy
        self._tls = tls

    async def _create_connection(
        self, req: aiohttp.ClientRequest, *_: Any, **__: Any
    ) -> ResponseHandler:
        host, loop = req.url.raw_host or "", asyncio.get_running_loop()
        try:
            tunnel = await Proxy.from_url(self._proxy, rdns=True).connect(host, req.url.port or 443)
        except (ProxyError, EOFError) as error:
            raise ConnectionError from error
        try:
            connection = await loop.create_connection(
                lambda: ResponseHandler(loop),
                sock=_with_keepalive(tunnel),
                ssl=self._tls,
                server_hostname=req.server_hostname or host,
            )
        except ssl.SSLCertVerificationError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from error
        return connection[1]


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, *_ = address
    return _with_keepalive(socket.socket(family, kind, protocol))


def _with_keepalive(connection: socket.socket) -> socket.socket:
    """Turn on TCP keepalive, so that a watch notices a peer that has died silently."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, option):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return connection
