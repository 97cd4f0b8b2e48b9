"""The sandbox's programs, at pinned versions from conda-forge, in the user's cache."""

import asyncio
import fcntl
import hashlib
import importlib.util
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from dispatcher.sandbox.errors import SandboxError

PACKAGES = (
    "kubernetes-server==1.34.3",
    "kubernetes-client==1.34.3",
    "etcd==3.4.16",
    "jaeger-all-in-one==1.31.0",
)


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hubq"


def _prefix(packages: Sequence[str]) -> Path:
    return _cache() / f"sandbox-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"


def directory(packages: Sequence[str] = PACKAGES) -> Path:
    return _prefix(packages) / "bin"


def present(packages: Sequence[str] = PACKAGES) -> bool:
    return (_prefix(packages) / "complete").exists()


def fetch(packages: Sequence[str] = PACKAGES) -> None:
    """Download them unless they are there, showing progress on the terminal."""
    if present(packages):
        return
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SandboxError("conda-forge has the sandbox's programs only for Linux on x86-64")
    if importlib.util.find_spec("rattler") is None:
        raise SandboxError("the sandbox needs py-rattler: install hubq with the `sandbox` extra")
    _cache().mkdir(parents=True, exist_ok=True)
    with (_cache() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # It runs in a process of its own, since py-rattler can crash the interpreter at exit.
        command = [sys.executable, "-P", "-m", __name__, *packages]
        if not present(packages) and subprocess.run(command, check=False).returncode:
            raise SandboxError("could not download the sandbox's programs from conda-forge")


async def _download(packages: Sequence[str]) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=_cache() / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=_prefix(packages), cache_dir=_cache() / "packages")


if __name__ == "__main__":
    wanted = sys.argv[1:]
    try:
        asyncio.run(_download(wanted))
        (_prefix(wanted) / "complete").touch()
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(0 if present(wanted) else 1)
