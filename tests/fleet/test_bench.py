"""The benchmark on a few jobs, so that it keeps working, and what it counts stays within bounds."""

import pytest

from tests.bench import heat, report
from tests.scale import soak

FEW = heat.Size(singles=2, burst=8)


@pytest.mark.parametrize("strategy", list(report.FLOOR_OF))
@pytest.mark.slow
async def test_a_dispatch_makes_few_more_changes_than_its_writes_must(world, strategy):
    result = await heat.of_dispatcher(world.fleet, world.name, FEW, strategy)
    # A handful of jobs is no rush, so their progress is mirrored too.
    assert 15 < result.changes.total() <= report.MOST_CHANGES[strategy] + 6
    assert result.calls["Hub: POST workloads"] == 1


@pytest.mark.slow
async def test_a_short_soak_replaces_each_job_that_finishes(world):
    result = await soak.soak(world.fleet, world.name, waiting=8, seconds=20)
    assert result.finished > 0 and len(result.memory_mb) == soak.SAMPLES


def test_a_ratio_is_the_median_of_those_of_the_rounds():
    def round_with(ours, floor):
        rates = dict.fromkeys(report.FLOOR_OF.values(), floor)
        rates |= dict.fromkeys((*report.FLOOR_OF, report.EVERYTHING), ours)
        return {name: heat.Result(1, rate, {}, {}, {}) for name, rate in rates.items()}

    rounds = [round_with(1, 10), round_with(8, 10), round_with(2, 4)]
    assert "| BestFit, against Floor, 1 copy | 0.50 (0.10 to 0.80) |" in report.ratios(rounds)
