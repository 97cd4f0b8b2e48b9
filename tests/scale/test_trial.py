"""The scale run on a small fleet, so that it keeps working."""

import pytest

from tests.scale.fleet import Shape
from tests.scale.trial import seeded


@pytest.mark.parametrize("full", [False, True], ids=["quota", "room"])
@pytest.mark.slow
async def test_after_a_restart_one_waiting_job_starts_for_each_that_finishes(tmp_path, full):
    async with seeded(tmp_path, Shape(10, 2, workers_are_full=full)) as trial:
        result = await trial.measure(600, "BestFit", finishes=3)
        assert (trial.fleet.running, len(trial.fleet.waiting)) == (10, 595)
        assert 0 < result.ready_seconds <= result.dispatching_seconds
        for each in (trial.manager, trial.standby):
            assert "Traceback" not in each.child.log.read_text()
