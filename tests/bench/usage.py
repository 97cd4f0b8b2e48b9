"""What a process uses, by Linux's accounts, and the calls that a fleet makes."""

import ctypes
import os
import re
import time
from collections import Counter
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from dispatcher.kube.credentials import read_untrusted
from dispatcher.kube.http import connect
from dispatcher.kube.transport import Request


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
    parts = {
        plane.api_server: "workers' API servers" if plane in fleet.workers else "hub's API server"
        for plane in fleet.planes
    }
    parts |= {p.process: "agents" if p in fleet.workers else "manager" for p in fleet.planes}
    for child in fleet.hub.children.running:
        part = parts.get(child, "etcd" if child.name == "etcd" else "the rest")
        used[part] += cpu_seconds(child.process.pid)
    return used


async def api_calls(fleet):
    """As the API servers count them, whoever has made them. A watch is no call."""
    calls = Counter()
    for plane in fleet.planes:
        async with connect(read_untrusted(plane.kubeconfig.read_bytes())) as transport:
            lines = (await transport.send(Request("GET", "/metrics"))).body.decode().splitlines()
        counted = "\n".join(each for each in lines if each.startswith("apiserver_request_total"))
        for sample in (
            s for family in text_string_to_metric_families(counted) for s in family.samples
        ):
            verb, resource, part = map(sample.labels.get, ("verb", "resource", "subresource"))
            if resource and verb != "WATCH":
                side = "Workers" if plane in fleet.workers else "Hub"
                calls[f"{side}: {verb} {resource}/{part}".removesuffix("/")] += sample.value
    return calls
