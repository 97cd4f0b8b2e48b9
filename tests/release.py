"""The first release, as the repository's history has it."""

import functools
import importlib
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from types import ModuleType

import pytest

from dispatcher.kube import errors

COMMIT = "5f8e315"
PACKAGES = ("dispatcher", "manager", "worker_agent")
ROOT = Path(__file__).parents[1]
# Both releases must raise the same errors, to use the simulation's network. These are the
# first release's names for them.
ERRORS = {"Stale": "Conflict", "Unanswered": "Unavailable", "Denied": "Forbidden"}


@functools.cache
def source():
    """A directory with its packages."""
    home = ROOT / ".venv" / f"release-{COMMIT}"
    if not home.exists():
        archive = subprocess.run(
            ["git", "-C", ROOT, "archive", COMMIT, *PACKAGES], capture_output=True, check=False
        )
        if archive.returncode:
            pytest.skip(f"the repository's history does not reach {COMMIT}")
        home.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=home.parent))
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(draft, filter="data")
        try:
            draft.rename(home)
        except OSError:  # another process was quicker
            shutil.rmtree(draft)
    return home


def environment():
    """With this, a program or a command runs the first release's code."""
    return {"PYTHONPATH": str(source())}


@functools.cache
def modules():
    """Its modules by name, loaded beside today's and hidden from all other imports."""

    def take_out():
        names = [name for name in sys.modules if name.partition(".")[0] in PACKAGES]
        return {name: sys.modules.pop(name) for name in names}

    sys.path.insert(0, str(source()))
    current = take_out()
    shared = sys.modules[errors.__name__] = ModuleType(errors.__name__)
    vars(shared).update(vars(errors), **{old: getattr(errors, new) for old, new in ERRORS.items()})
    try:
        for name in ("manager.main", "worker_agent.main"):
            importlib.import_module(name)
        # Its one forward reference must be resolved while its module can still be found.
        needs = sys.modules["worker_agent.prerequisites"]
        needs.decode(b"{}", needs._Template)
    finally:
        released = take_out()
        sys.modules.update(current)
        sys.path.pop(0)
    return released
