"""Jobs are placed by nodes and racks, on the worker and by its hub."""

from collections import Counter

import anyio
import pytest

from dispatcher.api import names, reports
from dispatcher.api.core import micro_time
from dispatcher.api.documents import dig
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.workload import Workload
from dispatcher.install import queues
from dispatcher.queueing.nodes.gangs import assignment_in
from dispatcher.queueing.nodes.occupancy import Occupancy
from tests.simulation import nodes, pools
from tests.simulation.controllers import index_of
from tests.simulation.people import pod_template, sweep
from tests.simulation.scene import play
from tests.simulation.server import SUBMISSION, Refusal, key_of
from tests.simulation.world import NAMESPACE, QUEUE, Layout, Violation, put

GPU = "nvidia.com/gpu"
SUMMARY = "kueue-system", names.NODES_LEASE
either = pytest.mark.parametrize("managed", [False, True])


def fleet(strategy="BestFit", managed=False, topology=False, node_fit=True, **racks):
    workers = {name: sum(map(sum, each)) for name, each in racks.items()}
    pooled = tuple(workers) if managed else ()
    layout = Layout(strategy, sum(workers.values()), workers, GPU, managed=pooled, nodes=racks)
    return layout._replace(topology=topology, node_fit=node_fit)


def played(story, layout):
    async def after_the_summaries(scene):
        await anyio.sleep(4)
        await story(scene)

    play(after_the_summaries, layout)


def pods_of(scene, job):
    bound = (pod for worker in scene.world.workers.values() for pod in nodes.bound_pods(worker))
    return [each for each in bound if each["metadata"]["labels"][SUBMISSION] == job]


def nodes_of(scene, job):
    return Counter(each["spec"]["nodeName"] for each in pods_of(scene, job))


def on(node):
    return {"node_selector": {names.HOSTNAME: node}}


