"""What is reserved and what may be, counted without the code that hubq counts them with."""

from collections import Counter

from dispatcher.api.queues import ClusterQueue


def reserved_by(workload):
    """By flavor and resource, less the pods that it no longer needs."""
    usage = Counter()
    spare = {each.name: each.count for each in workload.status.reclaimable_pods}
    sizes = {each.name: each.count for each in workload.spec.pod_sets}
    for each in workload.status.admission.pod_set_assignments if workload.holds_quota else ():
        pods = min(each.count, sizes[each.name] - spare.get(each.name, 0))
        for resource, flavor in each.flavors.items():
            usage[flavor, resource] += (
                each.resource_usage[resource].value * pods / (each.count or 1)
            )
    return usage


def quota_in(node):
    return Counter(
        {
            (flavor.name, each.name): each.nominal_quota.value
            for group in node.spec.resource_groups
            for flavor in group.flavors
            for each in flavor.resources
        }
    )


def excess(old, new, workloads, nodes, quota_of=quota_in):
    """What a write to one Workload has reserved beyond the quota of its whole tree.

    `nodes` are the cluster's ClusterQueues and Cohorts, and `workloads` include the new state.
    """
    grown = reserved_by(new) - reserved_by(old)
    queues = {each.name: each for each in nodes if isinstance(each, ClusterQueue)}
    if not grown or new.status.admission.cluster_queue not in queues:
        return {}
    parents = {each.name: each.spec.parent_name for each in nodes if each not in queues.values()}

    def root(node):
        name = node.spec.cohort_name if isinstance(node, ClusterQueue) else node.name
        for _ in parents:
            name = parents.get(name) or name
        return name or node.key

    own = root(queues[new.status.admission.cluster_queue])
    tree = [each for each in nodes if root(each) == own]
    members = {each.name for each in tree if isinstance(each, ClusterQueue)}
    holders = (
        w for w in workloads if w.holds_quota and w.status.admission.cluster_queue in members
    )
    over = sum(map(reserved_by, holders), Counter()) - sum(map(quota_of, tree), Counter())
    return {slot: float(over[slot]) for slot in grown if over[slot]}
