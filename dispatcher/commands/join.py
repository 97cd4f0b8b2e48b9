"""`hubq join`: registers a worker with the hub."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dispatcher.api import amounts, names
from dispatcher.api.meta import Key
from dispatcher.commands.common import (
    options,
)
from dispatcher.commands.common.options import DryRun, KubeContext, Target, Timeout
from dispatcher.commands.common.registration import JoinRequest, register
from dispatcher.commands.common.session import Session
from dispatcher.placement.managed.settings import AllowedNamespaces

_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}=({_WORD})?"


def _label(text: str) -> str:
    if not re.fullmatch(_LABEL, text):
        raise typer.BadParameter(f"{text[:100]!r} is not a Kubernetes label such as region=eu")
    return text


def _local_queue(text: str) -> str:
    if text and text.count("/") != 1:
        raise typer.BadParameter("must be NAMESPACE/NAME")
    return text and "/".join(map(options.name, text.split("/")))


def _namespaces(text: str) -> str:
    try:
        AllowedNamespaces.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text.strip()


def _server(text: str) -> str:
    if text and not options.is_url(text, "https", with_path=True):
        raise typer.BadParameter("must be an https URL")
    return text


async def join(
    hub: Session,
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", parser=options.name, help="The worker's name on the hub."),
    ],
    worker_kubeconfig: Annotated[
        Path, Option(metavar="FILE", help="That of the worker's admin. It is not stored.")
    ],
    worker_context: KubeContext = None,
    server: Annotated[
        str,
        Option(
            metavar="URL",
            parser=_server,
            help="Where the hub reaches the worker, if not as you do.",
        ),
    ] = "",
    certificate_authority: Annotated[
        Path | None, Option(metavar="FILE", help="The CA of --server, if it is another.")
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", parser=_label, help="For jobs to select it by."),
    ] = None,
    fleet: Annotated[
        str | None,
        Option(
            metavar="CONFIG",
            parser=options.name,
            help="Its MultiKueueConfig, if not the usual one.",
        ),
    ] = None,
    queue: Annotated[
        list[str] | None,
        Option(
            metavar="NAMESPACE/NAME",
            parser=_local_queue,
            help="Also make this LocalQueue, and what it needs on both sides. Repeatable.",
        ),
    ] = None,
    managed: Annotated[
        bool | None,
        Option(
            "--managed/--no-managed",
            show_default=False,
            help="Let the hub keep its queues and namespaces, and send what jobs need.",
        ),
    ] = None,
    namespaces: Annotated[
        str | None,
        Option(
            metavar="A,B,TEAM-*",
            parser=_namespaces,
            help="The only namespaces that the hub may use there. '' allows all but the system's.",
        ),
    ] = None,
    quota: Annotated[
        list[str] | None,
        Option(
            metavar=options.AMOUNT,
            parser=options.amount,
            help="What a managed worker lends, if not all that it has. Repeatable. '' undoes it.",
        ),
    ] = None,
    timeout: Timeout = "2m",
    dry_run: DryRun = False,
) -> None:
    worker = Target(worker_kubeconfig, worker_context, "--worker-kubeconfig and --worker-context")
    labels = dict(each.split("=") for each in label or ())
    keys = [Key(*each.split("/")) for each in queue or () if each]
    seconds = options.seconds(timeout)
    request = JoinRequest(name, worker, server, labels, fleet or "", keys, seconds, dry_run)
    given = {
        names.MANAGED_WORKER: None if managed is None else str(managed).lower(),
        names.NAMESPACES: namespaces,
        names.QUOTA: quota and amounts.as_text(options.amounts_in(quota, "--quota")),
    }
    settings = {key: text for key, text in given.items() if isinstance(text, str)}
    await register(hub, request._replace(authority=certificate_authority, settings=settings))
