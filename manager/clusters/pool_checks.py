"""Looks for what is wrong with a worker's pool and with the hub's account there."""

from collections.abc import AsyncIterator, Iterator

import anyio

from dispatcher.api import conditions
from dispatcher.api.meta import Instant, Metadata, raw
from dispatcher.api.nodes import Node
from dispatcher.api.queues import ACTIVE, ClusterQueue
from dispatcher.api.workload import PodSet, Workload, WorkloadSpec
from dispatcher.kube.client import Client
from dispatcher.kube.errors import KubeError
from dispatcher.kube.tokens import Validity
from dispatcher.queueing.quota import nominal_in

Problem = tuple[str, str]

_SYSTEM = "kube-system"
# A policy that a join has just made takes a second or two to come into force.
_ATTEMPTS = 5


async def of_account(
    name: str, worker: Client, token: Validity, now: Instant
) -> AsyncIterator[Problem]:
    """Check an account that `hubq join` has confined."""
    rejoin = f"run `hubq join {name}` again"
    if now > token.issued + token.lifetime / 2:
        yield (
            f"its token is not being renewed, and expires at {token.expires:%Y-%m-%d %H:%M} UTC",
            f"see why in the manager's log, upgrade with `hubq install hub`, or {rejoin}",
        )
    pod = raw({"spec": {"containers": [{"name": "probe", "image": "probe"}]}})
    probe = Workload(metadata=Metadata("hubq-probe", _SYSTEM), spec=WorkloadSpec((PodSet(pod),)))
    for attempt in range(_ATTEMPTS):
        await anyio.sleep(attempt and 1)
        try:
            await worker.create(probe, dry_run=True)
        except KubeError:
            return
    yield (
        f"the hub's account may write in {_SYSTEM}, since no admission policy confines it",
        f"{rejoin}, and see that the worker runs the plugin ValidatingAdmissionPolicy",
    )


def of_pool(name: str, pool: ClusterQueue | None, nodes: list[Node]) -> Iterator[Problem]:
    if pool is None:
        return
    active = conditions.find(pool.status.conditions, ACTIVE)
    if active and not active.holds:
        yield (
            f"its pool admits nothing: {active.message}",
            f"mend that there, in ClusterQueue {pool.name}",
        )
    quota = +nominal_in(pool.spec.resource_groups)
    state = f"state its quota with `hubq join {name} --quota`"
    if not quota:
        flavors = ", ".join(pool.flavor_names[:10])
        yield (
            f"it lends nothing: none of its {len(nodes)} nodes is Ready, schedulable, has the "
            f"labels of a flavor ({flavors}), and has no taint that this flavor does not list",
            f"label its nodes or mend the hub's ResourceFlavors, or if it autoscales, {state}",
        )
    for group in pool.spec.resource_groups:
        for flavor in (each.name for each in group.flavors):
            lent = {slot.resource for slot in quota if slot.flavor == flavor}
            if lent and (lacking := {"cpu", "memory"}.intersection(group.covered_resources) - lent):
                what = " and ".join(sorted(lacking))
                yield (
                    f"it lends no {what} in flavor {flavor}, so no job that asks for that fits",
                    f"{state}, also for {what}",
                )
