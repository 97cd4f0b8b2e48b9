"""`python -m tests.bench.history [ROUNDS]` measures what the history costs a burst."""

import statistics
import sys

import anyio

from dispatcher.api import names
from tests import figures
from tests.bench import heat
from tests.bench.fleets import fresh_fleet
from tests.fleet.basics import UNKEPT

SIZE = heat.Size(singles=1)
# Without time to wait for a calm, each job's log must be read during the burst.
CASES = {"Finished jobs kept, as by default": {}, f"`{names.KEEP_FINISHED}: 0s`": UNKEPT}


async def rate(annotations, with_history):
    async with fresh_fleet(with_history=with_history) as fleet:
        result = await heat.of_dispatcher(fleet, "bench", SIZE, "BestFit", annotations)
        print(annotations, with_history, result, file=sys.stderr)
        return result.jobs_per_second


async def main(rounds=5):
    rows = {}
    for title, annotations in CASES.items():
        pairs = []
        for number in range(int(rounds)):
            order = (True, False) if number % 2 else (False, True)
            pairs.append({each: await rate(annotations, each) for each in order})
        costs = [round(100 * (1 - each[True] / each[False]), 1) for each in pairs]
        rates = [round(statistics.median(each[on] for each in pairs), 1) for on in (False, True)]
        rows[title] = [*rates, statistics.median(costs), f"{min(costs)} to {max(costs)}"]
    print(figures.table(["Jobs/s without", "With it", "Median cost (%)", "Range"], rows))


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:], backend_options={"use_uvloop": True})
