"""Child processes that cannot outlive the one that started them."""

import ctypes
import random
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import anyio

from dispatcher.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"

# Below Linux's ephemeral ports, so no outgoing connection takes one before its server binds it.
_PORTS = range(20000, 32000)
_PR_SET_PDEATHSIG = 1
_START_SECONDS = 90
_reservations: list[socket.socket] = []


def free_port() -> int:
    """Return a port that stays reserved against other sandboxes while this process lives."""
    while True:
        port, reservation = random.choice(_PORTS), socket.socket()
        try:
            reservation.bind((LOOPBACK, port))
            with socket.socket(type=socket.SOCK_DGRAM) as udp:
                udp.bind((LOOPBACK, port))
        except OSError:
            reservation.close()
            continue
        # A server sets this too, and can then bind the port. The `bind` above still cannot.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        _reservations.append(reservation)
        return port


class Child:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        environment: Mapping[str, str] | None,
        inherit: Sequence[int],
    ) -> None:
        self.name = name
        self.log = log
        prctl = ctypes.CDLL(None).prctl
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=inherit,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    async def until(self, is_ready: Callable[[], Awaitable[object]]) -> None:
        with anyio.move_on_after(_START_SECONDS):
            while self.process.poll() is None:
                if await is_ready():
                    return
                await anyio.sleep(0.1)
        last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        raise SandboxError(f"{self.name} did not start: {last_words} (see {self.log})")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Children:
    def __init__(self, logs: Path, inherit: Sequence[int] = ()) -> None:
        """Each child holds the descriptors in `inherit` for as long as it lives."""
        self._logs = logs
        self._inherit = inherit
        self._children: list[Child] = []

    def start(
        self, name: str, command: Sequence[str | Path], environment: Mapping[str, str] | None = None
    ) -> Child:
        try:
            child = Child(name, command, self._logs / f"{name}.log", environment, self._inherit)
        except OSError as error:
            raise SandboxError(f"{name} did not start: {error}") from None
        self._children.append(child)
        return child

    @property
    def running(self) -> list[Child]:
        return [child for child in self._children if child.process.poll() is None]

    def kill_all(self) -> None:
        """Kill the children at once. Their data is thrown away, so a clean stop gains nothing."""
        while self._children:
            self._children.pop().kill()
