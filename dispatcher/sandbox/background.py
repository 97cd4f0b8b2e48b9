"""Starts, finds and stops the user's sandbox, which outlives the command that started it."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from dispatcher.api.documents import Json
from dispatcher.api.meta import Model, decode, encode
from dispatcher.sandbox.errors import SandboxError

READY = "ready"
FAILED = "failed: "
_STOP_SECONDS = 10


class Description(Model, frozen=True):
    workers: tuple[str, ...]
    jaeger_url: str
    ui_url: str = ""


def _home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "hubq"


def root() -> Path:
    return _home() / "sandbox"


def kubeconfig(cluster: str) -> Path:
    return root() / f"{cluster}.kubeconfig"


def description_file() -> Path:
    return root() / "sandbox.json"


def settings_file() -> Path:
    return root() / "settings.json"


def layout_file() -> Path:
    return root() / "nodes.json"


def _open_lock() -> IO[str]:
    """Open the lock that all processes of the sandbox hold. It is free when none is left."""
    _home().mkdir(parents=True, exist_ok=True)
    return (_home() / "sandbox.lock").open("a+")


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def find() -> Description | None:
    with _open_lock() as lock:
        if _take(lock) or not description_file().exists():
            return None
    return decode(description_file().read_bytes(), Description)


def start(
    workers: int, settings: Json, layout: Model, progress: Callable[[str], None]
) -> Description:
    """Start the sandbox. If that fails or is interrupted, nothing is left running."""
    with _open_lock() as lock:
        if not _take(lock):
            raise SandboxError("a sandbox is running already: stop it with `hubq sandbox down`")
        shutil.rmtree(root(), ignore_errors=True)
        root().mkdir(mode=0o700)
        settings_file().write_bytes(encode(settings))
        layout_file().write_bytes(encode(layout))
        supervisor = _spawn(workers, lock)
    try:
        _follow(supervisor, progress)
    except BaseException:
        stop(keep_files=True)
        raise
    return decode(description_file().read_bytes(), Description)


def _spawn(workers: int, lock: IO[str]) -> subprocess.Popen[str]:
    module = "dispatcher.sandbox.supervisor"
    with (root() / "supervisor.log").open("w") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(workers), str(lock.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    lock.truncate(0)
    lock.write(str(supervisor.pid))
    return supervisor


def _follow(supervisor: subprocess.Popen[str], progress: Callable[[str], None]) -> None:
    assert supervisor.stdout is not None
    with supervisor.stdout as lines:
        for line in map(str.strip, lines):
            if line == READY:
                return
            if line.startswith(FAILED):
                raise SandboxError(line.removeprefix(FAILED))
            progress(line)
    raise SandboxError(f"the sandbox stopped as it was starting (see {root() / 'supervisor.log'})")


def stop(*, keep_files: bool = False) -> bool:
    """Stop the sandbox, and return whether one was running."""
    with _open_lock() as lock:
        was_running = not _take(lock)
        if was_running:
            lock.seek(0)
            _end(int(lock.read()), lock)
        if not keep_files:
            shutil.rmtree(root(), ignore_errors=True)
    return was_running


def _end(supervisor: int, lock: IO[str]) -> None:
    """End the supervisor's group. Its id cannot have been reused while the lock is held."""
    for send, number in ((os.kill, signal.SIGTERM), (os.killpg, signal.SIGKILL)):
        with suppress(ProcessLookupError):
            send(supervisor, number)
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline:
            if _take(lock):
                return
            time.sleep(0.05)
    raise SandboxError(f"the sandbox's processes (group {supervisor}) do not end")
