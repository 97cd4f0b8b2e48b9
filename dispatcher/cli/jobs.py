"""The commands for people who submit jobs."""

from typing import Annotated

import typer

from dispatcher.cli.errors import run_on
from dispatcher.cli.options import (
    AllNamespaces,
    Context,
    Format,
    JobReference,
    Kubeconfig,
    Namespace,
    Output,
)
from dispatcher.commands.target import Target

_MAX = 2**31 - 1


def jobs(
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List jobs, with where each runs or its place in the queue."""
    from dispatcher.commands.jobs import jobs

    chosen, as_json = "" if all_namespaces else namespace, output is Format.JSON
    run_on(Target(kubeconfig, context), lambda hub: jobs(hub, chosen, as_json))


def explain(
    job: JobReference,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a job waits, or where it runs and how its pods are."""
    from dispatcher.commands.explain import explain

    as_json = output is Format.JSON
    run_on(Target(kubeconfig, context), lambda hub: explain(hub, namespace, job, as_json))


def logs(
    job: JobReference,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Wait for the job, and stream until it ends.")
    ] = False,
    tail: Annotated[
        int,
        typer.Option(
            metavar="N", min=-1, max=_MAX, show_default=False, help="Only the last N lines."
        ),
    ] = -1,
    container: Annotated[
        str, typer.Option("--container", "-c", metavar="NAME", help="Default: the first.")
    ] = "",
    index: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=_MAX, help="The pod with this index.")
    ] = None,
    previous: Annotated[
        bool, typer.Option("--previous", "-p", help="The try before: an earlier container or pod.")
    ] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a job's log, from whichever worker runs it."""
    from dispatcher.commands.logs import logs
    from dispatcher.jobs.log_source import LogRequest

    request = LogRequest(follow, previous, container, index, None if tail < 0 else tail)
    run_on(Target(kubeconfig, context), lambda hub: logs(hub, namespace, job, request))
