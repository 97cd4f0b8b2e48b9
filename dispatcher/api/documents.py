"""Reads and edits JSON documents by path, and computes the patches that hubq writes."""

from typing import Any

from msgspec import ValidationError

Json = dict[str, Any]


def dig(document: Any, path: str, default: Any = None) -> Any:
    """Return the value at a dotted path, where a number indexes a list."""
    for step in path.split(".") if path else ():
        if isinstance(document, dict):
            document = document.get(step)
        elif isinstance(document, list) and step.isdigit() and int(step) < len(document):
            document = document[int(step)]
        else:
            return default
    return default if document is None else document


def put(document: Json, path: str, value: Any) -> None:
    """Set the value at a dotted path, making objects on the way. None removes it."""
    try:
        _put(document, path, value)
    except (AttributeError, TypeError, ValueError):
        raise ValidationError(f"{path}: something on this path is not an object") from None


def _put(node: Any, path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for step in parents:
        if isinstance(node, list):
            node = node[int(step)]
            continue
        if node.get(step) is None:
            if value is None:
                return
            node[step] = {}
        node = node[step]
    if value is None:
        node.pop(last, None)
    else:
        node[last] = value


def merge_patch(stored: Json, wanted: Json) -> Json:
    """Return the JSON merge patch (RFC 7386) that turns `stored` into `wanted`."""
    patch: Json = {key: None for key in stored if key not in wanted and stored[key] is not None}
    for key, value in wanted.items():
        old = stored.get(key)
        if old == value:
            continue
        both_objects = isinstance(old, dict) and isinstance(value, dict)
        patch[key] = merge_patch(stored[key], value) if both_objects else value
    return patch


def carry_over(stored: Any, before: Any, after: Any) -> Any:
    """Make in `stored` the change from `before` to `after`, two partial views of it.

    This is how fields that hubq does not model survive its updates.
    """
    if before == after:
        return stored
    if all(isinstance(node, dict) for node in (stored, before, after)):
        merged = {key: value for key, value in stored.items() if key in after or key not in before}
        for key, value in after.items():
            if key in stored:
                unseen: Json | None = {} if isinstance(value, dict) and value else None
                merged[key] = carry_over(stored[key], before.get(key, unseen), value)
            elif before.get(key) != value:
                merged[key] = value
        return merged
    if all(isinstance(node, list) for node in (stored, before, after)):
        known = {_identity(seen): (item, seen) for item, seen in zip(stored, before, strict=True)}
        known.pop(None, None)
        return [
            carry_over(*known[key], item) if (key := _identity(item)) in known else item
            for item in after
        ]
    return after


def _identity(item: Any) -> str | None:
    """Return the key that Kubernetes would merge a list item by."""
    key = dig(item, "uid") or dig(item, "name") or dig(item, "type")
    return key if isinstance(key, str) else None
