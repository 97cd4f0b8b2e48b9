"""Suits the interpreter and the allocator to large caches and many connections."""

import ctypes
import gc
import platform

_M_MMAP_THRESHOLD = -3


def tune() -> None:
    # By default, every quarter that the caches grow by costs a pause to go through them all.
    gc.set_threshold(10_000, 10, 100)
    if platform.libc_ver()[0] == "glibc":
        # Long pages are then mapped apart. On the heap they would leave used memory behind, for
        # the 256 KiB buffer of each TLS connection to keep. Any lower, and each read is mapped too.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 384 << 10)
