"""What a job's row says."""

import pytest

from dispatcher.api.workload import Workload
from dispatcher.overview.jobs import Submitted, row_of
from tests.pure.cluster import START


@pytest.mark.parametrize("side", ["requests", "limits"])
@pytest.mark.parametrize("gpu", ["nvidia.com/gpu", "amd.com/gpu", "nvidia.com/mig-1g.5gb"])
def test_gpus_are_counted_however_they_are_asked_for(side, gpu):
    template = {"spec": {"containers": [{"name": "main", "resources": {side: {gpu: 2, "cpu": 1}}}]}}
    workload = Workload.of({"spec": {"podSets": [{"count": 3, "template": template}]}})
    assert row_of(Submitted(None, workload), {}, START).gpus == 6
