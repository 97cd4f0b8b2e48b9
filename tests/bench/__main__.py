"""`python -m tests.bench [CHART]` races hubq against the floor, and Kueue if that is given."""

import os
import sys
from functools import partial

import anyio

from tests import kueue
from tests.bench import heat, report
from tests.bench.fleets import WORKERS, fresh_fleet

SIZE = heat.Size()
ROUNDS = int(os.environ.get("HUBQ_ROUNDS", 3))


async def of_floor(copies):
    async with fresh_fleet() as fleet:
        for plane in fleet.planes:
            plane.process.kill()
        return await heat.of_floor(fleet, "bench", SIZE, copies)


async def of_hubq(strategy):
    async with fresh_fleet() as fleet:
        return await heat.of_dispatcher(fleet, "bench", SIZE, strategy)


async def of_everything():
    async with fresh_fleet(with_history=True, with_nodes=True) as fleet:
        return await heat.of_managed(fleet, "bench", SIZE)


async def of_kueue():
    async with fresh_fleet(tuple(kueue.crds())) as fleet:
        for plane in reversed(fleet.planes):
            await kueue.remove_hubq(plane)
            await kueue.start(plane)
        return await heat.of_dispatcher(fleet, "bench", SIZE, "AllAtOnce")


# Each runs next to those that it is compared with, since the machine's speed drifts.
HEATS = {
    **({report.KUEUE: of_kueue} if kueue.BINARY else {}),
    "AllAtOnce": partial(of_hubq, "AllAtOnce"),
    report.FLOOR_OF["AllAtOnce"]: partial(of_floor, len(WORKERS)),
    "BestFit": partial(of_hubq, "BestFit"),
    report.FLOOR_OF["BestFit"]: partial(of_floor, 1),
    report.EVERYTHING: of_everything,
}


async def main(chart=None):
    rounds = [dict.fromkeys(HEATS) for _ in range(ROUNDS)]
    for number, results in enumerate(rounds):
        for name in reversed(HEATS) if number % 2 else HEATS:
            results[name] = await HEATS[name]()
            print(f"Round {number + 1}, {name}: {results[name]}", file=sys.stderr)
    for part in (report.ratios, report.table, report.profile, report.calls):
        print(part(rounds), end="\n\n")
    if chart:
        report.draw(rounds, chart)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:], backend_options={"use_uvloop": True})
