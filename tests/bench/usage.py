"""What a process uses, by Linux's accounts."""

import ctypes
import os
import re
import time
from collections import Counter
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


def cpu_by_part(fleet):
    """In seconds. The rest is Kubernetes' controllers, the kubelet, Jaeger and this process."""
    used = Counter({"the rest": cpu_seconds(os.getpid())})
    parts = {plane.api_server: "API servers" for plane in fleet.planes}
    parts |= {plane.process: "agents" for plane in fleet.workers} | {fleet.hub.process: "manager"}
    for child in fleet.hub.children.running:
        part = parts.get(child, "etcd" if child.name == "etcd" else "the rest")
        used[part] += cpu_seconds(child.process.pid)
    return used
