"""Follows a path through the OpenAPI schema of a kind."""

from dispatcher.api.documents import Json

_MAX_LISTED = 12


def mistake_in(schema: Json, path: str, wanted: str = "") -> str:
    """Say why no object could have a value of the wanted type at a path, if that is so."""
    steps = path.split(".")
    for at, step in enumerate(steps):
        here, fields = ".".join(steps[:at]) or "the object", schema.get("properties", {})
        others = schema.get("additionalProperties") or schema.get("items")
        if step in fields:
            schema = fields[step]
        elif schema.get("type") == "array" and not (step == "*" or step.isdecimal()):
            return f"{here} is a list, so * or a number must follow it"
        elif isinstance(others, dict):
            schema = others
        elif fields and step != "*" and not schema.get("x-kubernetes-preserve-unknown-fields"):
            listed = ", ".join(sorted(fields)[:_MAX_LISTED]) + ", ..." * (len(fields) > _MAX_LISTED)
            return f"{here} has no field {step}, only {listed}"
        elif schema.get("type", "object") != "object":
            return f"{here} is of type {schema['type']}, and has no field {step}"
        else:
            return ""  # The schema says nothing of what lies below.
    found, allowed = schema.get("type"), ("integer", "boolean") if wanted == "count" else (wanted,)
    if wanted and found and found not in allowed:
        return f"{path} is of type {found}, and not {' or '.join(allowed)}"
    if wanted == "object" and "spec" not in schema.get("properties", ["spec"]):
        return f"{path} is no pod template"
    return ""
