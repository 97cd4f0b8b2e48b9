"""One seed's fleet: its clusters, their queues, and the processes that serve them."""

import asyncio
import base64
import json
from collections import defaultdict
from random import Random
from typing import NamedTuple

import anyio

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.install import queues
from dispatcher.jobs.submission import new_condition
from dispatcher.kube import manifests
from dispatcher.kube.certificates import issue
from tests.pure.cluster import resource_groups
from tests.simulation import nodes, pools
from tests.simulation.controllers import KINDS, NODE, Controllers
from tests.simulation.history import History
from tests.simulation.replica import EPOCH, Process, clock
from tests.simulation.server import Server
from tests.simulation.sets import SETS

NAMESPACE, QUEUE, FLEET, OUTSIDE_CHECK = "ml", "queue", "fleet", "budget"
# The namespace of a second team.
LAB = "lab"
LOST_AFTER = 12
PRIORITIES = {"low": 0, "middle": 1, "high": 2}
AUTHORITY = base64.b64encode(issue("simulation", ["simulation"], EPOCH).certificate).decode()


class Violation(AssertionError):
    pass


def kubeconfig(worker):
    cluster = {"server": f"https://{worker}", "certificate-authority-data": AUTHORITY}
    return json.dumps(
        {
            "contexts": [{"name": worker, "context": {"cluster": worker, "user": worker}}],
            "clusters": [{"name": worker, "cluster": cluster}],
            "users": [{"name": worker, "user": {"token": "token"}}],
        }
    )


def put(server, *documents):
    for document in documents:
        server.create(manifests.kind_of(document).resource.plural, document)


def _annotation(document, key):
    return dig(document, "metadata.annotations", {}).get(key)


class Layout(NamedTuple):
    strategy: str
    # Quotas. With None, the hub's follows the fleet.
    hub: int | None
    workers: dict[str, int]
    resource: str = "cpu"
    kinds: tuple[str, ...] = ("jobs",)
    checks: tuple[str, ...] = (FLEET,)
    hub_preempts: bool = True
    round_length: str = "5s"
    keep_finished: str = "0s"
    # One replica of each program, one clock, and prompt controllers.
    plain: bool = True
    # The second team has a ClusterQueue of its own, in one cohort with the first.
    cohort: bool = False
    # The hub lists two GPU models, each worker has some of them, and some have a LimitRange.
    flavors: bool = False
    # A second hub with the same origin uses the same workers.
    namesake: bool = False
    # Each start of a process runs today's code or the first release's.
    mixes_releases: bool = False
    # Every process runs the first release.
    first_release: bool = False
    # Tenants forge labels and owners, and clone what the hub has sent.
    careless: bool = False
    # These workers have nodes, and none of the teams' namespaces. Jobs refer to dependencies.
    managed: tuple[str, ...] = ()
    # Each team has half of the fleet, in a Cohort that follows it.
    shares: bool = False
    # By worker: its racks, each as the sizes of its nodes. A scheduler binds the pods there.
    nodes: dict[str, list[list[int]]] | None = None
    # Whether jobs must fit on those nodes, and whether their flavor has a topology.
    node_fit: bool = True
    topology: bool = False
    # The hub has a history server.
    history: bool = False
    # Most Pods are submitted in groups.
    groups: bool = False
    # The hub has a second manager, whatever else is plain.
    standby: bool = False

    @classmethod
    def at_random(cls, random):
        workers = ("east", "west", "north")[: random.choice([1, 2, 2, 2, 3])]
        hub, mixed = random.choice([2, 2, 3, 6, 6, None]), random.random() < 0.1
        others = [kind for kind in ("pods", "pytorchjobs") if random.random() < 0.25]
        layout = cls(
            random.choice(["AllAtOnce", "AllAtOnce", "Incremental", "BestFit", "BestFit"]),
            hub=hub,
            workers={name: random.randint(2, 3) for name in workers},
            kinds=("jobs", *others),
            checks=(FLEET, OUTSIDE_CHECK) if random.random() < 0.25 else (FLEET,),
            keep_finished=random.choice(["0s", "15s"]),
            plain=False,
            cohort=hub is not None and random.random() < 0.25,
            mixes_releases=mixed,
            # The first release does not stand up to these.
            flavors=not mixed and hub is not None and random.random() < 0.3,
            namesake=not mixed and random.random() < 0.15,
            careless=not mixed and random.random() < 0.3,
        )
        layout = layout if mixed or random.random() < 0.6 else layout.with_pools(random)
        return (
            layout
            if mixed or layout.flavors or random.random() < 0.7
            else layout.with_nodes(random)
        )

    def with_shapes(self, random):
        """Add jobs of several objects, which the first release does not know."""
        shapes = random.sample(["pods", *SETS], random.choice([1, 1, 2, 3]))
        kinds = tuple(dict.fromkeys([*shapes, *random.choice([(), self.kinds])]))
        return self if self.mixes_releases else self._replace(kinds=kinds, groups="pods" in shapes)

    def with_nodes(self, random):
        """Every job can run on any worker, in one rack too."""
        racks = {
            name: random.choice([[[2], [1]], [[1, 1], [2]], [[1, 1]]]) for name in self.workers
        }
        workers = {name: sum(map(sum, each)) for name, each in racks.items()}
        return self._replace(nodes=racks, workers=workers, topology=random.random() < 0.5)

    def with_pools(self, random):
        """East is always managed, so every job can run somewhere."""
        managed = tuple(name for name in self.workers if name == "east" or random.random() < 0.7)
        shares = len(managed) == len(self.workers) and random.random() < 0.5
        layout = self._replace(managed=managed, shares=shares, namesake=False)
        return layout._replace(cohort=True, hub=6) if shares else layout


