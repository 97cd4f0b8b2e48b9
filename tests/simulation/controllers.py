"""What acts on a cluster besides hubq: the jobs' controllers, a kubelet, the garbage collector."""

import asyncio
from collections import Counter, defaultdict
from contextvars import Context

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.jobs import indexes
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.kubeflow import PyTorchJob
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import new_condition, timestamp
from dispatcher.sandbox import kubelet
from tests.simulation import nodes, sets
from tests.simulation.server import FOREGROUND, ORPHAN, deleting, key_of, merged, owners_of, uid_of
from tests.simulation.validation import FINAL, holding

DEPENDENCIES = ("configmaps", "secrets", "serviceaccounts")
OWNED = (
    "workloads",
    "pods",
    "jobs",
    "pytorchjobs",
    *sets.SETS,
    *DEPENDENCIES,
    "provisioningrequests",
    "podtemplates",
)
KINDS = {"jobs": BatchJob, "pods": PodJob, "pytorchjobs": PyTorchJob} | sets.SETS
INDEX = "batch.kubernetes.io/job-completion-index"
NODE = "node"
_STOPPED = "TerminationTarget"
REPLICAS = "spec.pytorchReplicaSpecs.Worker"


def index_of(pod):
    return int(pod["metadata"]["labels"][INDEX])


def indexes_in(text):
    spans = (list(map(int, each.split("-"))) for each in text.split(",") if each)
    return {index for span in spans for index in range(span[0], span[-1] + 1)}


def ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_over(job):
    finished = holding(job) & {"Succeeded", *FINAL}
    return bool(finished) or dig(job, "status.phase") in ("Succeeded", "Failed")


def request_of(container, server, namespace):
    """The CPUs that an API server gives it."""
    limit_range = server.objects["limitranges"].get((namespace, "defaults"))
    default = dig(limit_range, "spec.limits.0.defaultRequest.cpu", 0)
    own = dig(container, "resources.requests.cpu") or dig(container, "resources.limits.cpu")
    return int(own or default)


