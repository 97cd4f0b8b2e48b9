"""`python -m tests.scale` measures a manager with 5,000 and with 50,000 Workloads waiting."""

import gc
import sys
from tempfile import TemporaryDirectory

import anyio

from tests import figures
from tests.scale.fleet import Shape
from tests.scale.trial import seeded

SIZES = (5_000, 50_000)
FINISHES = 50
MEASURES = {
    "Ready (s)": lambda each: round(each.ready_seconds, 1),
    "First nomination (s)": lambda each: round(each.dispatching_seconds, 1),
    "Pause at a handover (s)": lambda each: round(each.handover_seconds, 1),
    "Every reason checked (s)": lambda each: round(each.idle_seconds),
    "Deciding on the next job (ms)": lambda each: round(each.deciding_ms, 1),
    "All CPU until it is written (ms)": lambda each: round(each.turnover_ms, 1),
    "Peak memory (MB)": lambda each: round(each.peak_mb),
    "Slowest webhook (ms)": lambda each: round(each.slowest_webhook_ms),
    "Latest renewal of the Lease (ms)": lambda each: round(each.latest_renewal_ms),
}


async def main():
    results = {}
    for full, strategies in ((False, ("AllAtOnce", "BestFit")), (True, ("BestFit",))):
        with TemporaryDirectory() as root:
            async with seeded(root, Shape(workers_are_full=full)) as trial:
                for size in SIZES:
                    for strategy in strategies:
                        title = f"{strategy}{', workers full' * full}, {size:,}"
                        results[title] = await trial.measure(size, strategy, FINISHES)
                        print(title, results[title], file=sys.stderr)
    rows = {
        title: [each(result) for each in MEASURES.values()] for title, result in results.items()
    }
    print(figures.table(list(MEASURES), dict(sorted(rows.items(), key=_by_case))))


def _by_case(row):
    return row[0].rpartition(" ")[0]


if __name__ == "__main__":
    gc.disable()  # its pauses here would pass for the manager's
    anyio.run(main, backend_options={"use_uvloop": True})
