"""The rules that keep a Workload waiting, however much quota is free.

To add one, write a function of a Workload and the `Setup` that returns a `Why`, and list it here.
The first rule that returns one gives the reason. Rules run again when the Workload changes, or its
LocalQueue, or a LimitRange, RuntimeClass or PriorityClass, or anything about devices.

A Workload that passes them can still wait for five things, in this order:

    an active ClusterQueue   `queueing.cache.Cache.closed_to`
    quota                    `queueing.flavors.fit`, called by `queueing.round`
    room on the nodes        `queueing.nodes.admission.fit`, in a queue that runs its jobs itself
    room on a worker         `placement.strategies.base.Strategy.why_unplaceable`
    a worker's answer        `placement.explain`, called by `placement.cycle.hub.place`
"""

from collections.abc import Callable, Sequence

from dispatcher.api.conditions import Why
from dispatcher.api.workload import Workload
from dispatcher.queueing.setup import Setup
from dispatcher.queueing.waiting import held, missing, unsupported

Rule = Callable[[Workload, Setup], Why | None]

RULES: list[Rule] = [
    held.inactive,
    held.by_its_job,
    held.by_others,
    held.backoff,
    missing.queue,
]
# These count only in a queue that runs its jobs itself. A hub leaves them to the worker.
LOCAL_RULES: list[Rule] = [unsupported.to_run, missing.classes, missing.devices]


def first_reason(rules: Sequence[Rule], workload: Workload, setup: Setup) -> Why | None:
    return next(filter(None, (rule(workload, setup) for rule in rules)), None)