class Controllers:
    """They look at the whole cluster, up to `slowness` seconds after it has changed."""

    def __init__(self, server, random, slowness, scheduled=None):
        """With `scheduled`, a pod is bound only to a node that has enough of that resource."""
        self._scheduled = scheduled
        self._server, self._random, self._slowness = server, random, slowness
        self._loop = asyncio.get_running_loop()
        self._due, self.has_lws_operator = False, True
        self._stages, self._succeeded, self._verdicts = {}, defaultdict(set), {}
        self._counted, self._given = set(), Counter()
        # By the UID of an owner: the keys of the pods that it has had.
        self._owned_pods = defaultdict(dict)
        server.observers.append(self._on_change)

    def _on_change(self, change):
        for owner in owners_of(change.new) if change.plural == "pods" else ():
            self._owned_pods[owner][key_of(change.new)] = None
        if change.plural in (*OWNED, "nodes") and not self._due:
            self._due = True
            self._later(self._random.uniform(0.01, self._slowness), self._look)

    def _later(self, seconds, callback, *arguments):
        self._loop.call_later(seconds, callback, *arguments, context=Context())

    def _all(self, plural):
        return list(self._server.objects[plural].values())

    def _look(self):
        self._due = False
        self._collect()
        for job in self._all("jobs"):
            if not (dig(job, "spec.managedBy") or deleting(job) or is_over(job)):
                self._run_job(job)
        for job in self._all("pytorchjobs"):
            if not (dig(job, "spec.runPolicy.managedBy") or deleting(job) or is_over(job)):
                self._run_pytorch_job(job)
        for found in self._all("leaderworkersets") if self.has_lws_operator else ():
            if not deleting(found):
                sets.run_leader_worker_set(self._server, found)
        for found in self._all("statefulsets"):
            if not deleting(found):
                sets.run_stateful_set(self._server, found)
        for pod in self._all("pods"):
            self._run_pod(pod)

    def _collect(self):
        server = self._server
        kinds = (*KINDS, "workloads", "namespaces", "provisioningrequests")
        owners = {uid_of(each): each for kind in kinds for each in self._all(kind)}

        def is_deleted(owner, how):
            return how in dig(owners.get(owner["uid"]), "metadata.finalizers", [])

        for plural in OWNED:
            for owned in self._all(plural):
                had = dig(owned, "metadata.ownerReferences", [])
                held = [each for each in had if not is_deleted(each, ORPHAN)]
                solid = [o for o in held if o["uid"] in owners and not is_deleted(o, FOREGROUND)]
                if held and not solid:
                    server.delete(plural, key_of(owned))
                elif solid != had:
                    change = {"metadata": {"ownerReferences": solid or None}}
                    server.patch(plural, key_of(owned), change)
        needed = {uid for plural in OWNED for each in self._all(plural) for uid in owners_of(each)}
        for plural in OWNED:
            for each in self._all(plural):
                held = dig(each, "metadata.finalizers", [])
                kept = [name for name in held if name not in (FOREGROUND, ORPHAN)]
                if kept != held and uid_of(each) not in needed:
                    server.patch(plural, key_of(each), {"metadata": {"finalizers": kept}})

    def _run_job(self, job):
        spec, suspended = job["spec"], dig(job, "spec.suspend", False)
        size = spec.get("parallelism", 1)
        if spec.get("completionMode") == "Indexed":
            status, verdict = self._run_sweep(job, suspended)
        else:
            status, verdict = self._run_pods(job, BatchJob, spec["template"], size, suspended)
        self._report(job, status, suspended, verdict)

    def _run_sweep(self, job, suspended):
        """It goes on from its status. A pod that it has deleted itself counts for nothing."""
        spec, pods = job["spec"], self._pods_of(job)
        done, failed = (
            indexes_in(dig(job, "status.completedIndexes", "")),
            dig(job, "status.failed", 0),
        )
        for pod in (each for each in pods if ended(each) and uid_of(each) not in self._counted):
            self._counted.add(uid_of(pod))
            done |= {index_of(pod)} if pod["status"]["phase"] == "Succeeded" else set()
            failed += pod["status"]["phase"] == "Failed"
        left = [n for n in range(spec["completions"]) if n not in done]
        verdict = "Failed" if failed > spec["backoffLimit"] else None if left else "Complete"
        active = [pod for pod in pods if not ended(pod) and not deleting(pod)]
        if suspended or verdict:
            for pod in active:
                self._counted.add(uid_of(pod))
                self._server.delete("pods", key_of(pod))
            active = []
        else:
            unstarted = [n for n in left if n not in map(index_of, active)]
            for index in unstarted[: max(0, spec["parallelism"] - len(active))]:
                template = merged(spec["template"], {"metadata": {"labels": {INDEX: str(index)}}})
                active.append(self._create_pod(job, BatchJob, template))
        status = {
            "active": len(active) or None,
            "ready": sum(pod["status"]["phase"] == "Running" for pod in active),
            "terminating": sum(deleting(pod) and not ended(pod) for pod in self._pods_of(job)),
            "succeeded": len(done) or None,
            "failed": failed or None,
            "completedIndexes": indexes.union(",".join(map(str, sorted(done)))) or None,
        }
        return status, verdict

    def _pods_of(self, job):
        pods = map(self._server.objects["pods"].get, self._owned_pods[uid_of(job)])
        return [pod for pod in pods if uid_of(job) in owners_of(pod)]

    def _run_pytorch_job(self, job):
        """Its status counts no pod that is terminating."""
        replicas, suspended = dig(job, REPLICAS), dig(job, "spec.runPolicy.suspend", False)
        counts, verdict = self._run_pods(
            job, PyTorchJob, replicas["template"], replicas["replicas"], suspended
        )
        state = "Suspended" if suspended else "Running" if counts["ready"] else "Created"
        if verdict and not counts["terminating"]:
            state = "Succeeded" if verdict == "Complete" else verdict
        status = {"replicaStatuses": {"Worker": {"active": counts["active"]}}}
        if holding(job) != {state}:
            status["conditions"] = [new_condition(state, True, state, "", self._server.clock())]
        self._server.patch("pytorchjobs", key_of(job), {"status": status}, status=True)

    def _run_pods(self, job, kind, template, size, suspended):
        """All its pods run at once, and the first that fails fails it."""
        pods = self._pods_of(job)
        phases = [pod["status"]["phase"] for pod in pods if not deleting(pod)]
        succeeded = self._succeeded[uid_of(job)]
        succeeded |= {uid_of(pod) for pod in pods if pod["status"]["phase"] == "Succeeded"}
        # What its status said before it had any pod.
        given = self._given[uid_of(job)] = max(
            self._given[uid_of(job)], 0 if succeeded else dig(job, "status.succeeded", 0)
        )
        total = given + len(succeeded)
        wanted = max(0, dig(job, "spec.completions", size) - total)
        verdict = "Failed" if "Failed" in phases else None if wanted else "Complete"
        verdict = self._verdicts[uid_of(job)] = self._verdicts.get(uid_of(job)) or verdict
        active = [pod for pod in pods if not ended(pod) and not deleting(pod)]
        terminating = sum(deleting(pod) and not ended(pod) for pod in pods)
        if suspended or verdict:
            for pod in active:
                self._server.delete("pods", key_of(pod))
            terminating += sum(bool(dig(pod, "spec.nodeName")) for pod in active)
            active = []
        else:
            active += [
                self._create_pod(job, kind, template)
                for _ in range(min(wanted, size) - len(active))
            ]
        status = {
            "active": len(active) or None,
            "ready": sum(pod["status"]["phase"] == "Running" for pod in active),
            "terminating": terminating,
            "succeeded": total or None,
        }
        return status, verdict

    def _report(self, job, status, suspended, verdict):
        now, types = self._server.clock(), ["Suspended"] if suspended else []
        if not dig(job, "status.startTime") and (verdict or not suspended):
            status["startTime"] = timestamp(now)
        if verdict:
            types = [FINAL[verdict]] + ([] if status["terminating"] else [verdict])
        if "Complete" in types:
            status["completionTime"] = timestamp(now)
        if set(types) != holding(job):
            status["conditions"] = [
                new_condition(each, True, each, "", now) for each in types
            ] or None
        self._server.patch("jobs", key_of(job), {"status": status}, status=True)

    def _create_pod(self, job, kind, template):
        (namespace, name), (api_version, kind_name, *_) = key_of(job), kind.resource
        owner = {"apiVersion": api_version, "kind": kind_name, "name": name, "uid": uid_of(job)}
        metadata = template["metadata"] | {
            "namespace": namespace,
            "name": f"{name}-{self._server.version}",
            "labels": dig(template, "metadata.labels", {}) | {kind.name_label: name},
            "ownerReferences": [owner | {"controller": True}],
        }
        return self._server.create("pods", {"metadata": metadata, "spec": template["spec"]})

    def _run_pod(self, pod):
        script = pod["metadata"]["annotations"]
        if dig(pod, "spec.schedulingGates") or ended(pod):
            return
        if not dig(pod, "spec.nodeName"):
            if not deleting(pod) and (node := self._node_for(pod)):
                self._server.patch("pods", key_of(pod), {"spec": {"nodeName": node}})
                self._set_phase(pod, "Running")
                final = "Failed" if int(script[kubelet.EXIT_CODE]) else "Succeeded"
                self._stage(pod, "run", float(script[kubelet.RUN_SECONDS]), final)
        elif deleting(pod):
            grace = pod["metadata"]["deletionGracePeriodSeconds"]
            self._stage(pod, "stop", min(float(script[kubelet.STOP_SECONDS]), grace), "Failed")

    def _node_for(self, pod):
        selector = dig(pod, "spec.nodeSelector", {})
        if not self._scheduled:
            return selector.get(names.HOSTNAME, selector.get("gpu", NODE))
        if (node := nodes.schedule(self._server, pod, self._scheduled)) is None:
            said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self._server.patch("pods", key_of(pod), {"status": {"conditions": [said]}}, status=True)
        return node

    def _stage(self, pod, stage, seconds, final):
        if self._stages.get(uid_of(pod)) != stage:
            self._stages[uid_of(pod)] = stage
            self._later(seconds, self._exit, pod, stage, final)

    def _exit(self, started, stage, final):
        pod = self._server.objects["pods"].get(key_of(started))
        if pod and uid_of(pod) == uid_of(started) and self._stages[uid_of(pod)] == stage:
            self._set_phase(pod, final)
            if deleting(pod):
                self._server.delete("pods", key_of(pod), {"gracePeriodSeconds": 0})

    def _set_phase(self, pod, phase):
        ready = new_condition("Ready", phase == "Running", "Simulated", "", self._server.clock())
        started = [{"name": each["name"]} for each in pod["spec"]["containers"]]
        others = (each for each in dig(pod, "status.conditions", []) if each["type"] == _STOPPED)
        status = {"phase": phase, "conditions": [ready, *others], "containerStatuses": started}
        self._server.patch("pods", key_of(pod), {"status": status}, status=True)
