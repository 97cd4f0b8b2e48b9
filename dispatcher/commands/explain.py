"""`hubq explain`."""

from collections.abc import Iterator
from datetime import timedelta

from dispatcher.api import history
from dispatcher.commands.common import explanations, output, submissions, tables
from dispatcher.commands.common.explanations import Explanation
from dispatcher.commands.common.options import Cycle, Format, JobReference, Namespace, Output
from dispatcher.commands.common.session import Session
from dispatcher.history.records import JobRecord
from dispatcher.kube.clock import wall_clock


async def explain(
    hub: Session,
    job: JobReference,
    cycle: Cycle = None,
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    """A job that is gone is looked up in the history."""
    found = await submissions.find_present_or_past(hub, namespace, job, prefer_running=False)
    if cycle:
        record = await submissions.record_of(hub, found)
        chosen = submissions.cycle_of(record, cycle, job)
        assert record is not None
        explanation = explanations.of_cycle(record, chosen)
    elif isinstance(found, JobRecord):
        explanation = explanations.of_past(found)
    else:
        explanation = await explanations.of_present(hub, found)
    as_json = output_format is Format.JSON
    print(output.as_json(explanation) if as_json else "\n".join(_lines(explanation)))


def _lines(explanation: Explanation) -> Iterator[str]:
    # The hub's own reason for waiting introduces those of the workers.
    before = 1 if explanation.state == "Waiting" else 0
    first, others = explanation.details[:before], explanation.details[before:]
    yield from map(output.fitted, (explanation.summary, *first))
    for name, reason in explanation.workers.items():
        yield output.fitted(f"{name}: {reason}", indent=2)
    yield from map(output.fitted, others)
    if explanation.past_cycles:
        yield ""
        rows = map(_cycle_row, explanation.past_cycles)
        yield tables.table(["PAST CYCLE", "WORKER", "RAN", "ENDED", "WHY"], rows)
    if explanation.trace_id:
        yield f"\nTrace id: {explanation.trace_id}"


def _cycle_row(cycle: history.PastCycle) -> tuple[object, ...]:
    ran = None if cycle.seconds_run is None else output.length(timedelta(seconds=cycle.seconds_run))
    ago = f"{output.length(wall_clock() - cycle.ended)} ago"
    return cycle.number, cycle.cluster, ran, ago, cycle.message or cycle.reason
