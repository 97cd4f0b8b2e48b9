"""A story that leaves every format that hubq stores, and asks every command for its JSON."""

import json
import socket

from dispatcher.api import conditions, names, reports
from dispatcher.api.core import Lease
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor
from dispatcher.api.workload import POD_TROUBLE, PODS_READY, UNREACHABLE
from dispatcher.install import queues
from dispatcher.jobs.pod import PodJob
from dispatcher.placement.cycle.state import state_of
from tests.fleet.basics import eventually
from tests.fleet.serving import submit_pod

EXPLAINED = ("done", "failed", "fenced", "paused", "placing", "waiting")


async def tell(world):
    """Returns the objects and the commands' output, each by a name that says what it shows."""
    await world.dispatch(east=4)
    await world.hub.edit_spec(MultiKueueConfig, world.name, quota_management="Automated")
    await world.hub.sees(ClusterQueue, world.name, lambda q: names.QUOTA_FROM in q.annotations)
    jobs = await _submit_jobs(world)
    objects = _passing_states(jobs)
    await world.quiet()
    objects |= await _jobs_at_rest(world, jobs)
    commands = await _commands(world)
    objects |= await _setup(world) | await _while_unreachable(world, jobs["fenced"])
    objects |= await _a_worker_that_leaves(world)
    text = json.dumps([{name: each.document() for name, each in objects.items()}, commands])
    return json.loads(text.replace(world.name, "ml").replace(f"_{socket.gethostname()}_", "_host_"))


async def _submit_jobs(world):
    hub, east, jobs = world.hub, world.east, {}
    for name, code in (("done", 0), ("failed", 3)):
        jobs[name] = await hub.submit(name, runs=0, exits=code)
        await jobs[name].ended()
    await eventually(lambda: jobs["failed"].workload.holding(POD_TROUBLE))

    await east.submit("clash", queue=None, job={"suspend": True})
    jobs["clash"] = await hub.submit("clash")
    await jobs["clash"].says("someone else's Job")
    await jobs["clash"].delete()

    wishes = {names.ON_WORKER_LOST: "Fence", names.CLUSTERS: "east"}
    jobs["fenced"] = await hub.submit("fenced", priority="high", annotations=wishes)
    jobs["pod"] = await submit_pod(hub, "pod", priority="high")
    jobs["local"] = await east.submit("local", priority="low", cpu=2)
    for name in ("fenced", "pod", "local"):
        await jobs[name].running()
    jobs["paused"] = await hub.submit("paused", priority="high", cpu=2)
    await jobs["paused"].running()
    await jobs["paused"].set_active(False)
    await jobs["paused"].says("Waiting", "spec.active is false")
    await jobs["local"].running()

    for name, words in (("placing", "0 free"), ("waiting", "more than is free")):
        jobs[name] = await hub.submit(name, priority="low", cpu=2)
        await jobs[name].says(words)
    await eventually(lambda: all(jobs[n].workload.holding(PODS_READY) for n in ("fenced", "pod")))
    return jobs


def _passing_states(jobs):
    """Without the conditions that are written only if there is time."""

    def first(name, condition):
        found = next(filter(condition, jobs[name].history))
        kept = ("hubq.dev/Dispatch", "Evicted", "QuotaReserved")
        return found.with_status(
            conditions=tuple(each for each in found.status.conditions if each.type in kept),
            resource_requests=(),
        )

    return {
        "hub: Workload that passed a worker over": first(
            "clash", lambda w: state_of(w).passed_over
        ),
        "hub: Workload that preempts on a worker": first("paused", lambda w: state_of(w).turn),
        "hub: Workload that is being evicted": first("paused", lambda w: w.evicted),
    }


async def _jobs_at_rest(world, jobs):
    hub, east, objects = world.hub, world.east, {"east: local Job": jobs["local"].job}
    for name in (*EXPLAINED, "pod"):
        objects[f"hub: {name} job"] = await hub.get(jobs[name].kind, name)
        objects[f"hub: {name} Workload"] = workload = jobs[name].workload
        for copy in (w for w in east.workloads if w.labels.get(names.HUB_WORKLOAD) == workload.uid):
            objects[f"east: {name} copy"] = copy
            if copy.owner:
                objects[f"east: {name} job"] = await east.get(jobs[name].kind, name)
    ((_, pod),) = jobs["fenced"].pods
    return objects | {"east: fenced pod": await east.get(PodJob, pod.name)}


async def _commands(world):
    async def asked(*arguments):
        return await world.hub.hubq.json(*arguments, "-n", world.name)

    printed = {f"explain {name}": await asked("explain", name) for name in EXPLAINED}
    status, doctor = await asked("status"), await world.hub.hubq.json("doctor")
    for part, name in (("workers", "east"), ("queues", world.name)):
        status[part] = [each for each in status[part] if each["name"] == name]
    doctor["findings"] = [each for each in doctor["findings"] if each["where"] == "north"][:1]
    for worker in status["workers"]:
        worker["quota"] = [each for each in worker["quota"] if each["resource"] == "cpu"]
    return printed | {"jobs": await asked("jobs"), "status": status, "doctor": doctor}


async def _setup(world):
    hub, east = world.hub, world.east
    named = {LocalQueue: "queue", ResourceFlavor: queues.FLAVOR, MultiKueueCluster: "east"}
    named |= dict.fromkeys((ClusterQueue, AdmissionCheck), world.name)
    objects = {f"hub: {kind.resource.kind}": await hub.get(kind, named[kind]) for kind in named}
    for side, name in ((hub, names.MANAGER), (east, names.AGENT), (east, names.BEAT)):
        objects[f"{side.name}: {name}"] = await side.client.get(Lease, Key("kueue-system", name))
    return objects


async def _while_unreachable(world, job):
    await world.give_kubeconfig(world.east, world.east.plane.kubeconfig_with("wrong"))
    try:
        await eventually(lambda: job.workload.holding(UNREACHABLE))
        return {"hub: Workload on a silent worker": job.workload}
    finally:
        await world.give_kubeconfig(world.east)


async def _a_worker_that_leaves(world):
    hub, name, fleet = world.hub, world.named("joined"), world.named("other")
    await hub.hubq(
        "join", name, "--worker-kubeconfig", world.north.plane.kubeconfig, "--fleet", fleet
    )
    await hub.hubq("cordon", name)
    await hub.sees(MultiKueueCluster, name, reports.report_on)
    await hub.edit(MultiKueueCluster, name, lambda each: each.with_annotation(names.LEAVE, "true"))
    left = await hub.sees(
        MultiKueueCluster,
        name,
        lambda each: conditions.holding(each.status.conditions, reports.LEFT),
    )
    await hub.hubq("leave", name, "--force")
    world.expect_denials = True
    kept = (reports.LEFT, reports.EXAMINATION)
    said = tuple(each for each in left.status.conditions if each.type in kept)
    return {
        "hub: MultiKueueCluster that has left": left.but(status=left.status.but(conditions=said))
    }
