"""Tables and a chart of several rounds, each of which has a result by the name of each heat."""

from statistics import median
from typing import NamedTuple

from tests import figures

KUEUE, EVERYTHING = "Kueue", "Everything on"
FLOOR_OF = {"AllAtOnce": "Floor, 3 copies", "BestFit": "Floor, 1 copy"}
MOST_CHANGES = {"AllAtOnce": 28, "BestFit": 22}
PARTS = ("hub's API server", "workers' API servers", "etcd", "manager", "agents", "the rest")
# Calls that are rarer than this for each job are summed up.
_RARE = 0.3


class Comparison(NamedTuple):
    ours: str
    theirs: str
    least_rate: float
    most_latency: float | None


COMPARISONS = (
    *(Comparison(strategy, floor, 0.7, 1.5) for strategy, floor in FLOOR_OF.items()),
    Comparison(EVERYTHING, FLOOR_OF["BestFit"], 0.6, None),
    Comparison("AllAtOnce", KUEUE, 2.6, 0.33),
)


def ratios(rounds):
    """A ratio is taken within each round, so that a slow day affects both of its sides."""

    def spread(ours, theirs, measure):
        found = [getattr(each[ours], measure) / getattr(each[theirs], measure) for each in rounds]
        return f"{median(found):.2f} ({min(found):.2f} to {max(found):.2f})"

    lines = {
        f"{ours}, against {theirs}": [
            *(spread(ours, theirs, "jobs_per_second"), rate),
            *(spread(ours, theirs, "latency_ms"), latency or ""),
        ]
        for ours, theirs, rate, latency in COMPARISONS
        if theirs in rounds[0]
    }
    return figures.table(["Burst", "Target", "Latency", "Target"], lines)


def medians(rounds, measure, digits=None):
    return [
        round(median(measure(each[name]) for each in rounds), digits) or "" for name in rounds[0]
    ]


def rows(rounds):
    return {
        "Latency, median (ms)": medians(rounds, lambda each: each.latency_ms),
        "Burst (jobs/s)": medians(rounds, lambda each: each.jobs_per_second, 1),
        "API calls per job": medians(rounds, lambda each: each.calls.total(), 1),
        "Job and Workload changes per job": medians(rounds, lambda each: each.changes.total(), 1),
        "Manager's memory after the burst (MB)": medians(rounds, lambda each: each.memory_mb or 0),
    }


def table(rounds):
    return figures.table(list(rounds[0]), rows(rounds))


def profile(rounds):
    spent = {
        f"CPU, {part} (ms)": medians(rounds, lambda each, part=part: each.cpu_ms.get(part, 0))
        for part in PARTS
    }
    return figures.table(list(rounds[0]), spent)


def calls(rounds):
    results = [result for each in rounds for result in each.values()]
    usual = {call for each in results for call, count in each.calls.items() if count >= _RARE}
    lines = {call: medians(rounds, lambda r, call=call: r.calls[call], 1) for call in sorted(usual)}
    lines["Others"] = medians(
        rounds, lambda each: sum(n for call, n in each.calls.items() if call not in usual), 1
    )
    return figures.table(list(rounds[0]), lines)


def draw(rounds, path):
    heats = list(rounds[0])
    colours = ["C1" if n == KUEUE else "C7" if n in FLOOR_OF.values() else "C0" for n in heats]
    figures.draw(heats, dict(list(rows(rounds).items())[:3]), colours, path)
