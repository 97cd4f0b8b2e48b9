"""One seed's fleet: its clusters, their queues, and the processes that serve them."""

import asyncio
import base64
import json
from collections import defaultdict
from random import Random
from typing import NamedTuple

import anyio

from dispatcher.api import config, names
from dispatcher.api.documents import dig
from dispatcher.jobs.submission import new_condition
from dispatcher.kube import manifests
from dispatcher.kube.certificates import issue
from dispatcher.sandbox import queues
from tests.simulation.controllers import Controllers
from tests.simulation.replica import EPOCH, Process, clock
from tests.simulation.server import Server

NAMESPACE, QUEUE, FLEET, OUTSIDE_CHECK = "ml", "queue", "fleet", "budget"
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

    @classmethod
    def at_random(cls, random):
        workers = ("east", "west", "north")[: random.choice([1, 2, 2, 2, 3])]
        return cls(
            random.choice(["AllAtOnce", "AllAtOnce", "Incremental", "BestFit", "BestFit"]),
            hub=random.choice([2, 2, 3, 6, 6, None]),
            workers={name: random.randint(2, 3) for name in workers},
            kinds=("jobs", "pods") if random.random() < 0.3 else ("jobs",),
            checks=(FLEET, OUTSIDE_CHECK) if random.random() < 0.25 else (FLEET,),
            keep_finished=random.choice(["0s", "15s"]),
            plain=False,
        )


class World:
    def __init__(self, seed, settings, layout=None):
        self.random = random = Random(seed)
        self.now = asyncio.get_running_loop().time
        self.failures, self.over = [], anyio.Event()
        # The Note of the request being served. None for Kubernetes' own controllers, and people.
        self.author = None
        self.story = []
        self.layout = layout = layout or Layout.at_random(random)
        self.quotas, self.processes = {}, []
        # Until when each process, or its route to a server, may be disturbed.
        self._troubled = defaultdict(lambda: -1e9)
        # Until when each worker's agent may be unable to stop a job.
        self.disabled_until = defaultdict(lambda: -1e9)
        self._settings = settings
        preemption = {} if layout.hub_preempts else {"preemption": {}}
        hub_quota = layout.hub or sum(layout.workers.values())
        self.hub = self._cluster("hub", hub_quota, checks=layout.checks, **preemption)
        self.workers = {name: self._cluster(name, each) for name, each in layout.workers.items()}
        self.servers = [self.hub, *self.workers.values()]
        self._register_workers()
        self.managers = self._processes(self.hub, self._vary(1, 1, 2), skew=30)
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
        return [name for name in listed if not dig(registered["", name], "metadata.annotations")]

    def _vary(self, plain, *others):
        return plain if self.layout.plain else self.random.choice([plain, *others])

    def _cluster(self, name, quota, **spec):
        server = Server(name, clock(self._vary(0, 0, -600, 3600)))
        Controllers(server, self.random, slowness=self._vary(0.05, 0.5, 2))
        self.quotas[server] = quota
        put(
            server,
            queues.namespace(NAMESPACE),
            queues.kueue("ResourceFlavor", queues.FLAVOR),
            queues.cluster_queue(QUEUE, {self.layout.resource: quota}, **spec),
            queues.local_queue(QUEUE, NAMESPACE, QUEUE),
            *(
                queues.kueue("WorkloadPriorityClass", each, value=n)
                for each, n in PRIORITIES.items()
            ),
        )
        return server

    def _register_workers(self):
        fleet, check = queues.fleet(FLEET, list(self.workers))
        fleet["metadata"]["annotations"] = {
            names.STRATEGY: self.layout.strategy,
            names.ROUND_TIMEOUT: self.layout.round_length,
            names.KEEP_FINISHED: self.layout.keep_finished,
        }
        fleet["spec"]["quotaManagement"] = "Manual" if self.layout.hub else "Automated"
        outside = queues.kueue("AdmissionCheck", OUTSIDE_CHECK, spec={"controllerName": "a.io/b"})
        put(self.hub, fleet, check, outside)
        active = {"status": {"conditions": [new_condition("Active", True, "Up", "", EPOCH)]}}
        self.hub.patch("admissionchecks", ("", OUTSIDE_CHECK), active, status=True)
        for name in self.workers:
            put(self.hub, *queues.worker(name, kubeconfig(name), "kueue-system"))

    def _processes(self, server, replicas, skew):
        elects = replicas > 1 or (server is self.hub and self._vary(False, False, True))
        settings = {
            "integrations": {"frameworks": ["batch/job", *["pod"] * ("pods" in self.layout.kinds)]},
            "leaderElection": {"leaderElect": elects, "retryPeriod": "3s"},
            "multiKueue": {
                "workerLostTimeout": f"{LOST_AFTER}s",
                "incrementalDispatcherConfig": {"stepSize": 1},
            },
        }
        parsed, _ = config.parse(json.dumps(settings | self._settings).encode())
        base = (server.clock() - EPOCH).total_seconds()
        offsets = [base] if self.layout.plain else [base, base + self.random.uniform(-skew, skew)]
        started = [
            Process(f"{server.name}-{n}", server, self, parsed, offsets) for n in range(replicas)
        ]
        self.processes += started
        return started
