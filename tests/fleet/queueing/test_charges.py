"""A job is charged what its pods request, on the flavor that it runs on."""

from random import Random

from dispatcher.api import names
from dispatcher.api.core import LimitRange, RuntimeClass
from dispatcher.api.meta import decode, encode
from dispatcher.api.pods import Pod, PodSpec
from dispatcher.api.queues import ClusterQueue
from dispatcher.install import queues
from dispatcher.kube.errors import Refused
from dispatcher.queueing import pod_admission
from tests.pure.cluster import resource_groups

AMOUNTS = {"cpu": ["250m", "1", "1500m", "2", "4"], "memory": ["1Gi", "2G", "3Gi", "4Gi", "8Gi"]}


def some(random, chance, low=0, high=5):
    return {
        name: random.choice(each[low:high])
        for name, each in AMOUNTS.items()
        if random.random() < chance
    }


def limit_range(random):
    for_containers = {
        "min": some(random, 0.2, 0, 2),
        "defaultRequest": some(random, 0.5, 1, 3),
        "default": some(random, 0.4, 2, 4),
        "max": some(random, 0.3, 3),
        "maxLimitRequestRatio": {"cpu": "2"} if random.random() < 0.15 else {},
    }
    for_pods = {"min": some(random, 0.15, 0, 2), "max": some(random, 0.15, 4)}
    return [{"type": "Container"} | for_containers, {"type": "Pod"} | for_pods]


def pod_spec(random, runtime):
    def resources():
        return {"requests": some(random, 0.4, 0, 3), "limits": some(random, 0.4, 1)}

    def container(name, **more):
        return {"name": name, "image": "main", "resources": resources()} | more

    sidecar = [{}, {"restartPolicy": "Always"}]
    spec = {
        "containers": [container(f"c{n}") for n in range(random.randint(1, 2))],
        "initContainers": [
            container(f"i{n}", **random.choice(sidecar)) for n in range(random.randint(0, 2))
        ],
        "nodeSelector": random.choice([{}, {}, {"zone": "a"}, {"pool": "gvisor"}, {"pool": "gpu"}]),
    }
    if random.random() < 0.2:
        spec["resources"] = {"requests": some(random, 0.3, 2), "limits": some(random, 0.5, 3)}
    return spec | random.choice([{}, {}, {"runtimeClassName": runtime}])


def what_counts(spec):
    tolerated = {
        each.key for each in spec.tolerations if not each.key.startswith("node.kubernetes")
    }
    return pod_admission.request_of(spec), spec.node_selector, tolerated


async def test_a_pod_is_counted_as_the_api_server_stores_it_or_is_refused_as_it_does(world):
    client, random, stored_count = world.north.client, Random(0), 0
    scheduling = {
        "nodeSelector": {"pool": "gvisor"},
        "tolerations": [{"key": "a", "operator": "Exists"}],
    }
    runtime = {"handler": "a", "overhead": {"podFixed": {"cpu": "100m"}}, "scheduling": scheduling}
    runtime = await client.create(RuntimeClass.of({"metadata": {"name": world.name}} | runtime))
    for n in range(20):
        metadata = {"name": "one", "namespace": world.named(n)}
        await world.north.apply(queues.namespace(metadata["namespace"]))
        limits = LimitRange.of({"metadata": metadata, "spec": {"limits": limit_range(random)}})
        limits = (await client.create(limits)).spec.limits
        for spec in (pod_spec(random, runtime.name) for _ in range(30)):
            try:
                stored = await client.create(
                    Pod.of({"metadata": metadata, "spec": spec}), dry_run=True
                )
                theirs, refusal = what_counts(decode(encode(stored.spec), PodSpec)), None
            except Refused as error:
                theirs, refusal = None, error
            try:
                own_class = runtime if "runtimeClassName" in spec else None
                ours = what_counts(
                    pod_admission.admitted(decode(encode(spec), PodSpec), limits, own_class)
                )
            except pod_admission.InvalidPod as error:
                ours, refusal = None, error
            assert ours == theirs, (spec, limits, refusal)
            stored_count += ours is not None
    assert 100 < stored_count < 500


async def test_the_hub_charges_the_flavor_that_a_job_runs_on_and_no_more_than_it_has(world):
    hub, a100, h100 = world.hub, world.named("a100"), world.named("h100")
    await world.dispatch(east=0, west=0)
    for side, quotas in (
        (hub, {a100: 4, h100: 1}),
        (world.east, {a100: 4}),
        (world.west, {h100: 4}),
    ):
        for name in quotas:
            await side.apply(
                queues.kueue("ResourceFlavor", name, spec={"nodeLabels": {"gpu": name}})
            )
        await side.resize(0, [world.name] * (side is hub), **resource_groups(quotas))
        await side.sees(
            ClusterQueue,
            world.name,
            lambda found: a100 in str(found.status) or h100 in str(found.status),
        )
    first = await hub.submit("first", annotations={names.CLUSTERS: "west"})
    await first.running()
    second = await hub.submit("second", annotations={names.CLUSTERS: "west"})
    await second.says("Waiting", h100)

    await first.finish()
    await second.running()
    (charged,) = second.workload.status.admission.pod_set_assignments
    assert charged.flavors["cpu"] == second.pods[0][1].spec["nodeSelector"]["gpu"] == h100


async def test_a_worker_that_would_refuse_the_pods_does_not_take_the_job(world):
    await world.dispatch(east=8, west=0)
    limits = {"limits": [{"type": "Container", "max": {"cpu": 2}, "defaultRequest": {"cpu": 1}}]}
    metadata = {"name": "cap", "namespace": world.name}
    await world.east.client.create(LimitRange.of({"metadata": metadata, "spec": limits}))
    container = {"name": "main", "image": "main", "resources": {"limits": {"cpu": 3}}}
    job = await world.hub.submit("train", containers=[container])
    await job.says("east: ", "maximum of 2", "west: needs 3 cpu")

    await world.west.resize(3)
    assert await job.running() is world.west
