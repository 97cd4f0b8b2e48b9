"""What `hubq doctor` finds wrong with teams."""

from dispatcher.api import names, reports
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.queues import ClusterQueue, Cohort, LocalQueue
from dispatcher.api.reports import FlavorAllowance, Report
from dispatcher.commands.common import team_checks
from dispatcher.install import queues
from tests.pure.cluster import START
from tests.simulation import pools


def worker(flavor, namespaces):
    settings = {names.MANAGED_WORKER: "true", names.NAMESPACES: namespaces}
    cluster = MultiKueueCluster.of(queues.worker(flavor, "", "")[1]).with_metadata(
        annotations=settings
    )
    return reports.telling(cluster, Report("Up", flavors=(FlavorAllowance(flavor, ()),)), START)


def test_a_team_that_is_shut_out_of_the_workers_with_its_flavor():
    queue = ClusterQueue.of(
        pools.team("llm", "fleet", "h100:nvidia.com/gpu=4", ["h100", "a100"])[1]
    )
    local = LocalQueue.of(queues.local_queue("default", "llm", "llm"))

    def problems(on_a100, on_h100):
        workers = [worker("a100", on_a100), worker("h100", on_h100)]
        return [problem for problem, _ in team_checks.of_namespaces([local], [queue], workers)]

    assert problems("vision", "llm") == []
    assert problems("", "lmm") == ["no worker with flavor h100 lets the hub use namespace llm"]
    assert problems("vision", "lmm") == ["no worker lets the hub use namespace llm"]


def test_a_team_from_before_the_flavors_were_made():
    cohort, queue = pools.team("early", "fleet", "nvidia.com/gpu=50%", [queues.FLAVOR])
    automated = Cohort.of(cohort).with_annotation(names.CAPACITY, "a100:nvidia.com/gpu=8")
    ((problem, fix),) = team_checks.of_shares([ClusterQueue.of(queue)], [automated])
    assert "lists none of the flavors" in problem and "hubq team add" in fix
