"""The verbs for a scripted story on a fleet without faults."""

from collections import Counter

import anyio

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.install import queues
from dispatcher.jobs.submission import new_condition
from dispatcher.kube.transport import Response
from tests.pure.cluster import resource_groups
from tests.simulation.server import SUBMISSION, key_of
from tests.simulation.simulate import simulate
from tests.simulation.world import FLEET, NAMESPACE, QUEUE, put


def play(story, layout, settings=None):
    """Then every job is deleted, and the fleet must come to rest."""

    async def mischief(world, people):
        await anyio.sleep(1)
        await story(Scene(world, people))
        for server in world.servers:
            for kind in world.layout.kinds:
                for job in world.all(server, kind):
                    if not people.referee.sender_of(job) and key_of(job) in server.objects[kind]:
                        server.delete(kind, key_of(job))

    simulate(0, settings, mischief, layout=layout)


class Scene:
    def __init__(self, world, people):
        self.world, self.people, self.hub = world, people, world.hub
        # Each as a cluster and the name of a job.
        self.offers, self.preempted = [], []
        # By the name of the job, for all that hubq writes about it on any cluster.
        self.writes = Counter()
        self._job_of = {}
        for server in world.servers:
            server.observers.append(lambda change, on=server: self._note(on, change))

    def __getattr__(self, worker):
        return self.world.workers[worker]

    def _note(self, server, change):
        _, plural, old, new = change
        if plural not in ("workloads", "jobs"):
            return
        metadata = (new or old)["metadata"]
        if owner := dig(metadata, "ownerReferences.0.name"):
            self._job_of[metadata["uid"]] = owner
        uid = metadata["labels"].get(names.HUB_WORKLOAD, metadata["uid"])
        job = metadata["labels"][SUBMISSION] if plural == "jobs" else self._job_of.get(uid)
        self.writes[job] += self.world.author is not None
        if plural == "workloads" and old is None and names.ORIGIN in metadata["labels"]:
            self.offers.append((server.name, job))
        if plural == "workloads" and _preemptions(new) > _preemptions(old or new):
            self.preempted.append((server.name, job))

    async def submit(self, name, size=1, priority="low", on=None, settle=3, **details):
        await self.people.submit_job(on or self.hub, name, size, priority, **details)
        await anyio.sleep(settle)

    async def delete(self, name, on=None, settle=5):
        (on or self.hub).delete("jobs", (NAMESPACE, name))
        await anyio.sleep(settle)

    @property
    def running(self):
        """Where each job has a pod that is not stopping."""
        return {
            pod["metadata"]["labels"][SUBMISSION]: server.name
            for server in self.world.servers
            for pod in self.world.all(server, "pods")
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        }

    def workload(self, name):
        workloads = map(Workload.of, self.world.all(self.hub, "workloads"))
        return next(each for each in workloads if each.owner.name == name)

    def why(self, name):
        workload = self.workload(name)
        waiting = workload.check(FLEET) if workload.holds_quota else None
        return (waiting or workload.condition(QUOTA_RESERVED)).message

    def job(self, name, namespace=NAMESPACE):
        return self.hub.objects["jobs"][namespace, name]

    def edit(self, name, patch):
        self.hub.patch("jobs", (NAMESPACE, name), patch)

    def charge(self, name):
        """Its flavor and its CPUs on the hub."""
        (given,) = self.workload(name).status.admission.pod_set_assignments
        return given.flavors["cpu"], given.resource_usage["cpu"].value

    def default_request(self, server, cpu):
        limit = {"type": "Container", "defaultRequest": {"cpu": str(cpu)}}
        metadata = {"name": "defaults", "namespace": NAMESPACE}
        server.create("limitranges", {"metadata": metadata, "spec": {"limits": [limit]}})

    def configure(self, server, **spec):
        server.patch("clusterqueues", ("", QUEUE), {"spec": spec})

    def resize(self, server, quota):
        self.world.quotas[server] = quota
        self.configure(server, **queues.cluster_queue(QUEUE, {"cpu": quota})["spec"])

    def set_flavors(self, server, **quotas):
        for name in quotas:
            put(server, queues.kueue("ResourceFlavor", name, spec={"nodeLabels": {"gpu": name}}))
        self.configure(server, **resource_groups(quotas))

    def add_check(self, worker):
        """One that never answers."""
        put(worker, queues.kueue("AdmissionCheck", "slow", spec={"controllerName": "a.io/b"}))
        active = {"conditions": [new_condition("Active", True, "Up", "", worker.clock())]}
        worker.patch("admissionchecks", ("", "slow"), {"status": active}, status=True)
        self.configure(worker, admissionChecksStrategy={"admissionChecks": [{"name": "slow"}]})

    def add_queue(self, name, quota, **spec):
        """On the hub. On the workers, its jobs share the usual ClusterQueue."""
        made = queues.cluster_queue(name, {"cpu": quota}, [FLEET], **spec)
        self.world.quotas[self.hub] += quota
        put(self.hub, made, queues.local_queue(name, NAMESPACE, name))
        for worker in self.world.workers.values():
            put(worker, queues.local_queue(name, NAMESPACE, QUEUE))

    async def restart_manager(self, settle=3):
        self.world.managers[0].kill()
        await anyio.sleep(settle)

    def cut_off(self, worker, seconds):
        (manager,) = self.world.managers
        self.world.note_trouble(manager, seconds + 30, worker)
        manager.weather[worker].requests_stop_until = self.world.now() + seconds
        manager.weather[worker].replies_stop_until = self.world.now() + seconds

    def freeze_agent(self, worker):
        (agent,) = self.world.agents[worker.name]
        self.world.note_trouble(agent, 3600)
        agent.pause()
        return agent.resume

    def hide(self, worker, plural, status=403):
        """From the hub, which sees that once it restarts."""
        handle, selection = worker.handle, f"/{plural}"

        def for_the_hub(request):
            from_hub = self.world.author and self.world.author.sender.is_manager
            hidden = from_hub and request.path.endswith(selection)
            return Response(status, b'{"message": "forbidden"}') if hidden else handle(request)

        worker.handle = for_the_hub

    def disguise_as_kueue(self, worker):
        """Once the manager restarts, it sees no agent there, and gates have no effect."""
        create = worker.create

        def ignoring_gates(plural, document):
            if plural == "workloads":
                document["spec"].pop("preemptionGates", None)
            return create(plural, document)

        worker.create = ignoring_gates
        self.hide(worker, "leases")


def _preemptions(workload):
    evictions = dig(workload, "status.schedulingStats.evictions", [])
    return sum(each["count"] for each in evictions if each["reason"] == "Preempted")
