"""`python -m tests.scale [large]` measures a manager with many workers and Workloads waiting."""

import gc
import sys
from tempfile import TemporaryDirectory

import anyio

from dispatcher.control.leader_barrier import MAX_FLIGHT_SECONDS
from tests import figures
from tests.scale.fleet import Shape
from tests.scale.trial import seeded

SIZES = (5_000, 50_000)
# Each is a fleet, its strategies, and how many Workloads wait.
CASES = {
    "usual": [
        (Shape(), ("AllAtOnce", "BestFit"), SIZES),
        (Shape(workers_are_full=True), ("BestFit",), SIZES),
    ],
    "large": [(Shape(workers=1000, workers_are_full=True), ("BestFit",), (200_000,))],
}
FINISHES = 50
# Until then, a new leader also writes to the Workloads that the last one may have given quota.
SETTLE = MAX_FLIGHT_SECONDS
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


async def main(which="usual"):
    results = {}
    for shape, strategies, sizes in CASES[which]:
        with TemporaryDirectory() as root:
            async with seeded(root, shape) as trial:
                for size in sizes:
                    for strategy in strategies:
                        title = f"{strategy}{', workers full' * shape.workers_are_full}, {size:,}"
                        results[title] = await trial.measure(size, strategy, FINISHES, SETTLE)
                        print(title, results[title], file=sys.stderr)
    rows = {
        title: [each(result) for each in MEASURES.values()] for title, result in results.items()
    }
    print(figures.table(list(MEASURES), dict(sorted(rows.items(), key=_by_case))))


def _by_case(row):
    return row[0].rpartition(" ")[0]


if __name__ == "__main__":
    gc.disable()  # its pauses here would pass for the manager's
    anyio.run(main, *sys.argv[1:], backend_options={"use_uvloop": True})
