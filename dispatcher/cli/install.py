"""The commands that put hubq into a cluster, and take it out."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dispatcher.cli.errors import run, run_on
from dispatcher.cli.options import Context, DryRun, Kubeconfig, is_url
from dispatcher.commands.target import Target


class ClusterRole(StrEnum):
    HUB = "hub"
    WORKER = "worker"


def install(
    role: Annotated[ClusterRole, typer.Argument(help="What the cluster is to be.")],
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Kueue Configuration.")
    ] = None,
    image: Annotated[
        str, typer.Option(metavar="REF", help="Run the program in the cluster, from this image.")
    ] = "",
    external_url: Annotated[
        str,
        typer.Option(
            metavar="https://HOST:PORT", help="You run the program; its webhook is at this URL."
        ),
    ] = "",
    otlp_endpoint: Annotated[
        str, typer.Option(metavar="URL", help="With --image: send traces there, by OTLP over HTTP.")
    ] = "",
    dry_run: DryRun = False,
) -> None:
    """Install or upgrade hubq on a hub or a worker."""
    if bool(image) == bool(external_url):
        raise typer.BadParameter("give exactly one of --image and --external-url")
    if external_url and not is_url(external_url, "https"):
        raise typer.BadParameter("must be https://HOST:PORT", param_hint="--external-url")
    if otlp_endpoint and not (image and is_url(otlp_endpoint, "http", "https", with_path=True)):
        raise typer.BadParameter(
            "must be an http or https URL, and needs --image", param_hint="--otlp-endpoint"
        )
    from dispatcher.commands.install import install

    target, on_hub = Target(kubeconfig, context), role is ClusterRole.HUB
    run(lambda: install(target, on_hub, config, image, external_url, otlp_endpoint, dry_run))


def uninstall(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    delete_crds: Annotated[
        bool, typer.Option("--delete-crds", help="Also the CRDs, with all queues and Workloads.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Even though jobs run.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Take hubq out of a hub or a worker where no job runs."""
    from dispatcher.commands.uninstall import uninstall

    run_on(Target(kubeconfig, context), lambda each: uninstall(each, delete_crds, force, dry_run))
