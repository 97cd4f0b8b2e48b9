"""`python -m tests.scale.history [HOURS]` measures queries on a month of recorded jobs."""

import statistics
import sys
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from dispatcher.history.messages import Cursor, Page, PageQuery
from dispatcher.history.records import Charge, Charges, CycleRecord, JobRecord, Wait
from dispatcher.overview.filters import JobFilter
from tests import figures, postgresql
from tests.history_server.history import GPU, History, at

# It records 1,000,000 jobs in 720 hours.
JOBS_PER_HOUR = 1_000_000 / 720
TEAMS, USERS_PER_TEAM, WORKERS, FLAVORS = 50, 10, 20, ("a100", "h100", "l4")
BATCH, REPEATS = 2000, 5
WHY = "no worker can take it now (east: needs 8 nvidia.com/gpu, 0 free; west: needs 8, 4 free)"


def job(random, number, end):
    """One in ten was preempted once, and one in twenty has failed."""
    team, gpus, cycles = random.randrange(TEAMS), random.choice([1, 1, 2, 4, 8, 16]), []
    reason = "Failed" if random.random() < 0.05 else "Succeeded"
    for cycle, why in list(enumerate(["Preempted"] * (random.random() < 0.1) + [reason], 1))[::-1]:
        start, flavor = end - random.expovariate(1 / 2), random.choice(FLAVORS)
        queued = start - random.expovariate(4)
        amounts = {GPU: gpus, "cpu": 8 * gpus, "memory": 64 * gpus}
        charges = Charges(at(start), tuple(Charge(flavor, *each) for each in amounts.items()))
        waiting = CycleRecord(cycle, at(queued), (Wait(at(queued), "NoRoomOnWorkers", WHY),))
        running = waiting.but(team=f"team-{team}", worker=f"worker-{random.randrange(WORKERS)}")
        running = running.but(started=at(start), seconds_waited=int((start - queued) * 3600))
        ended = running.but(ended=at(end), reason=why, preempted=why == "Preempted")
        cycles, end = [ended.but(charges=(charges,)), *cycles], queued
    uid, namespace = str(uuid.UUID(int=random.getrandbits(128))), f"team-{team}"
    record = JobRecord(
        uid, namespace, f"uid-{namespace}", "job", f"train-{number}", reason, "default", at(end)
    )
    labels = {"kueue.x-k8s.io/queue-name": "default", "sweep": f"s{number // 5000}-{team}"}
    user = f"oidc:user-{team}-{random.randrange(USERS_PER_TEAM)}@example.com"
    return record.but(
        ended=cycles[-1].ended, user=user, labels=labels, gpus=gpus, cycles=tuple(cycles)
    )


def fill(url, file, hours):
    """They take the way of the manager's batches. Returns how many were stored each second."""
    history, random, began = History(url, file), Random(0), time.perf_counter()
    count = round(hours * JOBS_PER_HOUR)
    for first in range(0, count, BATCH):
        numbers = range(first, min(count, first + BATCH))
        jobs = [job(random, each, hours * (each + 1) / count) for each in numbers]
        history.record(*jobs, hours=hours * (numbers[-1] + 1) / count)
    return count / (time.perf_counter() - began)


def queries(history, hours):
    def page(namespaces=None, after=None, **wanted):
        return lambda: history.ask(PageQuery(JobFilter(**wanted), after=after), Page, namespaces)

    team = ["team-7"]
    return {
        "A page: the latest 50": page(),
        "A page from the middle": page(after=Cursor(at(hours / 2), "")),
        "A page of one namespace": page(team),
        "A page of one user": page(users=("user-7-3",)),
        "A page of the failed on one worker": page(states=("failed",), workers=("worker-3",)),
        "A page of one namespace, by an old label": page(team, selector="sweep=s1-7"),
        "A name that no job has, in one namespace": page(team, search="none"),
        "A name that no job has, in all": page(search="none"),
        "A label that no job has, in all": page(selector="sweep=none"),
        "One job": lambda: history.job("train-7", team),
        **{
            f"A month's usage by {by}": lambda by=by: history.usage(0, by=by)
            for by in ("team", "user", "worker", "flavor")
        },
        "The last 24 hours' usage, by the hour": lambda: history.usage(
            hours - 24.1, over_time=True
        ),
    }


def milliseconds(query):
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        query()
        times.append(time.perf_counter() - began)
    return round(1000 * statistics.median(times))


def main(hours=720):
    hours = int(hours)
    with TemporaryDirectory() as root, postgresql.running() as server:
        urls, file = {"SQLite": "", "PostgreSQL": server.url()}, Path(root, "history.db")
        with ProcessPoolExecutor() as both:
            rates = list(both.map(fill, urls.values(), [file] * 2, [hours] * 2))
        server.run("VACUUM ANALYZE")  # Over a real month, it would have done this by itself.
        rows = {}
        for url in urls.values():
            history = History(url, file)
            history.now = at(hours)
            assert sum(each.runs for each in history.usage(-48).rows) > hours * JOBS_PER_HOUR
            for title, query in queries(history, hours).items():
                rows.setdefault(f"{title} (ms)", []).append(milliseconds(query))
        rows["Jobs stored each second"] = list(map(round, rates))
        print(figures.table(list(urls), rows))
        print(f"The SQLite file has {file.stat().st_size / 1e9:.1f} GB.")


if __name__ == "__main__":
    main(*sys.argv[1:])
