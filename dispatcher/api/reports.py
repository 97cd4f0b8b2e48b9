"""The manager's reports on a worker, which it stores in the worker's MultiKueueCluster."""

from typing import Literal

from dispatcher.api import conditions, names
from dispatcher.api.meta import Instant, Model
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.pods import ResourceList
from dispatcher.api.quantity import Quantity

REPORT = "hubq.dev/Report"
EXAMINATION = "hubq.dev/Examination"
# Holds once nothing of the hub's is left on a worker that leaves, its account included.
LEFT = "hubq.dev/Left"
# Beside that: the namespaces that the hub made there and has not deleted, each with the reason.
KEPT = "hubq.dev/KeptNamespaces"

AgentState = Literal["Up", "Down", "Absent"]


class Allowance(Model, frozen=True):
    resource: str
    used: Quantity
    free: Quantity


class FlavorAllowance(Model, frozen=True):
    flavor: str
    quota: tuple[Allowance, ...]


class AlikeNodes(Model, frozen=True):
    """Nodes of one flavor that have equally many of a device, and equally many free."""

    flavor: str
    resource: str
    size: int
    free: int
    count: int


class Report(Model, frozen=True):
    """A worker's agent and quota. The manager keeps this up to date while it is connected."""

    agent: AgentState
    version: str = ""
    quota: tuple[Allowance, ...] = ()
    # True if the worker has no agent, and something else has activated a ClusterQueue there.
    kueue: bool = False
    # The same quota by flavor. This is empty if there is only one.
    flavors: tuple[FlavorAllowance, ...] = ()
    # By flavor, the largest pod that fits now. This is empty unless its agent tells of its nodes.
    largest_pods: dict[str, ResourceList] = {}
    # Why what its agent tells of its nodes is of no use.
    nodes_problem: str = ""
    # How its free devices are spread over its nodes, if its agent tells of those.
    nodes: tuple[AlikeNodes, ...] = ()
    # The name of its flavor, if it has only one.
    only_flavor: str = ""


class Finding(Model, frozen=True):
    where: str
    problem: str
    fix: str


class Examination(Model, frozen=True):
    """The answer to the annotation `hubq.dev/examine`, which counts the requests."""

    request: str
    reached: bool
    findings: tuple[Finding, ...] = ()
    # The worker's jobs that could not run on any other worker.
    cornered: tuple[str, ...] = ()
    # Whether the manager renews the worker's token.
    renews: bool = False


def report_on(cluster: MultiKueueCluster) -> Report | None:
    return conditions.recorded(cluster.status.conditions, REPORT, Report)


def examination_of(cluster: MultiKueueCluster) -> Examination | None:
    """Return the answer to the latest request, or None while there is none."""
    latest = conditions.recorded(cluster.status.conditions, EXAMINATION, Examination)
    return latest if latest and latest.request == cluster.annotations.get(names.EXAMINE) else None


def telling(
    cluster: MultiKueueCluster, news: Report | Examination, now: Instant
) -> MultiKueueCluster:
    type = REPORT if isinstance(news, Report) else EXAMINATION
    told = conditions.recording(cluster.status.conditions, type, news, now)
    return cluster.but(status=cluster.status.but(conditions=told))
