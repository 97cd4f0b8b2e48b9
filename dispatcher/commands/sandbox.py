"""`hubq sandbox`."""

import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from dispatcher.api.config import ConfigError, document_in
from dispatcher.commands.common import output
from dispatcher.commands.common.errors import fail
from dispatcher.kube.errors import KubeError
from dispatcher.kube.tasks import first_of
from dispatcher.runtime.config import load
from dispatcher.sandbox import background, binaries
from dispatcher.sandbox.errors import SandboxError

sandbox = typer.Typer()

_DEMO_WORKERS = 3
_NO_KUBELET = "There is no kubelet: a stand-in moves pods through their phases, and runs nothing."


@sandbox.command()
def up(
    workers: Annotated[int, typer.Option(min=1, max=20, help="About 500 MB each.")] = 3,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A Kueue Configuration, for the manager and the agents."),
    ] = None,
    nodes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The Nodes of each worker.")
    ] = None,
    scheduler: Annotated[
        bool, typer.Option(help="Without it, a pod is bound whether or not it fits.")
    ] = True,
) -> None:
    """Start a hub, workers and Jaeger in the background."""
    with _explained(SandboxError):
        _describe(_start(workers, _settings_in(config), nodes, scheduler))


@sandbox.command()
def down() -> None:
    """Stop the sandbox and delete its data."""

    with _explained(SandboxError):
        typer.echo("Stopped the sandbox." if background.stop() else "No sandbox is running.")


@sandbox.command()
def demo() -> None:
    """Watch a team take back its GPUs, and gangs pass over a worker that has no rack for them."""
    from dispatcher.sandbox.demo_table import show_demo

    with _explained(SandboxError, KubeError):
        found = background.find()
        if found and len(found.workers) < _DEMO_WORKERS:
            raise SandboxError("the demo needs three workers: run `hubq sandbox down` first")
        fleet = found or _start(_DEMO_WORKERS, {})
        try:
            typer.echo(f"\n{_NO_KUBELET}")
            trace_url = show_demo(fleet)
        except BaseException:
            if not found:
                background.stop(keep_files=True)
            raise
    _describe(fleet)
    typer.echo(f"\nThe fleet, its teams and these jobs in a browser:\n{fleet.ui_url}")
    typer.echo(f"\nThe trace of the Job that moved:\n{trace_url}")


@contextmanager
def _explained(*expected: type[Exception]) -> Iterator[None]:
    try:
        yield
    except* expected as failures:
        fail(str(first_of(failures)))


def _settings_in(path: Path | None) -> dict[str, Any]:

    with _explained(ConfigError):
        settings = load(path)
    if settings.warning:
        output.warn(settings.warning)
    return dict(document_in(settings.source))


def _start(
    workers: int, settings: dict[str, Any], node_file: Path | None = None, scheduler: bool = True
) -> background.Description:
    from dispatcher.sandbox import nodes

    layout = nodes.Layout(nodes.read(node_file or nodes.DEFAULT_FILE), scheduler)

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # These signals clean up as Ctrl-C does.
    if not binaries.present():
        typer.echo("Downloading Kubernetes, etcd and Jaeger from conda-forge (170 MB, once)")
        binaries.fetch()
    began = time.monotonic()
    return background.start(
        workers,
        settings,
        layout,
        lambda step: typer.echo(f"{time.monotonic() - began:3.0f}s  {step}"),
    )


def _describe(fleet: background.Description) -> None:

    hub, tools = (
        shlex.quote(str(path)) for path in (background.kubeconfig("hub"), binaries.directory())
    )
    typer.echo(
        f"\nThe sandbox is running, until `hubq sandbox down`.\n{_NO_KUBELET}\n\n"
        f"  export KUBECONFIG={hub}\n"
        f'  export PATH="$PATH":{tools}  # for kubectl\n\n'
        "Queue:   user-queue, in the namespace default\n"
        f"Page:    {fleet.ui_url}\n"
        f"Jaeger:  {fleet.jaeger_url}"
    )
    for name in fleet.workers:
        typer.echo(f"{name}: {background.kubeconfig(name)}")
