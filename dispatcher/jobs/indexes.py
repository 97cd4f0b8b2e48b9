"""Sets of a Job's completion indexes, which Kubernetes writes as in `0-2,4`."""

from collections.abc import Iterator

_ALL = 2**31


def count(text: str) -> int:
    return sum(map(len, _ranges(text)))


def union(*texts: str, without: str = "", below: int = _ALL) -> str:
    """Join sets. They are never expanded, since one range can have billions of indexes."""
    changes = [
        (edge, weight * sign)
        for text, weight in (*((each, 1) for each in texts), (without, -len(texts)))
        for span in _ranges(text)
        for edge, sign in ((min(span.start, below), 1), (min(span.stop, below), -1))
    ]
    spans: list[range] = []
    depth, last = 0, 0
    for edge, change in sorted(changes):
        if depth > 0 and edge > last:
            joins = spans and spans[-1].stop == last
            spans.append(range(spans.pop().start if joins else last, edge))
        depth, last = depth + change, edge
    return ",".join(map(_as_text, spans))


def _ranges(text: str) -> Iterator[range]:
    for ends in (each.split("-") for each in text.split(",") if each):
        yield range(int(ends[0]), int(ends[-1]) + 1)


def _as_text(span: range) -> str:
    """Write two indexes with a comma, as the Job controller does."""
    return f"{span[0]}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span))
