"""What a process uses, by Linux's accounts."""

import ctypes
import re
import time
from pathlib import Path


def resident_mb(pid):
    return _megabytes(pid, "VmRSS")


def peak_mb(pid):
    return _megabytes(pid, "VmHWM")


def _megabytes(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def cpu_seconds(pid):
    """Of all its threads."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)
