"""Says how a worker stands, for `hubq status` and `hubq ui`."""

from collections.abc import Iterator

import msgspec

from dispatcher.api import names, reports
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.pods import ResourceList
from dispatcher.api.reports import AgentState, Allowance, FlavorAllowance
from dispatcher.commands.common import fleet
from dispatcher.placement import eligibility
from dispatcher.placement.managed.settings import is_managed


class WorkerRow(msgspec.Struct, rename="camel"):
    name: str
    health: str
    # Why it is not Ready.
    message: str
    # These three are unknown while it is unreachable.
    agent: AgentState | None
    agent_version: str
    quota: tuple[Allowance, ...]
    jobs: int
    kueue: bool = False
    managed: bool = False
    flavors: tuple[FlavorAllowance, ...] = ()
    largest_pods: dict[str, ResourceList] = {}


def worker_row(cluster: MultiKueueCluster, jobs: int) -> WorkerRow:
    report = reports.report_on(cluster)
    if trouble := fleet.trouble_with(cluster):
        return WorkerRow(
            cluster.name, "Unreachable", trouble, None, "", (), jobs, managed=is_managed(cluster)
        )
    agent = report.agent if report else None
    health, message = next(_problems(cluster, agent, jobs), ("Ready", ""))
    known = report or reports.Report("Absent")
    return WorkerRow(
        cluster.name,
        health,
        message or known.nodes_problem,
        agent,
        known.version,
        known.quota,
        jobs,
        known.kueue,
        is_managed(cluster),
        known.flavors,
        known.largest_pods,
    )


def _problems(
    cluster: MultiKueueCluster, agent: AgentState | None, jobs: int
) -> Iterator[tuple[str, str]]:
    if agent == "Down":
        yield "AgentDown", "nothing starts there: run `hubq doctor`"
    if names.LEAVE in cluster.annotations:
        yield "Leaving", f"`hubq leave {cluster.name}` has not finished"
    if cordon := eligibility.cordon_on(cluster):
        draining = "Draining" if jobs else "Drained"
        yield draining if eligibility.is_draining(cluster) else "Cordoned", cordon
