"""`hubq install`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from dispatcher.cli.errors import explained

if TYPE_CHECKING:
    from dispatcher.install.plan import Plan


class ClusterRole(StrEnum):
    HUB = "hub"
    WORKER = "worker"


def install(
    role: Annotated[ClusterRole, typer.Argument(help="What the cluster is to be.")],
    kubeconfig: Annotated[
        Path | None, typer.Option(help="Default: $KUBECONFIG, or else ~/.kube/config.")
    ] = None,
    context: Annotated[str | None, typer.Option(help="Default: the current context.")] = None,
    config: Annotated[Path | None, typer.Option(help="A Kueue Configuration file.")] = None,
    image: Annotated[
        str, typer.Option(metavar="REF", help="Run the program in the cluster, from this image.")
    ] = "",
    external_url: Annotated[
        str,
        typer.Option(
            metavar="https://HOST:PORT", help="You run the program; its webhook is at this URL."
        ),
    ] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the YAML.")] = False,
) -> None:
    """Install or upgrade hubq on a hub or a worker."""
    if bool(image) == bool(external_url):
        raise typer.BadParameter("give exactly one of --image and --external-url")
    if external_url and not _is_plain_https(external_url):
        raise typer.BadParameter("must be https://HOST:PORT", param_hint="--external-url")

    import anyio
    import yaml

    from dispatcher.api import names
    from dispatcher.api.config import ConfigError
    from dispatcher.api.meta import plain
    from dispatcher.control.settings import load
    from dispatcher.install.installer import CannotInstall
    from dispatcher.install.plan import Plan
    from dispatcher.kube.errors import KubeError
    from dispatcher.kube.kubeconfig import BadKubeconfig

    with explained(ConfigError, BadKubeconfig, CannotInstall, KubeError):
        settings = load(config)
        if settings.warning:
            typer.echo(f"warning: {settings.warning}", err=True)
        program = names.MANAGER if role is ClusterRole.HUB else names.AGENT
        plan = Plan(program, settings.config, settings.source, image, external_url)
        if dry_run:
            # By way of JSON, so that no part is shared and printed as a YAML alias.
            manifests = plain(plan.manifests())
            typer.echo(yaml.safe_dump_all(manifests, sort_keys=False), nl=False)
        else:
            anyio.run(_apply, plan, kubeconfig, context)


async def _apply(plan: "Plan", kubeconfig: Path | None, context: str | None) -> None:
    from dispatcher.install import installer
    from dispatcher.kube import credentials
    from dispatcher.kube.client import Client
    from dispatcher.kube.transport import connect

    async with connect(await credentials.from_kubeconfig(kubeconfig, context)) as transport:
        await installer.install(Client(transport), plan, typer.echo)


def _is_plain_https(text: str) -> bool:
    try:
        url = urlsplit(text)
        extras = url.username or url.path.strip("/") or url.query or url.fragment
        return url.scheme == "https" and bool(url.hostname) and url.port != 0 and not extras
    except ValueError:
        return False
