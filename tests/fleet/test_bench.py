"""The benchmark on a few jobs, so that it keeps working, and what it counts stays within bounds."""

import pytest

from tests.bench import heat, report

FEW = heat.Size(singles=2, burst=8)


@pytest.mark.parametrize("strategy", list(report.FLOOR_OF))
@pytest.mark.slow
async def test_a_dispatch_makes_few_more_changes_than_its_writes_must(world, strategy):
    result = await heat.of_dispatcher(world.fleet, world.name, FEW, strategy)
    # A handful of jobs is no rush, so their progress is mirrored too.
    assert 15 < result.changes.total() <= report.MOST_CHANGES[strategy] + 6
