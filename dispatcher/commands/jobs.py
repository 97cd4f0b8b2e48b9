"""`hubq jobs`."""

from datetime import datetime

import msgspec

from dispatcher.commands.common import output, submissions
from dispatcher.commands.common.options import AllNamespaces, Format, Namespace, Output
from dispatcher.commands.common.session import Session
from dispatcher.commands.common.submissions import QueuePosition, Submitted
from dispatcher.kube.clock import wall_clock


class JobRow(msgspec.Struct):
    namespace: str
    name: str
    kind: str
    state: str
    queue: str
    position: int | None
    cluster: str | None
    created: datetime
    reason: str | None


async def jobs(
    hub: Session,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output_format: Output = Format.TEXT,
) -> None:
    namespace = "" if all_namespaces else namespace or hub.credentials.namespace
    found = await submissions.all_in(hub, namespace)
    waiting = any(each.state == "Waiting" for each in found)
    positions = await submissions.positions(hub, namespace) if waiting else {}
    rows = [_row(each, positions) for each in found]
    rows.sort(key=lambda row: (row.namespace, row.created, row.name))
    if output_format is Format.JSON:
        print(output.as_json({"jobs": rows}))
    elif rows:
        print(_table(rows, with_namespace=not namespace))
    else:
        output.remark(f"No jobs in namespace {namespace}." if namespace else "No jobs.")


def _row(submitted: Submitted, positions: dict[str, QueuePosition]) -> JobRow:
    subject, workload = submitted.subject, submitted.workload
    kind, _, name = submitted.reference.partition("/")
    position = positions.get(workload.uid) if workload else None
    return JobRow(
        subject.namespace,
        name,
        kind,
        submitted.state,
        submitted.queue,
        position.number if position else None,
        (workload.status.cluster_name or None) if workload else None,
        subject.metadata.creation_timestamp or wall_clock(),
        submitted.reason,
    )


def _table(rows: list[JobRow], with_namespace: bool) -> str:
    now, first = wall_clock(), 0 if with_namespace else 1
    headings = ["NAMESPACE", "NAME", "STATE", "QUEUE", "POSITION", "CLUSTER", "AGE"]
    cells = (
        (
            r.namespace,
            f"{r.kind}/{r.name}",
            f"{r.state},{r.reason}" if r.reason else r.state,
            r.queue,
            r.position,
            r.cluster,
            output.length(now - r.created),
        )
        for r in rows
    )
    return output.table(headings[first:], (each[first:] for each in cells))
