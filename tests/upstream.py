"""Kueue's own files, read in place from a folder beside the repository when it is there."""

from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2] / "shared" / "kueue"


def path(name):
    if not (ROOT / name).exists():
        pytest.skip(f"Kueue's {name} is not beside the repository")
    return ROOT / name


def documents(name):
    return [each for each in yaml.safe_load_all(path(name).read_bytes()) if each]
