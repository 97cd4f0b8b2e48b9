"""The command line that `hubq-manager` and `hubq-agent` share."""

import ctypes
import gc
import logging
import platform
import resource
import ssl
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import typer

from dispatcher.api.config import ConfigError, Configuration
from dispatcher.control.context import Caches, Context
from dispatcher.control.metrics import OWN_CLUSTER, MeteredTransport
from dispatcher.jobs import kinds
from dispatcher.kube import credentials, failures
from dispatcher.kube.client import Client
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.election import LeadershipLost
from dispatcher.kube.events import Events
from dispatcher.kube.http import connect
from dispatcher.kube.kubeconfig import BadKubeconfig
from dispatcher.kube.load import LoadMonitor
from dispatcher.kube.tasks import first_of, run_until_signalled
from dispatcher.runtime.config import ConfigFile, KubeconfigFile, load
from dispatcher.runtime.process import Process, Role
from dispatcher.runtime.servers import CannotListen
from dispatcher.telemetry import logs, tracing
from dispatcher.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_M_MMAP_THRESHOLD = -3
_TLS_RECORD = 16 << 10
_EXPLAINED = (ConfigError, BadKubeconfig, tracing.BadTracingSetting, CannotListen, LeadershipLost)


def command(role: Role, summary: str) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.command(help=summary)
    def main(kubeconfig: KubeconfigFile = None, config: ConfigFile = None) -> None:
        logs.configure()
        tune_memory()
        # Each worker takes a dozen connections, and the soft limit on open files is often 1,024.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # macOS refuses its own hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        try:
            settings = load(config)
            if settings.warning:
                log.warning("%s", settings.warning)
            with tracing.from_environment(role.program) as spans:
                run_until_signalled(lambda: _run(role, kubeconfig, settings.config, spans))
        except* _EXPLAINED as errors:
            raise SystemExit(f"{role.program}: {first_of(errors)}") from None
        log.info("stopped")

    return app


async def _run(
    role: Role, kubeconfig: Path | None, config: Configuration, spans: tracing.Tracing
) -> None:
    config = kinds.as_seen_by(role.program, config)
    async with connect(await credentials.for_program(kubeconfig)) as transport:
        metrics, load = Metrics(), LoadMonitor()
        metrics.serve("hubq_failures_total", failures.counts.items)
        cluster = Cluster(Client(MeteredTransport(transport, metrics, OWN_CLUSTER), load=load))
        caches = Caches(cluster, config)
        events = Events(cluster.client, wall_clock, role.program, load)
        context = Context(
            config, cluster, caches, wall_clock, Random(), events, spans, metrics, load
        )
        await Process(role, context).run()


class _RecordReader(ssl.SSLObject):
    """Asks for one TLS record, which is all that a read returns. uvloop would ask for 256 KiB."""

    def read(self, len: int = 1024, buffer: Any = None) -> bytes:
        return super().read(min(len, _TLS_RECORD), buffer)


def tune_memory() -> None:
    """Suit the interpreter and the allocator to large caches and many connections."""
    # By default, each quarter that the caches grow by costs a pause to scan all of them.
    gc.set_threshold(10_000, 10, 100)
    if platform.libc_ver()[0] == "glibc":
        # Each connection has a buffer of 256 KiB. Mapped apart from the heap, it costs only the
        # pages that it uses. No read may then be that large, or each would be mapped too.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 128 << 10)
        ssl.SSLContext.sslobject_class = _RecordReader
