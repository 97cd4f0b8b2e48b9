"""The results of one run, by the name of each heat, as a table, against the targets, and drawn."""

from tests import figures

FLOOR_OF = {"AllAtOnce": "Floor, 3 copies", "BestFit": "Floor, 1 copy"}
MOST_CHANGES = {"AllAtOnce": 28, "BestFit": 22}


def rows(results):
    measures = {
        "Latency, median (ms)": lambda each: round(each.latency_ms),
        "Burst (jobs/s)": lambda each: round(each.jobs_per_second, 1),
        "Job and Workload changes per job": lambda each: round(each.changes.total(), 1),
        "Manager's memory after the burst (MB)": lambda each: round(each.memory_mb or 0) or "",
    }
    return {title: list(map(measure, results.values())) for title, measure in measures.items()}


def table(results):
    return figures.table(list(results), rows(results))


def profile(results):
    spent = {
        part: [round(each.cpu_ms[part]) if part in each.cpu_ms else "" for each in results.values()]
        for part in ("API servers", "etcd", "manager", "agents", "the rest")
    }
    return figures.table(list(results), {f"CPU, {part} (ms)": row for part, row in spent.items()})


def verdicts(results):
    lines = []
    for strategy, floor in FLOOR_OF.items():
        ours, least = results[strategy], results[floor]
        latency = ours.latency_ms / least.latency_ms
        burst = ours.jobs_per_second / least.jobs_per_second
        changes, most = ours.changes.total(), MOST_CHANGES[strategy]
        lines += (
            f"{'met   ' if met else 'MISSED'} {strategy}: {what}"
            for met, what in (
                (latency <= 2, f"latency {latency:.2f} of the floor's, at most 2"),
                (burst >= 0.65, f"burst {burst:.2f} of the floor's, at least 0.65"),
                (changes <= most, f"{changes:.1f} changes per job, at most {most}"),
                (ours.memory_mb <= 130, f"{ours.memory_mb:.0f} MB, at most 130"),
            )
        )
    return "\n".join(lines)


def draw(results, path):
    colours = ["C0" if name in FLOOR_OF else "C1" if name == "Kueue" else "C7" for name in results]
    figures.draw(list(results), dict(list(rows(results).items())[:3]), colours, path)
