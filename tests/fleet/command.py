"""The `hubq` command, as someone with one kubeconfig runs it."""

import json
import os
import subprocess
from contextlib import asynccontextmanager

import anyio

from tests.commands import path_of


class Hubq:
    def __init__(self, kubeconfig, environment=None):
        self._environment = os.environ | {"KUBECONFIG": str(kubeconfig)} | (environment or {})

    async def run(self, *arguments):
        done = await anyio.run_process(self._command(arguments), env=self._environment, check=False)
        return subprocess.CompletedProcess(
            arguments, done.returncode, done.stdout.decode(), done.stderr.decode()
        )

    async def __call__(self, *arguments):
        """Returns all that it printed."""
        done = await self.run(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    async def json(self, *arguments):
        return json.loads((await self.run(*arguments, "-o", "json")).stdout)

    async def fails(self, *arguments):
        """Returns the one line that it explains itself with."""
        done = await self.run(*arguments)
        assert done.returncode == 1, done.stdout + done.stderr
        (line,) = (each for each in done.stderr.splitlines() if not each.startswith("warning: "))
        return line

    @asynccontextmanager
    async def started(self, *arguments):
        command = self._command(arguments)
        async with await anyio.open_process(
            command, env=self._environment, stderr=subprocess.STDOUT
        ) as process:
            try:
                yield Running(process)
            finally:
                if process.returncode is None:
                    process.kill()

    def _command(self, arguments):
        return [path_of("hubq"), *map(str, arguments)]


class Running:
    def __init__(self, process):
        self.process, self._unread = process, ""

    async def prints(self, text):
        """Returns what came up to that."""
        with anyio.move_on_after(60):
            while text not in self._unread and (chunk := await anext(self.process.stdout, b"")):
                self._unread += chunk.decode()
        assert text in self._unread
        before, _, self._unread = self._unread.partition(text)
        return before

    async def exit_code(self):
        with anyio.fail_after(60):
            return await self.process.wait()
