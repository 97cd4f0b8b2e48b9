"""What users and operators do, sensible or not."""

import base64
from contextlib import suppress
from itertools import count

from msgspec import json

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.meta import Object
from dispatcher.jobs.submission import timestamp
from dispatcher.kube.errors import KubeError
from dispatcher.lifecycle import hold
from dispatcher.sandbox import kubelet
from tests.fleet.basics import pod_template
from tests.simulation import nodes, pools
from tests.simulation.controllers import KINDS, is_over
from tests.simulation.server import SUBMISSION, Refusal, deleting, key_of, merged
from tests.simulation.sets import SETS
from tests.simulation.shapes import SetOwners, Workflows, set_of
from tests.simulation.tenant import CarelessTenant
from tests.simulation.world import FLEET, LAB, NAMESPACE, OUTSIDE_CHECK, PRIORITIES, QUEUE

GRACE_SECONDS = 4


def sweep(completions, **spec):
    return {"completionMode": "Indexed", "completions": completions, "backoffLimit": 2} | spec


class People:
    def __init__(self, world, referee):
        self._world, self._random, self.referee = world, world.random, referee
        self._serial = count()
        self.tenant = CarelessTenant(world, self, referee)
        self.workflows, self._set_owners = Workflows(world, self), SetOwners(world, self)
        # Each seed has its habits, so that rare combinations are common in some.
        choose = world.random.choice
        self._policies = choose([["Redispatch"], ["Fence"], ["Redispatch", "Wait", "Fence"]])
        self._runs = choose([[0, 3, 10], [35], [0, 3, 10, 35]])
        self._sweeps = choose([0, 0.3, 1])
        self._stops = choose([[0, 1, 99], [99]])

    async def do_something(self):
        deeds = [self.pause_or_resume, self.delete_by_hand, self.delete_by_hand, self.change_fleet]
        deeds += [
            self.delete_job,
            self.change_priority,
            self.stop_queue,
            self.ask_for_retry,
            self.cordon,
            *[self.steer] * 3,
        ]
        if self._world.layout.nodes and self._random.random() < 0.25:
            worker = self._random.choice(list(self._world.workers.values()))
            self.fail_node(worker, key_of(self._one_of(worker, "nodes"))[1])
        elif self._world.layout.managed and self._random.random() < 0.35:
            others = [self.fail_nodes, self.stop_managing]
            self._random.choice([self.referee.dependencies.do_something] * 4 + others)()
        elif self._world.layout.careless and self._random.random() < 0.4:
            await self._random.choice([self.tenant.forge, self.tenant.clone])()
        elif SETS.keys() & self._world.layout.kinds and self._random.random() < 0.3:
            await self._set_owners.edit_one()
        elif self._world.layout.groups and self._random.random() < 0.1:
            self.workflows.cancel_one()
        elif self._random.random() < 0.5:
            await self.submit(self._random.choice([self._world.hub, *self._world.servers]))
        else:
            self._random.choice(deeds)()

    async def submit(self, server, namespace=None):
        """Names are few, so that they clash on workers and are used again on the hub."""
        plural, document = self.draft(server, namespace)
        if plural == "pods" and self._world.layout.groups and self._random.random() < 0.8:
            is_large = dig(document, "spec.containers.0.resources.limits")
            self.workflows.submit(server, document, 1 if is_large else 2)
        else:
            await self.create(server, plural, document)

    def draft(self, server, namespace=None):
        random, layout = self._random, self._world.layout
        namespace = pools.OWN if server.name in layout.managed else namespace
        plural = random.choice(layout.kinds)
        template = pod_template(
            runs=random.choice(self._runs),
            stops=random.choice(self._stops),
            exits=random.choice([0, 0, 0, 1]),
            terminationGracePeriodSeconds=GRACE_SECONDS,
        )
        if layout.managed and server is self._world.hub:
            self.referee.dependencies.refer_to_some(template["spec"])
        if layout.flavors:
            sizes = [{"requests": {"cpu": "1"}}, {"limits": {"cpu": "2"}}, {}]
            template["spec"]["containers"][0]["resources"] = random.choice(sizes)
        pods = 1 if dig(template, "spec.containers.0.resources.limits") else random.randint(1, 2)
        if layout.topology and random.random() < 0.5:
            template["metadata"]["annotations"] |= nodes.IN_ONE_RACK
        identity = {SUBMISSION: f"s{next(self._serial)}"}
        policy = {names.ON_WORKER_LOST: random.choice(self._policies)}
        metadata = {
            "name": f"j{random.randint(0, 7)}",
            "namespace": namespace or random.choice([NAMESPACE, LAB][: 1 + layout.cohort]),
            "labels": identity
            | {names.QUEUE: QUEUE, names.PRIORITY_CLASS: random.choice(list(PRIORITIES))},
            "annotations": policy | template["metadata"]["annotations"],
        }
        template["metadata"]["labels"] = identity
        if plural in SETS:
            return plural, set_of(plural, metadata, template, pods, random)
        specs = {
            "jobs": {"parallelism": pods, "template": template},
            "pods": template["spec"],
            "pytorchjobs": {
                "pytorchReplicaSpecs": {"Worker": {"replicas": pods, "template": template}}
            },
        }
        if plural == "jobs" and random.random() < self._sweeps:
            specs[plural] |= sweep(random.randint(2, 5))
            template["metadata"]["annotations"][kubelet.RUN_SECONDS] = str(random.choice([1, 3, 6]))
        return plural, {"metadata": metadata, "spec": specs[plural]}

    async def submit_job(
        self,
        server,
        name,
        size,
        priority="low",
        runs=3600,
        stops=1,
        queue=QUEUE,
        needs_config_map=None,
        pods=1,
        node_selector=None,
        pod_spec=None,
        namespace=NAMESPACE,
        resources=None,
        job_spec=None,
        exits=0,
        pod_annotations=None,
        limit=None,
        **wishes,
    ):
        """`size` is that of each pod, and `wishes` are the job's annotations."""
        template = pod_template(
            runs=runs, stops=stops, exits=exits, nodeSelector=node_selector or {}
        )
        template["spec"] |= pod_spec or {}
        template["metadata"]["annotations"] |= pod_annotations or {}
        if needs_config_map:
            template["spec"]["volumes"] = [{"name": "a", "configMap": {"name": needs_config_map}}]
        requests = {self._world.layout.resource: str(size)}
        template["spec"]["containers"][0]["resources"] = (
            {"requests": requests} if resources is None else resources
        )
        template["metadata"]["labels"] = identity = {SUBMISSION: name}
        labels = identity | {names.QUEUE: queue, names.PRIORITY_CLASS: priority}
        labels |= {names.MAX_EXECUTION_TIME: str(limit)} if limit else {}
        metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": wishes}
        spec = {"parallelism": pods, "template": template} | (job_spec or {})
        await self.create(server, "jobs", {"metadata": metadata, "spec": spec})

    async def create(self, server, plural, document):
        with suppress(KubeError, Refusal):
            if admitted := await self._through_webhook(server, plural, document):
                return server.create(plural, admitted)

    async def edit(self, server, plural, old, patch):
        with suppress(KubeError, Refusal):
            if admitted := await self._through_webhook(server, plural, merged(old, patch), old):
                server.patch(plural, key_of(old), admitted)

    async def _through_webhook(self, server, plural, document, old=None):
        serving = [
            p for p in self._world.processes if p.home is server and p.webhook and p.parked is None
        ]
        if not serving:
            return None
        kind = {"kind": KINDS[plural].resource.kind, "group": KINDS[plural].resource.group}
        request = {
            "uid": "",
            "kind": kind,
            "operation": "UPDATE" if old else "CREATE",
            "namespace": document["metadata"]["namespace"],
            "userInfo": {"username": "tenant"},
            "object": document,
            "oldObject": old,
        }
        review = await self._random.choice(serving).webhook.review(
            json.encode({"request": request})
        )
        response = json.decode(review)["response"]
        patch = json.decode(base64.b64decode(response.get("patch", "")) or b"[]")
        changed = document | {step["path"][1:]: step["value"] for step in patch}
        return changed if response["allowed"] else None

    def _one_of(self, server, plural, condition=bool):
        found = [
            each
            for each in self._world.all(server, plural)
            if condition(each) and not deleting(each)
        ]
        return self._random.choice(found) if found else None

    def pause_or_resume(self):
        if workload := self._one_of(self._world.hub, "workloads"):
            active = {"spec": {"active": not dig(workload, "spec.active", True)}}
            self._world.hub.patch("workloads", key_of(workload), active)

    def steer(self):
        hub, plural = self._world.hub, self._random.choice(self._world.layout.kinds)
        if job := self._one_of(hub, plural):
            self._random.choice([self.hold, self.hold, self.resume, self.move])(plural, key_of(job))

    def hold(self, plural, key, annotation=names.HELD_AT):
        hub = self._world.hub
        self._world.tell(f"someone sets {annotation} on {plural} {key[1]}")
        job = Object.of({"metadata": hub.objects[plural][key]["metadata"]})
        hub.patch(
            plural, key, {"metadata": {"annotations": hold.request(job, annotation, hub.clock())}}
        )

    def resume(self, plural, key):
        self.hold(plural, key, names.RESUME)

    def move(self, plural, key, off=None):
        off = off or self._random.choice(list(self._world.workers))
        self._world.tell(f"someone moves {plural} {key[1]} off {off}")
        self._world.hub.patch(
            plural, key, {"metadata": {"annotations": {names.AVOID_CLUSTERS: off}}}
        )

    def delete_job(self):
        plural = self._random.choice(self._world.layout.kinds)
        if job := self._one_of(self._world.hub, plural):
            self._delete(self._world.hub, plural, job)

    def delete_by_hand(self):
        server = self._random.choice(self._world.servers)
        plural = (
            "workloads"
            if server in self._world.hubs
            else self._random.choice(["workloads", "pods", *self._world.layout.kinds])
        )
        if target := self._one_of(server, plural):
            self.referee.note_deletion_by_hand(target)
            self._delete(server, plural, target)

    def _delete(self, server, plural, target):
        how = self._random.choice(["Background", "Background", "Foreground", "Orphan"])
        self._world.tell(f"someone deletes {plural} {key_of(target)[1]} on {server.name}, {how}")
        server.delete(plural, key_of(target), {"propagationPolicy": how})

    def change_priority(self):
        if job := self._one_of(self._world.hub, "jobs"):
            labels = {names.PRIORITY_CLASS: self._random.choice(list(PRIORITIES))}
            self._world.hub.patch("jobs", key_of(job), {"metadata": {"labels": labels}})

    def change_fleet(self):
        workers = list(self._world.workers)
        self._set_fleet(self._random.sample(workers, self._random.randint(1, len(workers))))

    def _set_fleet(self, members):
        self._world.hub.patch("multikueueconfigs", ("", FLEET), {"spec": {"clusters": members}})

    def cordon(self):
        worker = self._random.choice(list(self._world.workers))
        self.annotate(worker, names.CORDON, self._random.choice(["NoDispatch", "Drain", None]))

    def annotate(self, worker, key, value):
        patch = {"metadata": {"annotations": {key: value}}}
        self._world.hub.patch("multikueueclusters", ("", worker), patch)

    def stop_managing(self):
        worker = self._random.choice(self._world.layout.managed)
        self.annotate(worker, names.MANAGED_WORKER, self._random.choice(["false", "true"]))

    def fail_nodes(self):
        name = self._random.choice(self._world.layout.managed)
        self._world.tell(f"the nodes of {name} fail")
        self._world.has_lost_a_node = True
        self.set_nodes(self._world.workers[name], ready=False)

    def fail_node(self, worker, name):
        """Its pods are deleted, as its taint would have them be."""
        self._world.tell(f"node {name} of {worker.name} fails")
        self._world.has_lost_a_node = True
        worker.patch("nodes", ("", name), {"status": pools.readiness(False)})
        for pod in nodes.bound_pods(worker):
            if pod["spec"]["nodeName"] == name:
                worker.delete("pods", key_of(pod))

    def set_nodes(self, worker, ready):
        for node in self._world.all(worker, "nodes"):
            worker.patch("nodes", key_of(node), {"status": pools.readiness(ready)})

    def stop_queue(self):
        policy = {"spec": {"stopPolicy": self._random.choice(["None", "Hold", "HoldAndDrain"])}}
        self._random.choice(self._world.servers).patch("clusterqueues", ("", QUEUE), policy)

    def ask_for_retry(self):
        if workload := self._one_of(
            self._world.hub, "workloads", lambda w: dig(w, "status.admission")
        ):
            self._give_verdict(workload, self._random.choice(["Retry", "Retry", "Rejected"]))

    def approve_checks(self):
        for workload in self._world.all(self._world.hub, "workloads"):
            evicted = any(
                c["type"] == "Evicted" and c["status"] == "True"
                for c in dig(workload, "status.conditions", [])
            )
            if dig(workload, "status.admission") and not evicted:
                self._give_verdict(workload, "Ready", only_from="Pending")

    def _give_verdict(self, workload, state, only_from=None):
        hub = self._world.hub
        verdict = {"state": state, "lastTransitionTime": timestamp(hub.clock())}
        checks = [
            check | verdict
            if check["name"] == OUTSIDE_CHECK and only_from in (None, check["state"])
            else check
            for check in dig(workload, "status.admissionChecks", [])
        ]
        hub.patch(
            "workloads",
            key_of(workload),
            {"status": {"admissionChecks": checks or None}},
            status=True,
        )

    def mend(self):
        """Undoes all that would rightly keep a job waiting."""
        world = self._world
        self._set_fleet(list(world.workers))
        for worker in world.workers:
            self.annotate(worker, names.CORDON, None)
        for name in world.layout.managed:
            self.annotate(name, names.MANAGED_WORKER, "true")
        for server in world.workers.values():
            self.set_nodes(server, ready=True)
        self.referee.dependencies.restore()
        for server in world.servers:
            server.patch("clusterqueues", ("", QUEUE), {"spec": {"stopPolicy": None}})
        for workload in world.all(world.hub, "workloads"):
            if not dig(workload, "spec.active", True):
                world.hub.patch("workloads", key_of(workload), {"spec": {"active": True}})
            elif not dig(workload, "status.admission"):
                self._give_verdict(workload, "Pending", only_from="Retry")
        self._stop_steering()
        self.tenant.tidy_up()
        self._set_owners.wind_down()
        self._delete_workers_own()

    def _stop_steering(self):
        world = self._world
        for plural in KINDS:
            for key, job in list(world.hub.objects[plural].items()):
                world.hub.patch(
                    plural, key, {"metadata": {"annotations": {names.AVOID_CLUSTERS: None}}}
                )
                if hold.is_held(Object.of({"metadata": job["metadata"]})):
                    self.resume(plural, key)

    def _delete_workers_own(self):
        world = self._world
        for server in world.workers.values():
            for plural in KINDS:
                for own in world.all(server, plural):
                    if is_over(own) and not self.referee.sender_of(own):
                        server.delete(plural, key_of(own))