class World:
    def __init__(self, seed, settings, layout=None):
        self.random = random = Random(seed)
        self.now = asyncio.get_running_loop().time
        self.failures, self.over = [], anyio.Event()
        # The Note of the request being served. None for Kubernetes' own controllers, and people.
        self.author = None
        self.story = []
        if layout is None:
            layout = Layout.at_random(random)._replace(history=seed % 4 == 3)
            layout = layout.with_shapes(random) if seed % 3 == 2 else layout
            layout = layout._replace(standby=seed % 5 == 1)
        self.layout = layout
        self.quotas, self.processes = {}, []
        # Until when each process, or its route to a server, may be disturbed.
        self._troubled = defaultdict(lambda: -1e9)
        # Until when each worker's agent may be unable to stop a job.
        self.disabled_until = defaultdict(lambda: -1e9)
        # Until when the second team's jobs may be held up, and the Workloads that cannot be read.
        self.lab_broken_until, self.unreadable = -1e9, set()
        self.people = None
        self.has_lost_a_node = False
        self._settings = settings
        preemption = {} if layout.hub_preempts else {"preemption": {}}
        hub_quota = layout.hub or sum(layout.workers.values())
        self.hub = self._cluster("hub", hub_quota, checks=layout.checks, **preemption)
        self.workers = {name: self._cluster(name, each) for name, each in layout.workers.items()}
        self.hubs = [self.hub]
        if layout.namesake:
            self.hubs.append(self._cluster("twin", hub_quota, checks=(FLEET,)))
        self.servers = [*self.hubs, *self.workers.values()]
        for hub in self.hubs:
            self._register_workers(hub)
        for twin in self.hubs[1:]:
            self._processes(twin, 1, skew=30)
        self.history = History(self) if layout.history else None
        self.managers = self._processes(
            self.hub, max(self._vary(1, 1, 2), 2 * layout.standby), skew=30
        )
        # The fence's margin covers the skew between a worker's own nodes.
        self.agents = {
            name: self._processes(server, self._vary(*[1] * 7, 2), skew=3)
            for name, server in self.workers.items()
        }

    def fail(self, message):
        self.failures.append(f"at {self.now():.2f}s: {message}")
        self.over.set()

    def tell(self, line):
        self.story.append(f"{self.now():7.2f} {line}")

    def note_trouble(self, process, seconds, server=None):
        key = process, server or process.home
        self._troubled[key] = max(self._troubled[key], self.now() + seconds)

    def note_disabled(self, process, seconds):
        replicas = self.agents.get(process.home.name, ())
        if process in replicas and not any(p.leads for p in replicas if p is not process):
            until = max(self.disabled_until[process.home.name], self.now() + seconds)
            self.disabled_until[process.home.name] = until

    def calm_for(self, processes, server):
        """For how long all these have been in good health and in touch with this server."""
        routes = [(each, to) for each in processes for to in (each.home, server)]
        return self.now() - max(self._troubled[route] for route in routes)

    def all(self, server, plural):
        return list(server.objects[plural].values())

    def copies_on(self, worker):
        return [w for w in self.all(worker, "workloads") if names.ORIGIN in w["metadata"]["labels"]]

    def fleet_members(self):
        """Those that may be offered work."""
        listed = dig(self.hub.objects["multikueueconfigs"]["", FLEET], "spec.clusters")
        registered = self.hub.objects["multikueueclusters"]
        return [name for name in listed if not _annotation(registered["", name], names.CORDON)]

    def managed_now(self):
        registered = self.hub.objects["multikueueclusters"]
        return [
            name
            for name in self.layout.managed
            if _annotation(registered["", name], names.MANAGED_WORKER) == "true"
        ]

    def _vary(self, plain, *others):
        return plain if self.layout.plain else self.random.choice([plain, *others])

    def _cluster(self, name, quota, **spec):
        server = Server(name, clock(self._vary(0, 0, -600, 3600)))
        racks = (self.layout.nodes or {}).get(name)
        controllers = Controllers(
            server, self.random, self._vary(0.05, 0.5, 2), racks and self.layout.resource
        )
        if "leaderworkersets" in self.layout.kinds and "checks" in spec:
            controllers.has_lws_operator = self._vary(True, False)
        self.quotas[server] = quota
        shared = QUEUE if not self.layout.cohort else LAB
        if self.layout.flavors:
            spec |= self._flavors(server, quota, is_hub="checks" in spec)
        if self.layout.cohort:
            reclaiming = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
            spec |= {"cohortName": "teams", "preemption": reclaiming}
            put(server, queues.cluster_queue(LAB, {self.layout.resource: 2}, **spec))
        put(
            server,
            queues.namespace("kube-system"),
            queues.kueue("ResourceFlavor", queues.FLAVOR),
            queues.cluster_queue(QUEUE, {self.layout.resource: quota}, **spec),
            *(
                queues.kueue("WorkloadPriorityClass", each, value=n)
                for each, n in PRIORITIES.items()
            ),
        )
        teams = (
            {pools.OWN: QUEUE} if name in self.layout.managed else {NAMESPACE: QUEUE, LAB: shared}
        )
        for namespace, queue in teams.items():
            put(server, queues.namespace(namespace), queues.local_queue(QUEUE, namespace, queue))
        if self.layout.topology:
            put(server, nodes.TOPOLOGY)
            server.patch(
                "resourceflavors", ("", queues.FLAVOR), {"spec": {"topologyName": "racks"}}
            )
        if name in self.layout.managed:
            pools.confine(self, server)
        if racks:
            self._add_racks(server, racks)
        elif name in self.layout.managed:
            self._add_nodes(server, quota)
        elif name == "hub" and self.layout.shares:
            self._share_out(server)
        return server

    def _add_nodes(self, server, size):
        """There is one for each flavor of the worker's own queue."""
        flavors = dig(server.objects["clusterqueues"]["", QUEUE], "spec.resourceGroups.0.flavors")
        for name in (each["name"] for each in flavors):
            name, labels = (NODE, {}) if name == queues.FLAVOR else (name, {"gpu": name})
            put(server, pools.node(name, labels, **{self.layout.resource: size}))

    def _add_racks(self, server, racks):
        for rack, sizes in enumerate(racks):
            for position, size in enumerate(sizes):
                labels, name = {nodes.RACK: f"r{rack}"}, f"r{rack}n{position}"
                put(server, pools.node(name, labels, **{self.layout.resource: size}))
        for key in list(server.objects["clusterqueues"]) if self.layout.node_fit else ():
            server.patch(
                "clusterqueues", key, {"metadata": {"annotations": {names.NODE_FIT: "true"}}}
            )

    def _share_out(self, hub):
        flavors = ["a100", "h100"] if self.layout.flavors else [queues.FLAVOR]
        for name in (QUEUE, LAB):
            cohort, queue = pools.team(name, FLEET, f"{self.layout.resource}=50%", flavors)
            checks = [{"name": each} for each in self.layout.checks]
            queue["spec"]["admissionChecksStrategy"] = {"admissionChecks": checks}
            hub.delete("clusterqueues", ("", name))
            put(hub, queue)
        put(hub, cohort)

    def _flavors(self, server, quota, is_hub):
        """Any job can run on east's a100, so all can end whatever the hub's h100 quota is."""
        random = self.random
        for name in ("a100", "h100"):
            put(server, queues.kueue("ResourceFlavor", name, spec={"nodeLabels": {"gpu": name}}))
        is_copied = server.name == "hub" and self.layout.managed
        if (
            is_copied or not (is_hub or server.name in self.layout.managed)
        ) and random.random() < 0.5:
            limit = {"type": "Container", "defaultRequest": {"cpu": "1"}}
            metadata = {"name": "defaults", "namespace": NAMESPACE}
            server.create("limitranges", {"metadata": metadata, "spec": {"limits": [limit]}})
        if is_hub:
            return resource_groups({"a100": quota, "h100": random.choice([0, 2, 2])})
        models = [["a100"], ["h100", "a100"], *[["h100"]] * 2 * (server.name != "east")]
        return resource_groups(dict.fromkeys(random.choice(models), quota))

    def _register_workers(self, hub):
        fleet, check = queues.fleet(FLEET, list(self.workers))
        fleet["metadata"]["annotations"] = {
            names.STRATEGY: self.layout.strategy,
            names.ROUND_TIMEOUT: self.layout.round_length,
            names.KEEP_FINISHED: self.layout.keep_finished,
        }
        fleet["spec"]["quotaManagement"] = "Manual" if self.layout.hub else "Automated"
        outside = queues.kueue("AdmissionCheck", OUTSIDE_CHECK, spec={"controllerName": "a.io/b"})
        put(hub, fleet, check, outside)
        active = {"status": {"conditions": [new_condition("Active", True, "Up", "", EPOCH)]}}
        hub.patch("admissionchecks", ("", OUTSIDE_CHECK), active, status=True)
        for name in self.workers:
            secret, cluster = queues.worker(name, kubeconfig(name), "kueue-system")
            if name in self.layout.managed:
                cluster["metadata"]["annotations"] = {names.MANAGED_WORKER: "true"}
                if not self.layout.node_fit:
                    cluster["metadata"]["annotations"][names.NODE_FIT] = "false"
            put(hub, secret, cluster)

    def _processes(self, server, replicas, skew):
        elects = replicas > 1 or (server is self.hub and self._vary(False, False, True))
        settings = {
            "integrations": {"frameworks": [KINDS[kind].framework for kind in self.layout.kinds]},
            "leaderElection": {"leaderElect": elects, "retryPeriod": "3s"},
            "multiKueue": {
                "workerLostTimeout": f"{LOST_AFTER}s",
                "incrementalDispatcherConfig": {"stepSize": 1},
            },
        }
        source = json.dumps(settings | self._settings).encode()
        base = (server.clock() - EPOCH).total_seconds()
        offsets = [base] if self.layout.plain else [base, base + self.random.uniform(-skew, skew)]
        started = [
            Process(f"{server.name}-{n}", server, self, source, offsets) for n in range(replicas)
        ]
        self.processes += started
        return started
