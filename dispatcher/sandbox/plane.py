"""One control plane of the sandbox, and the hubq program that serves it."""

import base64
import os
import secrets
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp
import anyio
import yaml

from dispatcher.api import config, names
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key
from dispatcher.install import rbac
from dispatcher.install.history import History
from dispatcher.install.installer import install
from dispatcher.install.plan import Plan
from dispatcher.kube import manifests
from dispatcher.kube.certificates import issue
from dispatcher.kube.client import Client
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.credentials import read_untrusted
from dispatcher.kube.errors import KubeError
from dispatcher.kube.http import connect
from dispatcher.kube.kubeconfig import with_token
from dispatcher.kube.transport import Request
from dispatcher.sandbox import servers
from dispatcher.sandbox.processes import LOOPBACK, Child, Children, free_port

_MODULES = {
    names.MANAGER: "manager.main",
    names.AGENT: "worker_agent.main",
    names.HISTORY: "history_server.main",
}
# These would send the sandbox's traces and jobs to the user's real systems.
_NOT_INHERITED = ("OTEL_", names.DATABASE_VARIABLE)
# Go then collects garbage less often. Near the limit it does little else, so that is high.
_THRIFTY = {"GOGC": "400", "GOMEMLIMIT": "2GiB"}
_TOKEN_SECONDS = 365 * 24 * 3600


async def answers(url: str) -> bool:
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(2)) as response:
            return response.ok
    except (aiohttp.ClientError, TimeoutError):
        return False


async def _listens(port: int) -> bool:
    with suppress(OSError):
        async with await anyio.connect_tcp(LOOPBACK, port):
            return True
    return False


class Plane:
    client: Client
    api_server: Child
    # The manager or the agent.
    process: Child
    history_server: Child

    def __init__(self, name: str, program: names.Program, root: Path, children: Children) -> None:
        self.name = name
        self.program = program
        self.port = free_port()
        self.kubeconfig = root / f"{name}.kubeconfig"
        self.home = root / "data" / name
        self.webhook_port, self.health_port, self.metrics_port = (free_port() for _ in range(3))
        self.history_port = free_port()
        self.history: History | None = None
        self.config = config.Configuration()
        self.children = children
        self._installed: list[Json] = []
        self.pair = issue(name, [LOOPBACK], wall_clock())
        self.home.mkdir(parents=True)
        token = secrets.token_hex(16)
        proxy = issue(servers.FRONT_PROXY, [servers.FRONT_PROXY], wall_clock())
        for stem, pair in (("tls", self.pair), ("proxy", proxy)):
            (self.home / f"{stem}.crt").write_bytes(pair.certificate)
            (self.home / f"{stem}.key").write_bytes(pair.key)
        self.api_server_flags = servers.aggregation(self.home)
        (self.home / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(self.kubeconfig_with(token))

    def kubeconfig_with(self, token: str, port: int | None = None) -> str:
        cluster = {
            "server": f"https://{LOOPBACK}:{port or self.port}",
            "certificate-authority-data": base64.b64encode(self.pair.certificate).decode(),
        }
        return with_token(self.name, cluster, token)

    async def start_api_server(self, etcd_port: int, connections: AsyncExitStack) -> None:
        admin = read_untrusted(self.kubeconfig.read_bytes())
        self._transport = await connections.enter_async_context(connect(admin))
        self.client = Client(self._transport)
        await self.run_api_server(etcd_port)

    async def run_api_server(self, etcd_port: int) -> None:
        command = servers.api_server(self.home, self.name, self.port, etcd_port)
        command += self.api_server_flags
        self.api_server = self.children.start(
            f"{self.name}-apiserver", command, _THRIFTY | dict(os.environ)
        )
        transport = self._transport

        async def is_ready() -> bool:
            try:
                return (await transport.send(Request("GET", "/readyz", timeout=5))).status == 200
            except KubeError:
                return False

        await self.api_server.until(is_ready)

    def start_controller_manager(self) -> None:
        """Call this once the CRDs exist, or the garbage collector takes 30 s to notice them."""
        self.children.start(f"{self.name}-controllers", servers.controller_manager(self.kubeconfig))

    async def apply(self, *objects: Json) -> None:
        for manifest in objects:
            await manifests.apply(self.client, manifest)

    async def token_of(self, account: str) -> str:
        resource = manifests.untyped("v1", "ServiceAccount").resource
        request = {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
        reply = await self.client.post(
            resource, Key(self.config.namespace, account), "token", request
        )
        return str(reply["status"]["token"])

    async def token_for_hub(self) -> str:
        """Return the token of an account with only the rights that a hub needs on a worker."""
        account = rbac.service_account("hub", self.config.namespace)
        await self.apply(account, rbac.binding(rbac.hub_access(self.config), account))
        return await self.token_of("hub")

    async def install(self, settings: Json) -> None:
        """Install the program, with these keys in its configuration file, but our addresses."""
        addresses = {
            "webhook": {"host": LOOPBACK, "port": self.webhook_port},
            "health": {"healthProbeBindAddress": f"{LOOPBACK}:{self.health_port}"},
            "metrics": {"bindAddress": f"{LOOPBACK}:{self.metrics_port}"},
        }
        own = {section: settings.get(section, {}) | keys for section, keys in addresses.items()}
        if self.history:
            file = str(self.home / "history.db")
            fixed = {"bindAddress": f"{LOOPBACK}:{self.history_port}", "databaseFile": file}
            given = settings.get("hubq", {})
            own["hubq"] = given | {"history": given.get("history", {}) | fixed}
        source = yaml.safe_dump(settings | own).encode()
        (self.home / "config.yaml").write_bytes(source)
        self.config, _ = config.parse(source)
        url = f"https://{LOOPBACK}:{self.webhook_port}"
        plan = Plan(self.program, self.config, external_url=url, history=self.history)
        if plan.manifests() != self._installed:
            await install(self.client, plan, lambda _: None)
            self._installed = plan.manifests()

    async def start_program(self, environment: Mapping[str, str], port: int | None = None) -> None:
        """Start the program under its own account. With `port`, it connects through that port."""
        self.process = await self._start(self.program, environment, port)
        await self.process.until(lambda: answers(f"http://{LOOPBACK}:{self.health_port}/readyz"))

    async def start_history(self, environment: Mapping[str, str] = {}) -> None:
        self.history_server = await self._start(names.HISTORY, environment)
        await self.history_server.until(lambda: _listens(self.history_port))

    async def _start(
        self, program: str, environment: Mapping[str, str], port: int | None = None
    ) -> Child:
        kubeconfig = self.home / f"{program}.kubeconfig"
        kubeconfig.write_text(self.kubeconfig_with(await self.token_of(program), port))
        command: servers.Command = [sys.executable, "-P", "-m", _MODULES[program]]
        command += ["--kubeconfig", kubeconfig, "--config", self.home / "config.yaml"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        return self.children.start(f"{self.name}-{program}", command, {**inherited, **environment})