def occupy(worker, node, gpus):
    """With a pod that no queue knows of."""
    container = {"name": "a", "resources": {"requests": {GPU: str(gpus)}}}
    metadata = {"name": f"other-{node}", "namespace": "other", "annotations": {}, "labels": {}}
    pod = {"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}}
    observers, worker.observers = worker.observers, []  # It is no business of the referee's.
    worker.create("pods", pod)
    worker.patch("pods", key_of(pod), {"status": {"phase": "Running"}}, status=True)
    worker.observers = observers

    def leave():
        observers, worker.observers = worker.observers, []
        worker.delete("pods", key_of(pod), {"gracePeriodSeconds": 0})
        worker.observers = observers

    return leave


@either
def test_a_large_pod_goes_to_the_worker_with_a_whole_node(managed):
    async def story(scene):
        await scene.submit("large", 8)
        assert scene.offers == [("west", "large")] and scene.running == {"large": "west"}

        await scene.submit("next", 8, settle=12)
        assert "east: needs 8 GPUs on one node; the most that one can give is 4" in scene.why(
            "next"
        )

    played(story, fleet(managed=managed, east=[[4, 4, 4]], west=[[8]]))


@either
def test_the_hub_says_how_much_is_free_on_one_node_and_status_shows_the_largest_pod(managed):
    async def story(scene):
        for node in ("r0n0", "r0n1"):
            await scene.submit(node, 4, **on(node))
        await scene.submit("large", 8, settle=12)
        assert "east: needs 8 GPUs on one node; the most free on one is 4" in scene.why("large")
        cluster = MultiKueueCluster.of(scene.hub.objects["multikueueclusters"]["", "east"])
        assert reports.report_on(cluster).largest_pods[queues.FLAVOR][GPU].value == 4

        await scene.delete("r0n1")
        assert nodes_of(scene, "large") == {"r0n1": 1}

    played(story, fleet(managed=managed, east=[[8, 8]]))


async def small_jobs_at_once(scene):
    for n in range(6):
        await scene.submit(f"j{n}", 2, settle=0)
    await anyio.sleep(3)
    used = Counter(pod["spec"]["nodeName"] for pod in nodes.bound_pods(scene.east))
    assert sorted(used.values()) == [2, 4]


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce"])
def test_small_jobs_are_packed_and_change_no_summary(strategy):
    async def story(scene):
        before = scene.east.objects["leases"][SUMMARY]
        await small_jobs_at_once(scene)
        await scene.delete("j0")
        assert scene.east.objects["leases"][SUMMARY] is before

    played(story, fleet(strategy, east=[[8, 8, 8]]))


def test_the_simulation_notices_a_node_that_is_promised_twice(monkeypatch):
    monkeypatch.setattr(Occupancy, "_spread", lambda *_: ())
    with pytest.raises(Violation, match="promised more than it has"):
        played(small_jobs_at_once, fleet(east=[[8, 8, 8]]))


@either
def test_victims_are_chosen_so_that_they_free_a_node(managed):
    async def story(scene):
        await scene.submit("a", 4, **on("r0n0"))
        await scene.submit("b", 2, "high", **on("r0n1"))
        await scene.submit("c", 2, **on("r0n1"))
        await scene.submit("large", 8, "middle", settle=10)
        assert [job for _, job in scene.preempted] == ["a"] and nodes_of(scene, "large") == {
            "r0n0": 1
        }

    played(story, fleet(managed=managed, east=[[8, 8]]))


@either
def test_a_gang_passes_over_a_worker_without_a_rack_for_it_and_ranks_follow_the_nodes(managed):
    async def story(scene):
        wishes = {"pods": 4, "pod_annotations": nodes.IN_ONE_RACK, "job_spec": sweep(4)}
        await scene.submit("gang", 4, **wishes)
        assert scene.offers == [("west", "gang")]
        by_rank = {index_of(each): each["spec"]["nodeName"] for each in pods_of(scene, "gang")}
        assert by_rank == {0: "r0n0", 1: "r0n0", 2: "r0n1", 3: "r0n1"}

        await scene.submit("next", 4, settle=12, **wishes)
        assert "east: needs 4 pods in one rack; 2 could ever fit in the best rack" in scene.why(
            "next"
        )

    played(story, fleet(managed=managed, topology=True, east=[[8], [8]], west=[[8, 8]]))


@pytest.mark.parametrize("wishes", [nodes.IN_ONE_RACK, {}])
def test_a_node_that_fails_is_replaced_without_an_eviction(wishes):
    async def story(scene):
        await scene.submit("gang", 8, pods=2, pod_annotations=wishes, job_spec=sweep(2))
        scene.people.fail_node(scene.east, "r0n0")
        await anyio.sleep(5)
        assert (
            nodes_of(scene, "gang") == {"r0n1": 1, "r0n2": 1} and scene.workload("gang").cycle == 1
        )

    played(story, fleet(topology=True, east=[[8, 8, 8], [8]]))


def test_a_gang_whose_rack_has_no_replacement_is_evicted_and_placed_anew():
    async def story(scene):
        await scene.submit("gang", 8, pods=2, pod_annotations=nodes.IN_ONE_RACK, job_spec=sweep(2))
        scene.people.fail_node(scene.east, "r0n0")
        await anyio.sleep(10)
        assert (
            nodes_of(scene, "gang") == {"r1n0": 1, "r1n1": 1} and scene.workload("gang").cycle == 2
        )

    played(story, fleet(topology=True, east=[[8, 8], [8, 8]]))


def test_a_job_without_a_topology_keeps_its_other_pods_while_it_waits_for_a_node():
    async def story(scene):
        await scene.submit("sweep", 8, pods=2, job_spec=sweep(2))
        scene.people.fail_node(scene.east, "r0n0")
        await anyio.sleep(40)
        (copy,) = scene.world.copies_on(scene.east)
        assert dig(copy, "status.unhealthyNodes") == [{"name": "r0n0"}]

        put(scene.east, pools.node("new", **{GPU: 8}))
        await anyio.sleep(3)
        assert (
            nodes_of(scene, "sweep") == {"r0n1": 1, "new": 1} and scene.workload("sweep").cycle == 1
        )

    played(story, fleet(east=[[8, 8]]))


def test_a_replacement_stays_promised_while_the_pod_still_names_the_failed_node(monkeypatch):
    async def story(scene):
        monkeypatch.setattr(nodes, "schedule", lambda *pod: None)
        unpinned = {"schedulerName": "another"}
        await scene.submit("sweep", 8, pods=2, job_spec=sweep(2), pod_spec=unpinned, settle=1)
        scene.people.fail_node(scene.east, "r0n0")
        await anyio.sleep(1)
        await scene.submit("next", 8, on=scene.east, settle=1)
        admitted = [
            w for w in map(Workload.of, scene.world.all(scene.east, "workloads")) if w.admitted
        ]
        ((given,),) = (each.status.admission.pod_set_assignments for each in admitted)
        assert assignment_in(given).pods() == {("r0n1",): 1, ("r0n2",): 1}

    played(story, fleet(east=[[8, 8, 8]]))


def test_the_end_of_a_sweep_frees_the_nodes_that_it_has_left():
    async def story(scene):
        await scene.submit("sweep", 8, pods=2, runs=30, job_spec=sweep(3))
        await scene.submit("next", 8, settle=35)
        assert scene.running.keys() == {"sweep", "next"}

    played(story, fleet(managed=True, east=[[8, 8]]))


def test_pods_that_no_queue_knows_count_until_they_go():
    async def story(scene):
        leave = [occupy(scene.east, node, 1) for node in ("r0n0", "r0n1")]
        await scene.submit("large", 8, settle=8)
        assert "the most that one can give is 7" in scene.why("large")
        leave.pop()()
        await anyio.sleep(40)
        leave.pop()()
        assert nodes_of(scene, "large") == {"r0n1": 1}

    played(story, fleet(east=[[8, 8]]))


def test_a_pod_with_rules_that_placement_does_not_know_is_not_pinned():
    async def story(scene):
        spread = {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}
        await scene.submit("spread", 2, pods=2, pod_spec=spread)
        assert nodes_of(scene, "spread") == {"r0n0": 1, "r0n1": 1}
        await scene.submit("large", 8, settle=12)
        assert "the most free on one is 6" in scene.why("large")

    played(story, fleet(east=[[8, 8]]))


@pytest.mark.parametrize("where", ["hub", "pool", "east"])
def test_a_large_job_is_not_starved_by_a_stream_of_small_ones(where):
    async def story(scene):
        side = scene.east if where == "east" else scene.hub
        for n in range(40):
            await scene.submit(f"j{n}", 2, runs=70, on=side, settle=7)
            if n == 9:
                await scene.submit("large", 8, on=side, settle=0)
            if "large" in scene.running:
                break
        assert n < 24

    played(story, fleet(managed=where == "pool", east=[[8, 8]]))


@pytest.mark.parametrize("where", ["hub", "east"])
def test_a_job_that_ends_in_time_may_use_the_room_that_is_held(where):
    async def story(scene):
        side = scene.east if where == "east" else scene.hub
        await scene.submit("running", 4, runs=590, limit=600, on=side)
        await scene.submit("large", 8, on=side)
        for name, limit in (("endless", None), ("long", 600), ("short", 300)):
            await scene.submit(name, 2, runs=200, limit=limit, on=side)
        assert scene.running.keys() == {"running", "short"}
        await anyio.sleep(590)
        assert scene.running.keys() == {"large"}

    played(story, fleet(east=[[8]]))


def test_no_room_is_held_for_a_job_that_lacks_its_own_quota():
    async def story(scene):
        scene.add_queue("narrow", 8)
        await scene.submit("theirs", 4, **on("r0n0"))
        await scene.submit("own", 6, queue="narrow", **on("r0n1"))
        await scene.submit("large", 8, queue="narrow", **on("r0n0"))
        await scene.submit("small", 4, **on("r0n0"))
        assert "small" in scene.running

    played(story, fleet(east=[[8, 8]]))


@pytest.mark.parametrize("summary", ["{", "stale"])
def test_a_summary_that_is_stale_or_unreadable_costs_one_more_offer(summary):
    async def story(scene):
        def refuse(request, plural, key):
            if key == SUMMARY and request.method == "PATCH":
                raise Refusal(500, "broken")

        scene.east.authorize = refuse
        leave = occupy(scene.east, "r0n0", 1)
        if summary != "stale":
            scene.east.patch(
                "leases", SUMMARY, {"metadata": {"annotations": {names.NODE_SUMMARY: "{"}}}
            )
        await scene.submit("large", 8, settle=10)
        leave()
        assert scene.offers == [("east", "large"), ("west", "large")]
        cluster = MultiKueueCluster.of(scene.hub.objects["multikueueclusters"]["", "east"])
        assert ("cannot read" in reports.report_on(cluster).nodes_problem) == (summary != "stale")

    played(story, fleet(east=[[8]], west=[[8]]))


def test_a_topology_that_is_deleted_gives_a_reason_and_stops_no_job():
    async def story(scene):
        await scene.submit("gang", 4, pod_annotations=nodes.IN_ONE_RACK)
        scene.east.delete("topologies", ("", "racks"))
        await scene.submit("next", 4, pod_annotations=nodes.IN_ONE_RACK, settle=12)
        assert "Topology racks of ResourceFlavor default-flavor does not exist" in scene.why("next")
        put(scene.east, nodes.TOPOLOGY)
        await anyio.sleep(20)
        assert scene.running.keys() == {"gang", "next"} and scene.workload("gang").cycle == 1

    played(story, fleet(topology=True, east=[[8]]))


@pytest.mark.parametrize("nodes_are_known", [True, False])
def test_a_job_whose_pods_stay_unschedulable_moves_when_another_worker_has_room(nodes_are_known):
    async def story(scene):
        if nodes_are_known:
            ((key, _),) = scene.west.objects["clusterqueues"].items()
            setting = {"metadata": {"annotations": {names.NODE_FIT: "true"}}}
            scene.west.patch("clusterqueues", key, setting)
        await scene.submit("blocker", 8, **{names.CLUSTERS: "west"})
        await scene.submit("large", 8, settle=200)
        assert scene.workload("large").status.cluster_name == "east" and not pods_of(scene, "large")
        await scene.delete("blocker", settle=20)
        assert (scene.running == {"large": "west"}) == nodes_are_known
        await anyio.sleep(450)
        assert scene.running == {"large": "west"}

    played(story, fleet(node_fit=False, east=[[4, 4]], west=[[8]]))


def test_a_flavor_that_autoscales_is_admitted_by_quota_and_free_room_comes_first():
    async def story(scene):
        scene.world.quotas[scene.hub] = 24
        scene.configure(scene.hub, **queues.cluster_queue("", {GPU: 24}, ["fleet"])["spec"])
        scene.people.annotate("east", names.QUOTA, f"{GPU}=16")
        await anyio.sleep(4)
        for name in ("first", "second"):
            await scene.submit(name, 8)
        assert scene.offers == [("west", "first"), ("east", "second")]
        (pod,) = scene.world.all(scene.east, "pods")
        assert not dig(pod, "spec.schedulingGates") and key_of(pod)[0] == NAMESPACE

    played(story, fleet(managed=True, east=[[4]], west=[[8]]))


def test_a_cluster_that_uses_none_of_this_watches_no_node_or_pod():
    async def story(scene):
        await scene.submit("train", 4)
        assert not (
            scene.east.watches["nodes"] or scene.east.watches["pods"] or scene.hub.watches["nodes"]
        )
        assert SUMMARY not in scene.east.objects["leases"]

    played(story, fleet(node_fit=False, east=[[8]]))


def test_a_pod_whose_node_is_taken_before_it_is_bound_does_not_fail_its_job(monkeypatch):
    async def story(scene):
        schedule, leave = nodes.schedule, []

        def taken_first(server, pod, resource):
            leave[:] = leave or [occupy(server, "r0n0", 1)]
            return schedule(server, pod, resource)

        monkeypatch.setattr(nodes, "schedule", taken_first)
        failed = []
        scene.east.observers.append(lambda c: failed.append(dig(c.new, "status.phase") == "Failed"))
        await scene.submit("train", 8, settle=15)
        leave.pop()()
        assert nodes_of(scene, "train") == {"r0n1": 1} and not any(failed)

    played(story, fleet(east=[[8, 8]]))


def test_later_pods_and_a_lone_pod_only_prefer_their_nodes():
    async def story(scene):
        await scene.submit("sweep", 4, runs=70, job_spec=sweep(2), settle=75)
        pod = pod_template(runs=3600, stops=1)
        pod["spec"]["containers"][0]["resources"] = {"limits": {GPU: "4"}}
        labels = {names.QUEUE: QUEUE, SUBMISSION: "lone"}
        pod["metadata"] |= {"name": "lone", "namespace": NAMESPACE, "labels": labels}
        await scene.people.create(scene.hub, "pods", pod | {"apiVersion": "v1", "kind": "Pod"})
        await anyio.sleep(4)
        for name in ("sweep", "lone"):
            (pod,) = pods_of(scene, name)
            assert pod["spec"]["nodeName"] == "r0n0" and not dig(pod, "spec.nodeSelector")

    played(story, fleet(east=[[8, 8]])._replace(kinds=("jobs", "pods")))


def test_a_taint_that_is_tolerated_for_a_while_moves_nothing_back_and_forth():
    async def story(scene):
        taint = {"key": "spot", "effect": "NoExecute"}
        for name in ("r0n0", "r0n1"):
            scene.east.patch("nodes", ("", name), {"spec": {"taints": [taint]}})
        spec = {"tolerations": [taint | {"operator": "Exists", "tolerationSeconds": 3600}]}
        await scene.submit("plain", 4, pod_spec=spec)
        await scene.submit("racked", 4, pod_spec=spec, pod_annotations=nodes.IN_ONE_RACK)
        assert (nodes_of(scene, "plain"), nodes_of(scene, "racked")) == ({"r0n0": 1}, {"r0n2": 1})

    played(story, fleet(topology=True, east=[[4, 4, 8]]))


async def give_the_hub_a_topology(scene):
    flavor = queues.kueue("ResourceFlavor", "near", spec={"topologyName": "racks"})
    put(scene.hub, nodes.TOPOLOGY, flavor)
    spec = queues.cluster_queue("", {GPU: 8}, ["fleet"])["spec"]
    spec["resourceGroups"][0]["flavors"][0]["name"] = "near"
    scene.configure(scene.hub, **spec)
    await anyio.sleep(10)
    assert scene.east.objects["topologies"]


def test_what_an_agent_of_the_first_release_cannot_know_is_withdrawn():
    async def story(scene):
        def largest_pods():
            cluster = MultiKueueCluster.of(scene.hub.objects["multikueueclusters"]["", "east"])
            return reports.report_on(cluster).largest_pods

        def refuse(request, plural, key):
            if key == ("kueue-system", names.BEAT):
                raise Refusal(500, "broken")

        await give_the_hub_a_topology(scene)
        assert largest_pods()
        scene.east.authorize = refuse
        renewed = {"spec": {"renewTime": micro_time(scene.east.clock())}}
        scene.east.patch("leases", ("kueue-system", names.BEAT), renewed)
        await anyio.sleep(10)
        assert not (largest_pods() or scene.east.objects["topologies"])

    played(story, fleet(managed=True, east=[[8]]))


def test_a_flavor_that_cannot_be_changed_keeps_its_topology_and_the_pool_follows_its_nodes():
    async def story(scene):
        def refuse(request, plural, key):
            if plural == "resourceflavors" and request.method == "PATCH":
                raise Refusal(400, "spec is immutable")

        await give_the_hub_a_topology(scene)
        scene.east.authorize = refuse
        scene.hub.delete("topologies", ("", "racks"))
        put(scene.east, pools.node("new", {nodes.RACK: "r1"}, **{GPU: 8}))
        await anyio.sleep(5)
        (pool,) = (
            q for q in scene.world.all(scene.east, "clusterqueues") if "pool" in key_of(q)[1]
        )
        quotas = dig(pool, "spec.resourceGroups.0.flavors.0.resources")
        assert {each["name"]: each["nominalQuota"] for each in quotas}[GPU] == "16"
        assert scene.east.objects["topologies"]

    played(story, fleet(managed=True, east=[[8]]))
