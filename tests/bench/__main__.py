"""`python -m tests.bench [CHART]` races hubq against the floor, and Kueue if that is given."""

import sys

import anyio

from tests import kueue
from tests.bench import heat, report
from tests.bench.fleets import WORKERS, fresh_fleet

SIZE = heat.Size()


async def of_floor(copies):
    async with fresh_fleet() as fleet:
        for plane in fleet.planes:
            plane.process.kill()
        return await heat.of_floor(fleet, "bench", SIZE, copies)


async def of_hubq(strategy):
    async with fresh_fleet() as fleet:
        return await heat.of_dispatcher(fleet, "bench", SIZE, strategy)


async def of_kueue():
    async with fresh_fleet(tuple(kueue.crds())) as fleet:
        for plane in reversed(fleet.planes):
            await kueue.remove_hubq(plane)
            await kueue.start(plane)
        return await heat.of_dispatcher(fleet, "bench", SIZE, "AllAtOnce")


async def main(chart=None):
    heats = {
        report.FLOOR_OF["AllAtOnce"]: lambda: of_floor(len(WORKERS)),
        "AllAtOnce": lambda: of_hubq("AllAtOnce"),
        report.FLOOR_OF["BestFit"]: lambda: of_floor(1),
        "BestFit": lambda: of_hubq("BestFit"),
        **({"Kueue": of_kueue} if kueue.BINARY else {}),
    }
    results = {}
    for name, run in heats.items():
        print(f"Running: {name}", file=sys.stderr)
        results[name] = await run()
    print(report.table(results), report.profile(results), report.verdicts(results), sep="\n\n")
    if chart:
        report.draw(results, chart)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:], backend_options={"use_uvloop": True})
