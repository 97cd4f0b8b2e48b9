"""`hubq team`: sets teams up on the hub, and shows how they share the fleet."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated

import msgspec
import typer
from typer import Option

from dispatcher.api import amounts, names
from dispatcher.api.amounts import Amount
from dispatcher.api.meta import DNS_LABEL, Key
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import DEFAULT_FLAVOR, AdmissionCheck, ClusterQueue, Cohort, LocalQueue
from dispatcher.commands.common import first_queue, options, output, tables
from dispatcher.commands.common import fleet as fleets
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import DryRun, Format, Output
from dispatcher.commands.common.session import Session
from dispatcher.install import queues, teams
from dispatcher.kube.client import Scope
from dispatcher.kube.manifests import labelled
from dispatcher.placement.capacity import auto_quota, shares
from dispatcher.placement.managed.settings import SYSTEM_PREFIXES, is_managed
from dispatcher.queueing.quota import is_unlimited, nominal_in
from dispatcher.queueing.totals import reserved_in

team = typer.Typer()


def _namespace(text: str) -> str:
    if len(text) > 63 or not re.fullmatch(DNS_LABEL, text):
        raise typer.BadParameter(f"{text[:100]!r} is not up to 63 lower-case letters, digits and -")
    return text


def _weight(text: str) -> str:
    if text and not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", text):
        raise typer.BadParameter(f"{text[:100]!r} is not a number such as 2 or 0.5")
    return text


@team.command("add")
async def add(
    hub: Session,
    name: Annotated[
        str, typer.Argument(metavar="NAME", parser=_namespace, help="That of its ClusterQueue.")
    ],
    quota: Annotated[
        list[str],
        Option(
            metavar=options.AMOUNT,
            parser=options.amount,
            help="What is the team's own. N may be a percentage of the fleet. Repeatable.",
        ),
    ],
    flavor: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            parser=options.name,
            help="A flavor that it may use. Repeatable. Default: all.",
        ),
    ] = None,
    borrowing_limit: Annotated[
        list[str] | None,
        Option(
            metavar=options.AMOUNT,
            parser=options.amount,
            help="The most that it may borrow, of each flavor if none is named. Repeatable.",
        ),
    ] = None,
    weight: Annotated[
        str,
        Option(metavar="N", parser=_weight, help="Its weight, if fairSharing is on. Default: 1."),
    ] = "",
    namespace: Annotated[
        str | None,
        Option(
            "--namespace", "-n", metavar="NAME", parser=_namespace, help="Default: the team's name."
        ),
    ] = None,
    queue: Annotated[
        str,
        Option(
            metavar="NAME",
            parser=options.name,
            help="Its LocalQueue. Jobs without a queue label go to `default`.",
        ),
    ] = names.DEFAULT,
    fleet: Annotated[
        str | None,
        Option(
            metavar="CONFIG",
            parser=options.name,
            help="Its MultiKueueConfig, if there are several.",
        ),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Make a team's namespace and queues, or replace its settings."""
    own, limits = (
        options.amounts_in(quota, "--quota"),
        options.amounts_in(borrowing_limit, "--borrowing-limit"),
    )
    wanted = teams.Team(name, namespace or name, own, limits, weight)
    await hub.manager_namespace()
    if (
        fleet
        and (known := [each.name for each in await hub.all(MultiKueueConfig)])
        and fleet not in known
    ):
        raise Failure(f"there is no MultiKueueConfig {fleet}, only {', '.join(known[:10])}")
    whole = await fleets.offered_to_teams(hub, fleet or await fleets.usual_config(hub))
    offered = whole._replace(flavors=_flavors_for(wanted, flavor or (), whole.flavors))
    local_queue = Key(wanted.namespace, queue)
    await _validate(hub, wanted, offered, local_queue)
    changes = Changes(hub.client, "hub", dry_run)
    if DEFAULT_FLAVOR in offered.flavors:
        await changes.ensure(queues.kueue("ResourceFlavor", DEFAULT_FLAVOR))
    await changes.ensure(teams.cohort(offered))
    await changes.apply(queues.namespace(wanted.namespace))
    for former in await hub.all(LocalQueue, Scope(labels=teams.FROM_TEAM)):
        if former.spec.cluster_queue == name and former.key != local_queue:
            await changes.delete(former)
    for manifest in (
        teams.cluster_queue(wanted, offered),
        queues.local_queue(queue, wanted.namespace, name),
    ):
        await changes.apply(labelled(manifest, teams.FROM_TEAM))
    await first_queue.widen(changes, whole)
    for doubt in _doubts(wanted, whole, await hub.all(MultiKueueCluster)):
        output.warn(doubt)
    if not dry_run:
        label = "" if queue == names.DEFAULT else f" with the label {names.QUEUE}={queue}"
        output.say(
            f"Team {name} is set up. It submits jobs to namespace {wanted.namespace}{label}."
        )


