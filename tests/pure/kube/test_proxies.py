"""Reaching an API server through a proxy, as kubectl does."""

import asyncio
import os
import ssl
from contextlib import asynccontextmanager, closing

import pytest
from aiohttp import test_utils, web

from dispatcher.kube.certificates import issue
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.connectors import proxy_from_environment
from dispatcher.kube.credentials import load_identity
from dispatcher.kube.errors import Unavailable
from dispatcher.kube.http import connect
from dispatcher.kube.transport import Credentials, Request
from dispatcher.sandbox.processes import LOOPBACK, free_port

# Only the tests' proxies know where this is.
HOST = "api.east.invalid"
PAIR = issue("east", [HOST], wall_clock())


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        (HOST, "", True),
        (HOST, "other.invalid, .east.invalid", False),
        (HOST, "*", False),
        ("10.96.0.1", "10.96.0.0/12", False),
        ("10.0.0.1", "10.96.0.0/12", True),
        ("127.0.0.1", "", False),
        ("localhost", "", False),
    ],
)
def test_the_environment_chooses_the_proxy(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    chosen = proxy_from_environment(f"https://{server}:6443")
    assert chosen == ("http://proxy.invalid:3128" if proxied else None)


async def http_handshake(reader, writer):
    asked = (await reader.readuntil(b"\r\n\r\n")).split()[1]
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return asked.decode()


async def socks_handshake(reader, writer):
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\5\0")
    host = await reader.readexactly((await reader.readexactly(5))[4])
    port = int.from_bytes(await reader.readexactly(2))
    writer.write(b"\5\0\0\1" + bytes(6))
    return f"{host.decode()}:{port}"


@asynccontextmanager
async def proxy_to_a_server(handshake, asked):
    """Yields the proxy's port. Whatever it is asked for, it connects to the one server."""

    async def carry(reader, writer):
        with closing(writer):
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)

    async def tunnel(reader, writer):
        asked.append(await handshake(reader, writer))
        far_reader, far_writer = await asyncio.open_connection(LOOPBACK, server.port)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    async def answer(_):
        return web.Response(text="ok")

    tls, server = (
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
        test_utils.RawTestServer(answer),
    )
    load_identity(tls, *PAIR)
    await server.start_server(ssl=tls)
    async with server, await asyncio.start_server(tunnel, LOOPBACK, 0) as proxy:
        yield proxy.sockets[0].getsockname()[1]


async def ask(proxy=None, host=HOST):
    tls = ssl.create_default_context(cadata=PAIR.certificate.decode())
    async with connect(Credentials(f"https://{host}:6443", tls, proxy=proxy)) as transport:
        return (await transport.send(Request("GET", "/readyz"))).body


@pytest.mark.parametrize("named_in", ["the kubeconfig", "the environment"])
@pytest.mark.parametrize(
    ("scheme", "handshake"), [("http", http_handshake), ("socks5", socks_handshake)]
)
async def test_a_request_goes_through_it_and_the_server_is_still_verified(
    monkeypatch, scheme, handshake, named_in
):
    async with proxy_to_a_server(handshake, asked := []) as port:
        proxy = f"{scheme}://{LOOPBACK}:{port}"
        if named_in == "the environment":
            monkeypatch.setenv("HTTPS_PROXY", proxy)
            proxy = None
        assert await ask(proxy) == b"ok"
        assert asked == [f"{HOST}:6443"]
        with pytest.raises(Unavailable, match=r"(?i)certificate"):
            await ask(proxy, "api.west.invalid")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_that_is_down_is_reported_without_its_password(scheme):
    with pytest.raises(Unavailable, match="cannot reach") as failure:
        await ask(f"{scheme}://me:hunter2@{LOOPBACK}:{free_port()}")
    assert "hunter2" not in str(failure.value)
