"""`python -m tests.simulation.digest FIRST END` prints a hash of all writes for each seed.

A change that leaves behaviour alone leaves the output alone.
"""

import hashlib
import sys
from multiprocessing import Pool

from msgspec import json

from tests.simulation.simulate import at_random, simulate


def digest_of(seed):
    digest, writes = hashlib.sha256(), []

    async def recorded(world, people):
        for server in world.servers:
            server.observers.append(lambda change, on=server: writes.append((on.name, change)))
        await at_random(world, people)

    simulate(seed, mischief=recorded)
    for write in writes:
        digest.update(json.encode(write, order="sorted"))
    return f"{seed} {len(writes)} {digest.hexdigest()[:16]}"


if __name__ == "__main__":
    with Pool() as pool:
        print("\n".join(pool.map(digest_of, range(*map(int, sys.argv[1:])), chunksize=5)))
