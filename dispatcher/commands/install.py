"""`hubq install`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
import yaml
from typer import Option

from dispatcher.api import names
from dispatcher.api.config import ConfigError
from dispatcher.api.meta import plain
from dispatcher.commands.common import output
from dispatcher.commands.common.errors import Failure, fail
from dispatcher.commands.common.options import (
    DryRun,
    Format,
    Kubeconfig,
    KubeContext,
    Output,
    Target,
    is_url,
    name,
)
from dispatcher.commands.common.session import Session, run_on
from dispatcher.control.crds import check_declared_kinds
from dispatcher.install import installer
from dispatcher.install.history import History
from dispatcher.install.plan import Plan
from dispatcher.runtime.config import load


class ClusterRole(StrEnum):
    HUB = "hub"
    WORKER = "worker"


def install(
    role: Annotated[ClusterRole, typer.Argument(help="What the cluster is to be.")],
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A Kueue Configuration.")] = None,
    image: Annotated[
        str, Option(metavar="REF", help="Run the program in the cluster, from this image.")
    ] = "",
    external_url: Annotated[
        str,
        Option(
            metavar="https://HOST:PORT", help="You run the program; its webhook is at this URL."
        ),
    ] = "",
    otlp_endpoint: Annotated[
        str, Option(metavar="URL", help="With --image: send traces there, by OTLP over HTTP.")
    ] = "",
    history: Annotated[
        bool, Option("--history", help="On a hub: keep a history of jobs, on a volume.")
    ] = False,
    history_database_secret: Annotated[
        str | None,
        Option(
            metavar="NAME",
            parser=name,
            help="With --image: keep it in PostgreSQL, at the `url` in this Secret.",
        ),
    ] = None,
    dry_run: DryRun = False,
    output_format: Output = Format.TEXT,
) -> None:
    output.FOR_PROGRAMS.set(output_format is Format.JSON)
    if bool(image) == bool(external_url):
        raise typer.BadParameter("give exactly one of --image and --external-url")
    if external_url and not is_url(external_url, "https"):
        raise typer.BadParameter("must be https://HOST:PORT", param_hint="--external-url")
    if otlp_endpoint and not (image and is_url(otlp_endpoint, "http", "https", with_path=True)):
        raise typer.BadParameter(
            "must be an http or https URL, and needs --image", param_hint="--otlp-endpoint"
        )
    kept = History(history_database_secret or "") if history or history_database_secret else None
    if kept and role is ClusterRole.WORKER:
        raise typer.BadParameter("is for the hub", param_hint="--history")
    if history_database_secret and not image:
        raise typer.BadParameter(
            f"needs --image: give your own {names.HISTORY} ${names.DATABASE_VARIABLE} instead",
            param_hint="--history-database-secret",
        )
    try:
        settings = load(config)
        if settings.warning:
            output.warn(settings.warning)
        program = names.MANAGER if role is ClusterRole.HUB else names.AGENT
        plan = Plan(
            program,
            settings.config,
            settings.source,
            image,
            external_url,
            otlp_endpoint,
            history=kept,
        )
        if dry_run and output_format is Format.JSON:
            return print(
                output.as_json({"apiVersion": "v1", "kind": "List", "items": plan.manifests()})
            )
        if dry_run:
            # The manifests go through JSON, or a shared part would be printed as a YAML alias.
            return print(yaml.safe_dump_all(plain(plan.manifests()), sort_keys=False), end="")
        run_on(Target(kubeconfig, context), lambda cluster: _apply(cluster, plan, config))
    except (ConfigError, installer.CannotInstall) as error:
        fail(str(error))


async def _apply(cluster: Session, plan: Plan, config_file: Path | None) -> None:
    try:
        await check_declared_kinds(cluster.client, plan.config)
    except ConfigError as error:
        raise Failure(f"{config_file}: {error}") from None
    await installer.install(cluster.client, plan, output.say)
