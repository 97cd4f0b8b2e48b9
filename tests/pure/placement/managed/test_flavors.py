"""Which of a pool's flavors a job may use."""

import pytest

from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import Workload
from dispatcher.overview.queues import trees_of
from dispatcher.placement.managed import flavors


def queue(**flavors_by_resource):
    groups = [
        {
            "coveredResources": [resource],
            "flavors": [
                {"name": name, "resources": [{"name": resource, "nominalQuota": 1}]}
                for name in listed
            ],
        }
        for resource, listed in flavors_by_resource.items()
    ]
    return ClusterQueue.of({"metadata": {"name": "q"}, "spec": {"resourceGroups": groups}})


@pytest.mark.parametrize("side", ["requests", "limits"])
def test_a_job_may_use_its_teams_flavor_of_what_it_asks_for(side):
    pool = trees_of([queue(cpu=["plain"], gpu=["a100", "h100"])], []).queue("q")
    template = {"spec": {"containers": [{"name": "main", "resources": {side: {"gpu": 1}}}]}}
    workload = Workload.of({"spec": {"podSets": [{"count": 1, "template": template}]}})
    assert flavors.barred(pool, queue(cpu=["plain"], gpu=["a100"]), workload) == {"h100"}
