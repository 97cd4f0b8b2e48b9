"""The section `hubq` of the configuration, with the settings that Kueue has no key for."""

import re
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from dispatcher.api.declarations import KindDeclaration, Section
from dispatcher.api.duration import Duration, LongDuration
from dispatcher.api.quantity import Quantity

Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Link = Annotated[str, Meta(pattern=r"^(https?://\S+)?$")]


class AllowedPlugin(Section, frozen=True):
    # A command that a worker's kubeconfig may run, exactly as the kubeconfig spells it.
    command: Annotated[str, Meta(min_length=1)]
    # The variables that a kubeconfig may set for it.
    env: tuple[Variable, ...] = ()
    # The variables that it gets from the manager's environment, besides `PATH` and `HOME`.
    inherit_env: tuple[Variable, ...] = ()
    # A regular expression for all its arguments, joined by spaces.
    args_pattern: str = ".*"

    def __post_init__(self) -> None:
        try:
            re.compile(self.args_pattern)
        except re.error as error:
            raise ValueError(f"argsPattern is not a regular expression: {error}") from None


class KeptLogs(Section, frozen=True):
    # How much of the end of a pod's log the history keeps, up to `1Mi`.
    per_pod: Quantity = Quantity("64Ki")
    # The limit for a job, up to `16Mi`. One run takes at most a quarter, and the oldest go first.
    per_job: Quantity = Quantity("2Mi")
    # The limit for all jobs, beyond which the oldest logs go. With 0, none is read or kept.
    total: Quantity = Quantity("2Gi")


class History(Section, frozen=True):
    # Where `hubq-history` listens. It answers only the manager.
    bind_address: str = ":9444"
    # Its SQLite database, unless `$HUBQ_HISTORY_DATABASE_URL` names one in PostgreSQL.
    database_file: str = "/var/lib/hubq/history.db"
    # How long a job is kept after its end. This one can be given in days.
    retention: LongDuration = LongDuration(days=90)
    logs: KeptLogs = KeptLogs()


class Links(Section, frozen=True):
    # The link to a job's trace in `hubq ui`, as in `https://jaeger.example.com/trace/{traceId}`.
    trace: Link = ""
    # The link to its logs, with `{namespace}`, `{name}`, `{worker}`, and `{from}` and `{to}` in ms.
    logs: Link = ""


class OwnSettings(Section, frozen=True):
    # What the hub adds to its wait for a `Fence` job on a lost worker.
    fence_margin: Duration = Duration(seconds=10)
    exec_plugins: tuple[AllowedPlugin, ...] = ()
    # Whether the manager serves its API: logs, overviews, the history and the visibility API.
    log_relay: bool = True
    kinds: tuple[KindDeclaration, ...] = ()
    history: History = History()
    links: Links = Links()
    # The folder that holds the kubeconfigs of workers with `locationType: Path`.
    kubeconfig_directory: Annotated[str, Meta(pattern="^/")] = "/etc/multikueue/kubeconfigs"
    # The most workers that have a copy of one job at once. Those with the most room are chosen.
    max_nominees: Annotated[int, Meta(ge=1)] = 50


def contradictions_in(history: History) -> Iterator[tuple[str, str]]:
    if history.bind_address == "0":
        yield "hubq.history.bindAddress", "must be an address"
    if not history.retention:
        yield "hubq.history.retention", "must be more than 0"
    logs = history.logs
    for key, size, most in (
        ("perPod", logs.per_pod, Quantity("1Mi")),
        ("perJob", logs.per_job, Quantity("16Mi")),
        ("total", logs.total, Quantity("1Pi")),
    ):
        if not 0 <= size.value <= most.value:
            yield f"hubq.history.logs.{key}", f"must be from 0 to {most}"
