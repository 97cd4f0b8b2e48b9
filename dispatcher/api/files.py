"""Reads the YAML or JSON files that users write, as Kubernetes' own tools read them."""

from typing import Any

import yaml

# The scanner's work grows with the square of the depth.
_MAX_DEPTH = 100


class BadFile(Exception):
    """A file cannot be read. The message gives a place and never a value, which may be secret."""


class _Loader(yaml.SafeLoader):
    def scan_to_next_token(self) -> None:
        """Skip tabs too, since JSON may be indented with them."""
        if self.flow_level + len(self.indents) > _MAX_DEPTH:
            raise BadFile(f"line {self.line + 1} is nested more than {_MAX_DEPTH} deep")
        super().scan_to_next_token()
        while self.flow_level and self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Drop keys that have no value, and refuse a key that is given twice."""
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise BadFile(f"line {key.start_mark.line + 1} repeats a key")
            seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None}


def documents(source: bytes, largest: int) -> list[Any]:
    """Return the documents of a file that are not empty."""
    if len(source) > largest:
        raise BadFile(f"it is larger than {largest >> 10} KiB")
    try:
        return [each for each in yaml.load_all(source, _Loader) if each is not None]
    except BadFile:
        raise
    except Exception as error:  # A tag such as `!!bool` on other text can raise anything.
        mark = getattr(error, "problem_mark", None)
        place = f" (line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        raise BadFile(f"it is not valid YAML{place}") from None
