"""Gets credentials from the command that a kubeconfig names.

No error here quotes the kubeconfig or the command's output, since errors end up in conditions.
"""

import os
import re
import subprocess
from collections.abc import Sequence
from datetime import timedelta

import anyio
import msgspec

from dispatcher.api.config import AllowedPlugin
from dispatcher.api.documents import Json
from dispatcher.api.meta import Instant, Model, decode, encode
from dispatcher.api.multikueue import Exec
from dispatcher.kube.clock import Clock
from dispatcher.kube.errors import Unavailable

HEADER_SAFE = r"[!-~]*"

_INHERITED = ("PATH", "HOME")
_RUN_SECONDS = 30
_MAX_OUTPUT = 1 << 16
_EARLY = timedelta(minutes=1)


class Issued(Model, frozen=True):
    token: str = ""
    expiration_timestamp: Instant | None = None
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(Model, frozen=True):
    status: Issued


class NotAllowed(Exception):
    pass


class Plugin:
    def __init__(
        self, wanted: Exec, cluster: Json, allowed: Sequence[AllowedPlugin] | None, clock: Clock
    ) -> None:
        """`allowed` is None for the caller's own kubeconfig.

        Its plugin gets the whole environment, and the terminal and the time to ask for a login.
        """
        self._trusted = allowed is None
        self._interactive = self._trusted and wanted.interactive_mode != "Never" and os.isatty(0)
        rule = None if allowed is None else _rule_for(wanted, allowed)
        kept = (*_INHERITED, *rule.inherit_env) if rule else os.environ
        request = {"interactive": self._interactive} | (
            {"cluster": cluster} if wanted.provide_cluster_info else {}
        )
        info = {"apiVersion": wanted.api_version, "kind": "ExecCredential", "spec": request}
        self._command = [wanted.command, *(wanted.args or ())]
        self._environment = (
            {name: os.environ[name] for name in kept if name in os.environ}
            | {variable.name: variable.value for variable in wanted.env or ()}
            | {"KUBERNETES_EXEC_INFO": encode(info).decode()}
        )
        self._clock = clock
        self._running = anyio.Lock()
        self._issued: Issued | None = None
        self._renew_at: Instant | None = None
        self._failed_runs = 0
        self._failure = ""

    async def authorization(self) -> str | None:
        return f"Bearer {token}" if (token := (await self.issued()).token) else None

    async def issued(self) -> Issued:
        """Run the command if that is due. Callers that wait for one run share even its failure."""
        failed_before = self._failed_runs
        async with self._running:
            if self._failure and self._failed_runs > failed_before:
                raise Unavailable(self._failure)
            if self._issued is None or (self._renew_at and self._clock() >= self._renew_at):
                try:
                    self._issued, self._failure = await self._run(), ""
                except Unavailable as error:
                    self._failure, self._failed_runs = str(error), self._failed_runs + 1
                    raise
                # It is renewed a little before it expires, or after half its life if that is later.
                expiry = self._issued.expiration_timestamp
                self._renew_at = expiry and expiry - min(_EARLY, (expiry - self._clock()) / 2)
            return self._issued

    def forget(self) -> None:
        self._issued = None

    async def _run(self) -> Issued:
        failed = f"the exec plugin {self._command[0]}"
        try:
            with anyio.fail_after(None if self._trusted else _RUN_SECONDS):
                code, output = await self._output()
        except TimeoutError:
            raise Unavailable(f"{failed} did not finish in {_RUN_SECONDS}s") from None
        except OSError as error:
            raise Unavailable(f"{failed} cannot be run: {error.strerror}") from None
        if code:
            raise Unavailable(f"{failed} exited with {code}")
        try:
            issued = decode(output, _ExecCredential).status
        except (msgspec.DecodeError, UnicodeError):
            issued = Issued()
        usable = issued.token or (self._trusted and issued.client_certificate_data)
        if not usable or not re.fullmatch(HEADER_SAFE, issued.token):
            raise Unavailable(f"{failed} printed no ExecCredential with a token")
        return issued

    async def _output(self) -> tuple[int, bytes]:
        output = b""
        async with await anyio.open_process(
            self._command,
            stdin=0 if self._interactive else subprocess.DEVNULL,
            stderr=None if self._trusted else subprocess.DEVNULL,
            env=self._environment,
        ) as process:
            assert process.stdout is not None
            async for chunk in process.stdout:
                output += chunk
                if len(output) > _MAX_OUTPUT:
                    process.kill()
                    return 0, b""
            return await process.wait(), output


def _rule_for(wanted: Exec, allowed: Sequence[AllowedPlugin]) -> AllowedPlugin:
    rule = next((each for each in allowed if each.command == wanted.command), None)
    if rule is None:
        raise NotAllowed("user.exec is not allowed: hubq.execPlugins does not list its command")
    for position, variable in enumerate(wanted.env or ()):
        if variable.name not in rule.env or "\0" in variable.value:
            raise NotAllowed(
                f"user.exec.env[{position}] is not allowed: "
                f"hubq.execPlugins lists {', '.join(rule.env) or 'no variable'} for {rule.command}"
            )
    arguments = " ".join(wanted.args or ())
    if "\0" in arguments or not re.fullmatch(rule.args_pattern, arguments, re.DOTALL):
        raise NotAllowed(f"user.exec.args do not match the argsPattern for {rule.command}")
    return rule