def _flavors_for(wanted: teams.Team, chosen: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the flavors that a team may use, those that it has quota in first."""
    named = [each.flavor for each in (*wanted.quota, *wanted.borrowing_limits) if each.flavor]
    for name in (each for each in (*chosen, *named) if each not in known):
        raise Failure(
            f"the hub has no ResourceFlavor {name}, only {', '.join(known[:10])}: create it first"
        )
    for name in (each for each in named if chosen and each not in chosen):
        raise Failure(f"it is given flavor {name}, which --flavor leaves out: add that")
    own = [each.flavor for each in wanted.quota if each.flavor]
    flavors = list(dict.fromkeys((*own, *(chosen or known))))
    for amount in (each for each in wanted.quota if not (each.flavor or each.is_percentage)):
        if len(flavors) > 1:
            raise Failure(
                f"{amount} could be of {' or '.join(flavors[:10])}: "
                f"name one, as in --quota {flavors[0]}:{amount}"
            )
    return flavors


def _doubts(
    wanted: teams.Team, fleet: teams.Fleet, workers: list[MultiKueueCluster]
) -> Iterator[str]:
    """Yield what looks like a mistake, but is none if the fleet is still to grow."""
    if not any(map(is_managed, workers)):
        yield "no worker is managed, so each needs the team's queues: see `hubq join --managed`"
        return
    for amount in (*wanted.quota, *wanted.borrowing_limits):
        if amount.resource not in fleet.resources:
            yield f"no worker has {amount.resource}, only {', '.join(sorted(fleet.resources))}"
    for amount in wanted.quota if fleet.capacity else ():
        alike = (slot for slot in fleet.capacity if amounts.applying_to(slot, [amount]))
        most = max(map(fleet.capacity.__getitem__, alike), default=0)
        if most and (
            amount.out_of(most) > most or (amount.is_percentage and not amount.out_of(most))
        ):
            whole, share = (Quantity.of(amount.resource, n) for n in (most, amount.out_of(most)))
            yield f"{amount} comes to {share}, and the fleet has {whole}"


async def _validate(hub: Session, wanted: teams.Team, fleet: teams.Fleet, local_queue: Key) -> None:
    """Refuse what cannot work before anything is changed."""
    if not wanted.quota:
        raise Failure("--quota is empty: give 0 of a resource to a team that only borrows")
    for limit in (each for each in wanted.borrowing_limits if each.is_percentage):
        raise Failure(f"a borrowing limit cannot be a percentage: give {limit} as an amount")
    if (
        wanted.namespace.startswith(SYSTEM_PREFIXES)
        or wanted.namespace == await hub.manager_namespace()
    ):
        raise Failure(f"{wanted.namespace} is a system namespace: choose another with --namespace")
    earlier = await hub.client.get(ClusterQueue, Key("", wanted.name))
    if earlier and not teams.FROM_TEAM.items() <= earlier.labels.items():
        raise Failure(
            f"ClusterQueue {wanted.name} was not made by this command: choose another name"
        )
    local = await hub.client.get(LocalQueue, local_queue)
    if local and local.spec.cluster_queue != wanted.name:
        raise Failure(
            f"LocalQueue {local_queue} leads to ClusterQueue {local.spec.cluster_queue}: "
            "choose another with --queue or --namespace"
        )
    cohort = await hub.client.get(Cohort, Key("", fleet.name))
    if (
        cohort
        and auto_quota.asked_by(cohort) != "Automated"
        and any(a.is_percentage for a in wanted.quota)
    ):
        raise Failure(
            f"Cohort {fleet.name} does not follow the fleet, which a percentage needs: "
            f"annotate it with {names.QUOTA_MANAGEMENT}=Automated"
        )


class ShareRow(msgspec.Struct, rename="camel"):
    flavor: str
    resource: str
    share: Quantity
    # The percentage of the fleet that the share is, if it follows the fleet.
    percentage: str | None
    used: Quantity
    borrowed: Quantity


class TeamRow(msgspec.Struct, rename="camel"):
    name: str
    cohort: str
    weight: Quantity
    waiting: int
    running: int
    shares: list[ShareRow]


@team.command("list")
async def list_teams(
    hub: Session,
    only: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", parser=options.name, help="Default: all."),
    ] = None,
    output_format: Output = Format.TEXT,
) -> None:
    """Show each team's share, use, borrowing and backlog."""
    dispatching = {each.name for each in await hub.all(AdmissionCheck) if each.dispatches}
    found = [
        q for q in await hub.all(ClusterQueue) if any(r.name in dispatching for r in q.check_rules)
    ]
    for name in sorted(set(only or ()) - {each.name for each in found}):
        raise Failure(f"there is no team {name}: see `hubq team list`")
    rows = [_team_row(each) for each in found if not only or each.name in only]
    if output_format is Format.JSON:
        print(output.as_json({"teams": rows}))
    elif rows:
        headings = ["TEAM", "RUNNING", "WAITING", "FLAVOR", "RESOURCE", "SHARE", "USED", "BORROWED"]
        print(tables.table(headings, (line for row in rows for line in _lines(row))))
    else:
        output.remark("There is no team: add one with `hubq team add`.")


def _team_row(queue: ClusterQueue) -> TeamRow:
    nominal, used, percentages = (
        nominal_in(queue.spec.resource_groups),
        reserved_in(queue),
        _percentages(queue),
    )
    rows = []
    for slot, size in nominal.items():
        percentage = amounts.applying_to(slot, percentages)
        if (size or used[slot] or (percentage and percentage.flavor)) and not is_unlimited(
            slot.resource, size
        ):
            share, taken, borrowed = (
                Quantity.of(slot.resource, each)
                for each in (size, used[slot], max(0, used[slot] - size))
            )
            rows.append(ShareRow(*slot, share, percentage and percentage.text, taken, borrowed))
    spec, status = queue.spec, queue.status
    running = status.admitted_workloads or 0
    # A job that has quota and no worker yet waits too.
    waiting = (status.pending_workloads or 0) + (status.reserving_workloads or 0) - running
    return TeamRow(queue.name, spec.cohort_name, spec.fair_sharing.weight, waiting, running, rows)


def _percentages(queue: ClusterQueue) -> list[Amount]:
    with suppress(ValueError):  # `hubq doctor` reports it.
        return shares.share_of(queue)
    return []


def _lines(row: TeamRow) -> Iterator[Sequence[object]]:
    head: Sequence[object] = row.name, row.running, row.waiting
    for each in row.shares:
        share = f"{each.share} ({each.percentage})" if each.percentage else each.share
        yield *head, each.flavor, each.resource, share, each.used, each.borrowed
        head = (tables.BLANK,) * 3
    if not row.shares:
        yield *head, *[None] * 5
