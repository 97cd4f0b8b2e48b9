"""Shows the demo: a timeline that grows, above a table that changes."""

import time

import anyio
from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from dispatcher.sandbox import demo
from dispatcher.sandbox.background import Description
from dispatcher.sandbox.demo import Row

_STYLES = {
    "queued": "yellow",
    "offered": "cyan",
    "running": "green",
    "evicted": "red",
    "re-admitted": "green",
    "completed": "blue",
}


def show_demo(sandbox: Description) -> str:
    """Show the demo, and return the URL of its trace."""
    console, began = Console(highlight=False), time.monotonic()
    rows: dict[str, Row] = {}

    def narrate(line: str) -> None:
        console.print(Text(f"\n{line}", "bold"))

    def show(row: Row) -> None:
        earlier, rows[row.job] = rows.get(row.job), row
        if earlier is None or earlier.state != row.state:
            when = f"{time.monotonic() - began:5.1f}s  {row.job:<11}"
            console.print(Text.assemble(when, (f"{row.state:<12}", _STYLES[row.state]), row.worker))
        live.update(_table(rows))

    with Live(console=console, refresh_per_second=8) as live:
        return anyio.run(demo.play, sandbox, narrate, show)


def _table(rows: dict[str, Row]) -> Table:
    table = Table("Job", "State", "Worker", "Cycle", "Why", box=box.SIMPLE_HEAD)
    for job, state, worker, cycle, detail in rows.values():
        table.add_row(
            Text(job), Text(state, _STYLES[state]), Text(worker), str(cycle), Text(detail)
        )
    return table
