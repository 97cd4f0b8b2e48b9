"""Suits the interpreter and the allocator to large caches and many connections."""

import ctypes
import gc
import platform

_M_MMAP_THRESHOLD = -3


def tune() -> None:
    # By default, every quarter that the caches grow by costs a pause to go through them all.
    gc.set_threshold(10_000, 10, 100)
    if platform.libc_ver()[0] == "glibc":
        # Each TLS connection has a buffer of 256 KiB, which most never fill. Mapped apart, and not
        # cut from pages that were in use before, it takes no memory.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 128 << 10)
