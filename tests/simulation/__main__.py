"""`python -m tests.simulation SEED` tells one seed's story, and `FIRST END` runs a range."""

import gc
import sys
import time
from multiprocessing import Pool

from tests.simulation.simulate import simulate


def failure_of(seed):
    try:
        simulate(seed)
    except Exception as failure:
        return f"{seed}: {failure!r}"
    return None


def tell(seed):
    story = []
    try:
        simulate(seed, story=story)
    finally:
        print("\n".join(story))


def run_all(seeds):
    began, failures = time.monotonic(), 0
    # By default, collecting garbage takes a fifth of a seed's time.
    gc.freeze()
    gc.set_threshold(100_000)
    with Pool(maxtasksperchild=20) as pool:
        for done, failure in enumerate(pool.imap_unordered(failure_of, seeds, chunksize=5), 1):
            if failure:
                failures += 1
                print(failure, flush=True)
            if done % 500 == 0 or done == len(seeds):
                print(
                    f"{done} seeds, {failures} failed, {time.monotonic() - began:.0f}s", flush=True
                )
    return failures


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:]]
    sys.exit(tell(*numbers) if len(numbers) == 1 else bool(run_all(range(*numbers))))
