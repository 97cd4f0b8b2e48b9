"""Builds a team's ClusterQueue and the Cohort above it, whose quota follows the fleet."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dispatcher.api import amounts, names
from dispatcher.api.amounts import Amount
from dispatcher.api.documents import Json, put
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import UNLIMITED
from dispatcher.install import queues
from dispatcher.queueing.quota import FlavorResource, Usage

FROM_TEAM = {"app.kubernetes.io/managed-by": "hubq-team"}

_PREEMPTION = {
    "withinClusterQueue": "LowerPriority",
    "reclaimWithinCohort": "Any",
    # Without this, a job that is larger than its team's quota could preempt nobody.
    "borrowWithinCohort": {"policy": "LowerPriority"},
}


class Fleet(NamedTuple):
    """What a team is given a share of. Its Cohort has the name of its MultiKueueConfig."""

    name: str
    check: str
    flavors: Sequence[str]
    resources: Collection[str]
    capacity: Usage


class Team(NamedTuple):
    name: str
    # With none, every namespace may use the queue.
    namespace: str = ""
    quota: Sequence[Amount] = ()
    borrowing_limits: Sequence[Amount] = ()
    weight: str = ""


def cohort(fleet: Fleet) -> Json:
    manifest = queues.kueue("Cohort", fleet.name)
    put(manifest, "metadata.annotations", {names.QUOTA_MANAGEMENT: "Automated"})
    return manifest


def cluster_queue(team: Team, fleet: Fleet) -> Json:
    stated = (*team.quota, *team.borrowing_limits)
    resources = sorted({*UNLIMITED, *fleet.resources, *(each.resource for each in stated)})
    flavors = [
        {
            "name": name,
            "resources": [_quota(team, fleet, FlavorResource(name, r)) for r in resources],
        }
        for name in fleet.flavors
    ]
    own = {"matchLabels": {"kubernetes.io/metadata.name": team.namespace}} if team.namespace else {}
    manifest = queues.cluster_queue(
        team.name,
        {},
        [fleet.check],
        cohortName=fleet.name,
        namespaceSelector=own,
        resourceGroups=[{"coveredResources": resources, "flavors": flavors}],
        preemption=_PREEMPTION,
        **({"fairSharing": {"weight": team.weight}} if team.weight else {}),
    )
    share = amounts.as_text(each for each in team.quota if each.is_percentage)
    # Its MultiKueueConfig may be automated, which would give this one team the whole fleet.
    annotations = {names.QUOTA_MANAGEMENT: "Manual"} | ({names.SHARE: share} if share else {})
    put(manifest, "metadata.annotations", annotations)
    return manifest


def _quota(team: Team, fleet: Fleet, slot: FlavorResource) -> Json:
    """A team borrows what it is not given, but CPU and memory come with its GPUs by default."""
    name = slot.resource
    is_stated = any(each.resource == name for each in (*team.quota, *team.borrowing_limits))
    if name in UNLIMITED and team.quota and not is_stated:
        return {"name": name, "nominalQuota": str(UNLIMITED[name]), "lendingLimit": "0"}
    own, limit = (amounts.applying_to(slot, each) for each in (team.quota, team.borrowing_limits))
    size = own.out_of(fleet.capacity.get(slot, 0)) if own else 0
    quota = {"name": name, "nominalQuota": str(Quantity.of(name, size))}
    return quota | ({"borrowingLimit": limit.text} if limit else {})
