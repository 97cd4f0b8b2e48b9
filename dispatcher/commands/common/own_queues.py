"""Shows a namespace's queues, for `hubq status`."""

from collections.abc import Iterator, Sequence

import anyio

from dispatcher.commands.common import output, overviews, tables
from dispatcher.commands.common.session import Session
from dispatcher.overview.queues import QueueOverview

_REFRESH_SECONDS = 2
_HEADINGS = ("QUEUE", "WAITING", "RUNNING", "FLAVOR", "RESOURCE", "QUOTA", "USED", "CAN BORROW")
_FLAVOR = _HEADINGS.index("FLAVOR")


async def show(hub: Session, namespace: str, watch: bool, as_json: bool) -> None:
    shown = None
    while watch or shown is None:
        queues = await overviews.queues(hub, namespace)
        if queues != shown:
            status = {"warnings": [], "workers": [], "queues": [], "localQueues": queues}
            text = output.as_json(status) if as_json else _text(queues, namespace)
            print(output.redrawn(text, watch and not as_json, is_first=shown is None), flush=True)
            shown = queues
        await anyio.sleep(_REFRESH_SECONDS * watch)


def _text(queues: Sequence[QueueOverview], namespace: str) -> str:
    if not queues:
        return f"Namespace {namespace} has no LocalQueue: choose your team's with --namespace."
    lines = [_HEADINGS, *(line for each in queues for line in _lines(each))]
    if len({amount.flavor for each in queues for amount in each.amounts}) < 2:
        lines = [(*line[:_FLAVOR], *line[_FLAVOR + 1 :]) for line in lines]
    table = tables.table(list(map(str, lines[0])), lines[1:])
    return "\n".join([table, *(output.fitted(note) for each in queues for note in _notes(each))])


def _lines(queue: QueueOverview) -> Iterator[Sequence[object]]:
    head: Sequence[object] = queue.name, queue.waiting, queue.running
    amounts = [
        a for a in queue.amounts if any(n and n.value for n in (a.quota, a.used, a.borrowable))
    ]
    for each in amounts:
        borrowable = each.borrowable if each.quota is not None else None
        yield *head, each.flavor, each.resource, each.quota, each.used, borrowable
        head = (tables.BLANK,) * 3
    if not amounts:
        yield *head, *[None] * 5


def _notes(queue: QueueOverview) -> Iterator[str]:
    if queue.problem:
        yield f"{queue.name} admits nothing: {queue.problem}"
    if others := max(0, queue.waiting_in_all - queue.waiting):
        yield f"{queue.name} shares its quota with other queues, where {others} more wait."
    if not (queue.flavors or queue.problem):
        yield f"The quota of {queue.name} is not known, since the manager does not answer."
