"""Exponential backoff with jitter, for every retry in hubq."""

import zlib
from typing import NamedTuple


class Backoff(NamedTuple):
    first_seconds: float
    max_seconds: float
    # The largest fraction that is added to a delay, so that those who failed together spread out.
    jitter: float = 0.1

    def seconds(self, failures: int, subject: object) -> float:
        """Return the delay after this many failures in a row.

        The jitter is a hash of the subject, so pure code needs no source of randomness for it.
        """
        delay = min(self.first_seconds * (1 << min(max(failures - 1, 0), 32)), self.max_seconds)
        return delay * (1 + self.jitter * zlib.crc32(f"{subject}/{failures}".encode()) / 2**32)
