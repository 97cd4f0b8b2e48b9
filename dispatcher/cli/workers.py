"""The commands for a fleet's operator."""

import re
from pathlib import Path
from typing import Annotated

import typer

from dispatcher.cli import options
from dispatcher.cli.errors import run_on
from dispatcher.cli.options import (
    AllNamespaces,
    Context,
    DryRun,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    Timeout,
    Worker,
)
from dispatcher.commands.target import Target

_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}=({_WORD})?"


def _label(text: str) -> str:
    if not re.fullmatch(_LABEL, text):
        raise typer.BadParameter(f"{text[:100]!r} is not a Kubernetes label such as region=eu")
    return text


def _local_queue(text: str) -> tuple[str, str]:
    namespace, slash, name = text.partition("/")
    if not slash:
        raise typer.BadParameter("must be NAMESPACE/NAME", param_hint="--queue")
    return options.name(namespace), options.name(name)


def join(
    name: Worker,
    worker_kubeconfig: Annotated[
        Path, typer.Option(metavar="FILE", help="That of the worker's admin. It is not stored.")
    ],
    worker_context: Context = None,
    server: Annotated[
        str, typer.Option(metavar="URL", help="Where the hub reaches the worker, if not as you do.")
    ] = "",
    certificate_authority: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CA of --server, if it is another.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", parser=_label, help="For jobs to select it by."),
    ] = None,
    fleet: Annotated[
        str | None,
        typer.Option(
            metavar="CONFIG",
            parser=options.name,
            help="Its MultiKueueConfig. Default: the only one.",
        ),
    ] = None,
    queue: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMESPACE/NAME", help="Also make this LocalQueue on both sides. Repeatable."
        ),
    ] = None,
    timeout: Timeout = "2m",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    dry_run: DryRun = False,
) -> None:
    """Register a worker with the hub. Safe to repeat."""
    if server and not options.is_url(server, "https", with_path=True):
        raise typer.BadParameter("must be an https URL", param_hint="--server")
    name, local_queues = options.name(name), [_local_queue(each) for each in queue or () if each]
    worker = Target(worker_kubeconfig, worker_context, "--worker-kubeconfig and --worker-context")
    labels = dict(each.split("=") for each in label or ())
    from dispatcher.commands.join import JoinRequest, join

    request = JoinRequest(
        name,
        worker,
        server,
        labels,
        fleet or "",
        local_queues,
        options.seconds(timeout),
        dry_run,
        certificate_authority,
    )
    run_on(Target(kubeconfig, context), lambda hub: join(hub, request))


def leave(
    name: Worker,
    force: Annotated[
        bool, typer.Option("--force", help="Give up on it if it does not answer.")
    ] = False,
    timeout: Timeout = "10m",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    dry_run: DryRun = False,
) -> None:
    """Drain a worker, and undo its join."""
    seconds = options.seconds(timeout)
    from dispatcher.commands.leave import leave

    run_on(Target(kubeconfig, context), lambda hub: leave(hub, name, force, seconds, dry_run))


def cordon(
    name: Worker, kubeconfig: Kubeconfig = None, context: Context = None, dry_run: DryRun = False
) -> None:
    """Send a worker no new jobs."""
    from dispatcher.commands.cordon import cordon

    run_on(Target(kubeconfig, context), lambda hub: cordon(hub, name, dry_run))


def drain(
    name: Worker,
    timeout: Timeout = "10m",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    dry_run: DryRun = False,
) -> None:
    """Move a worker's jobs away, and wait for that.

    Each starts afresh on its new worker.
    """
    seconds = options.seconds(timeout)
    from dispatcher.commands.cordon import drain

    run_on(Target(kubeconfig, context), lambda hub: drain(hub, name, seconds, dry_run))


def uncordon(
    name: Worker, kubeconfig: Kubeconfig = None, context: Context = None, dry_run: DryRun = False
) -> None:
    """Send a worker jobs again."""
    from dispatcher.commands.cordon import uncordon

    run_on(Target(kubeconfig, context), lambda hub: uncordon(hub, name, dry_run))


def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Show it anew as it changes.")
    ] = False,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the workers and the queues.

    The namespace only chooses which LocalQueues are named.
    """
    from dispatcher.commands.status import status

    chosen, as_json = "" if all_namespaces else namespace, output is Format.JSON
    run_on(Target(kubeconfig, context), lambda hub: status(hub, chosen, as_json, watch))


def doctor(
    output: Output = Format.TEXT, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Find what would strand a job, and how to fix it.

    It exits with 1 if it finds anything.
    """
    from dispatcher.commands.doctor import doctor

    run_on(Target(kubeconfig, context), lambda hub: doctor(hub, output is Format.JSON))
