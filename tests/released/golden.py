"""What the first release wrote and printed, and how to compare the form of that with today's."""

import json
import os
from contextlib import suppress
from pathlib import Path

FOLDER = Path(__file__).with_name("v1")
# The values of these fields are words that programs compare.
_WORDS = ("reason", "state", "status", "health", "policy", "kind", "agent", "finalizers")
# A Job's condition has this if it was mirrored, and not if the hub was first to write it.
_BY_TIMING = {"lastProbeTime"}


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def record(name, content):
    """Only a run with `HUBQ_RECORD` set replaces a file."""
    if os.environ.get("HUBQ_RECORD"):
        (FOLDER / f"{name}.json").write_text(json.dumps(content, indent=1, sort_keys=True) + "\n")


def form_of(value, path=""):
    """Every path in it, also within strings that hold JSON, with the type or word at its end."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        keys = value.keys() - _BY_TIMING
        return {each for key in keys for each in form_of(value[key], f"{path}/{key}")}
    if isinstance(value, list):
        return {each for item in value for each in form_of(item, path + _name_of(item))}
    is_word = path.rpartition("/")[2] in _WORDS and "/annotations/" not in path
    return {f"{path}: {value if is_word else type(value).__name__}"}


def _name_of(item):
    return f"[{item['type']}]" if isinstance(item, dict) and "type" in item else ""
