"""Prints the public names of `dispatcher.api` and `dispatcher.jobs`, with their arguments."""

import importlib
import inspect
import json
import pkgutil
import re


def surface():
    found = {}
    for package in map(importlib.import_module, ("dispatcher.api", "dispatcher.jobs")):
        for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(entry.name)
            constants = re.findall(r"^([A-Z_]+)\b", inspect.getsource(module), re.MULTILINE)
            for name, value in vars(module).items():
                is_own = getattr(value, "__module__", "") == entry.name or name in constants
                if is_own and not name.startswith("_"):
                    found |= _entries(f"{entry.name}:{name}", value)
    return found


def arguments_of(value):
    """An optional one ends in `=`, and one that can only be named begins with `*`."""
    if not (inspect.isroutine(value) or inspect.isclass(value)):
        return []
    try:
        parameters = inspect.signature(value).parameters.values()
    except (ValueError, NameError):
        return []
    return [
        "*" * (each.kind is each.KEYWORD_ONLY) + each.name + "=" * (each.default is not each.empty)
        for each in parameters
        if each.name != "self"
    ]


def _entries(path, value):
    entries = {path: " ".join(arguments_of(value))}
    is_own_class = inspect.isclass(value) and value.__module__ == path.partition(":")[0]
    for name in vars(value) if is_own_class else ():
        if not name.startswith("_") and name not in getattr(value, "__struct_fields__", ()):
            entries[f"{path}.{name}"] = " ".join(arguments_of(getattr(value, name)))
    return entries


if __name__ == "__main__":
    print(json.dumps(surface()))
