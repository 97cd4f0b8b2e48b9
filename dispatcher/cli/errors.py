"""How a command fails: with one line, and no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def explained(*expected: type[Exception]) -> Iterator[None]:
    from dispatcher.kube.tasks import first_of

    try:
        yield
    except* expected as failures:
        raise SystemExit(f"hubq: {' '.join(str(first_of(failures)).split())}") from None
