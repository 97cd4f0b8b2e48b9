"""A large fleet in memory, with objects of the size that a real API server gives them."""

import itertools
from datetime import timedelta
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.meta import decode, encode
from dispatcher.api.workload import PodSet
from dispatcher.install import queues
from dispatcher.jobs.submission import timestamp
from dispatcher.jobs.workloads import _digest
from dispatcher.kube.clock import wall_clock
from tests.bench import floor
from tests.fleet.basics import UNKEPT
from tests.scale.worker import ScriptedWorker
from tests.simulation.server import Server, key_of, merged, with_metadata
from tests.simulation.validation import holding
from tests.simulation.world import put

FLEET = "fleet"
QUEUES_PER_NAMESPACE = 10
# Twins are of one age, so their figures all fall due together. At this age, that is just past.
AGE = timedelta(minutes=16)
CONTAINER_DEFAULTS = {
    "imagePullPolicy": "Always",
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
POD_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
JOB_DEFAULTS = {
    "parallelism": 1,
    "completions": 1,
    "completionMode": "NonIndexed",
    "manualSelector": False,
    "podReplacementPolicy": "TerminatingOrFailed",
}


class Shape(NamedTuple):
    """As many jobs run as there are queues. The others wait for the hub's quota, or for room."""

    queues: int = 1000
    workers: int = 100
    workers_are_full: bool = False


class Fleet:
    def __init__(self, front, shape):
        self.shape = shape
        self._serial = itertools.count()
        self.hub = front.servers["hub"] = Server("hub", wall_clock)
        self.local_queues = [
            (f"team-{n // QUEUES_PER_NAMESPACE}", f"queue-{n}") for n in range(shape.queues)
        ]
        share = shape.queues // shape.workers
        room = share if shape.workers_are_full else 2 * share
        pattern = self._pattern_of_workers(room)
        self.workers = [
            ScriptedWorker(self._add_worker(front, f"worker-{n}", pattern), room)
            for n in range(shape.workers)
        ]
        self._furnish(self.hub)
        quota = {"cpu": 100 if shape.workers_are_full else 1}
        for namespace, name in self.local_queues:
            queue = queues.cluster_queue(name, quota, [FLEET])
            put(self.hub, *map(managed, (queue, queues.local_queue(name, namespace, name))))
        config, check = queues.fleet(FLEET, [each.server.name for each in self.workers])
        put(self.hub, config, check)
        self.use("BestFit")

    def use(self, strategy):
        annotations = UNKEPT | {names.STRATEGY: strategy}
        self.hub.patch("multikueueconfigs", ("", FLEET), {"metadata": {"annotations": annotations}})

    def _furnish(self, server):
        namespaces = dict.fromkeys(namespace for namespace, _ in self.local_queues)
        put(
            server,
            queues.kueue("ResourceFlavor", queues.FLAVOR),
            *map(queues.namespace, namespaces),
        )

    def _pattern_of_workers(self, room):
        """A worker has every LocalQueue of the hub, and one ClusterQueue behind them."""
        server = Server("00000000-0000-0000-0000-0000000", wall_clock)
        self._furnish(server)
        put(server, queues.cluster_queue("queue", {"cpu": room}))
        active = {"status": {"conditions": floor.holding("Active")}}
        server.patch("clusterqueues", ("", "queue"), active, status=True)
        for namespace, queue in self.local_queues:
            put(server, queues.local_queue(queue, namespace, "queue"))
            _as_real(server, "localqueues", (namespace, queue), LOCAL_STATUS)
        return server

    def _add_worker(self, front, name, pattern):
        server = front.servers[name] = Server(name, wall_clock)
        server.objects |= {plural: dict(each) for plural, each in pattern.objects.items()}
        server.version = pattern.version
        server.compact()
        put(self.hub, *queues.worker(name, front.kubeconfig(name), "kueue-system"))
        return server

    def submit_to_each_queue(self, name):
        """As the API server's defaults and hubq's webhook leave it."""
        for namespace, queue in self.local_queues:
            job = floor.job(f"{queue}-{name}", {names.QUEUE: queue}, **JOB_DEFAULTS)
            job["metadata"]["namespace"] = namespace
            job["spec"] |= {"suspend": True, "managedBy": names.MULTIKUEUE}
            job["spec"]["template"]["spec"] |= POD_DEFAULTS
            job["spec"]["template"]["spec"]["containers"][0] |= CONTAINER_DEFAULTS
            self.hub.create("jobs", _selecting(job, f"{len(self.hub.objects['jobs']):036}"))

    @property
    def running(self):
        return sum(len(worker.running) for worker in self.workers)

    @property
    def waiting(self):
        workloads = self.hub.objects["workloads"].values()
        return [each for each in workloads if "QuotaReserved" not in holding(each)]

    @property
    def explained(self):
        """How many jobs wait, and have all that the manager writes on such a job."""
        jobs = (each for each in self.hub.objects["jobs"].values() if "Suspended" in holding(each))
        lines = (dig(each, "metadata.annotations", {}).get(names.STATUS, "") for each in jobs)
        return sum(each.startswith("Waiting") for each in lines)

    def grow_to(self, count):
        """By twins of those that wait, as the manager has left them. It must not be running."""
        waiting, jobs = self.waiting, self.hub.objects["jobs"]
        pairs = [
            (managed(jobs[key_of(each)[0], dig(each, "metadata.ownerReferences.0.name")]), each)
            for each in map(managed, waiting)
        ]
        for n in range(len(waiting), count):
            self._add_twin(*pairs[n % len(pairs)], next(self._serial))
        created = timestamp(self.hub.clock() - AGE)
        for each in self.waiting:
            aged = with_metadata(each, creationTimestamp=created)
            self.hub.objects["workloads"][key_of(each)] = aged
        self.hub.compact()

    def _add_twin(self, job, workload, n):
        """It has arguments of its own, as in a sweep, so that no two templates are alike."""
        name, uid = f"job-{n}", f"{n:032}-job"
        (owner,) = workload["metadata"]["ownerReferences"]
        (pod_set,) = workload["spec"]["podSets"]
        (container,) = pod_set["template"]["spec"]["containers"]
        own = {"template": {"spec": {"containers": [container | {"args": [f"--seed={n}"]}]}}}
        job = _selecting(merged(job, {"metadata": {"name": name, "uid": uid}, "spec": own}), uid)
        pod_sets = [merged(pod_set, own)]
        twins = {
            "jobs": job,
            "workloads": with_metadata(
                merged(workload, {"spec": {"podSets": pod_sets}}),
                name=f"job-{name}-00000",
                uid=f"{n:027}-workload",
                ownerReferences=[owner | {"name": name, "uid": uid}],
                labels={names.JOB_UID: uid},
                annotations={
                    names.CREATED: self.hub.clock().isoformat(),
                    names.POD_SETS_DIGEST: _digest(decode(encode(pod_sets), list[PodSet])),
                },
            ),
        }
        for plural, twin in twins.items():
            self.hub.objects[plural][key_of(twin)] = twin


USE = [{"name": queues.FLAVOR, "resources": [{"name": "cpu", "total": "0"}]}]
LOCAL_STATUS = {
    "conditions": floor.holding("Active"),
    "flavorsReservation": USE,
    "flavorsUsage": USE,
    **{f"{each}Workloads": 0 for each in ("pending", "reserving", "admitted")},
}


def _as_real(server, plural, key, status):
    server.objects[plural][key] = managed(server.objects[plural][key] | {"status": status})


def _selecting(job, uid):
    generated = {"controller-uid": uid, "job-name": job["metadata"]["name"]}
    labels = generated | {f"batch.kubernetes.io/{key}": value for key, value in generated.items()}
    selector = {"matchLabels": {"batch.kubernetes.io/controller-uid": uid}}
    return merged(
        job, {"spec": {"selector": selector, "template": {"metadata": {"labels": labels}}}}
    )


def managed(document):
    """With `managedFields` that name each field of its spec and its status."""
    entry = {"manager": "hubq", "operation": "Update", "time": "2026-01-01T00:00:00Z"}
    entry |= {"apiVersion": document["apiVersion"], "fieldsType": "FieldsV1"}
    parts = [part for part in ("spec", "status") if part in document]
    entries = [entry | {"fieldsV1": _fields({part: document[part]})} for part in parts]
    return with_metadata(document, managedFields=entries)


def _fields(node):
    if isinstance(node, list):
        return {f'k:{{"name":"{n}"}}': _fields(each) for n, each in enumerate(node)}
    return (
        {f"f:{key}": _fields(each) for key, each in node.items()} if isinstance(node, dict) else {}
    )
