"""The invariants, checked after every write, by one who sees everything at once."""

from collections import Counter, defaultdict
from contextlib import suppress

from msgspec import ValidationError

from dispatcher.api import names
from dispatcher.api.config import OwnSettings
from dispatcher.api.documents import dig
from dispatcher.api.meta import encode
from dispatcher.api.queues import ClusterQueue, Cohort
from dispatcher.api.workload import Workload
from dispatcher.jobs.leaderworkerset import LWS_LABEL
from dispatcher.placement.cycle.state import state_of
from tests import quota
from tests.simulation.containment import Containment
from tests.simulation.controllers import INDEX, KINDS, ended, is_over, request_of
from tests.simulation.dependencies import Dependencies
from tests.simulation.nodes import Promises
from tests.simulation.people import GRACE_SECONDS
from tests.simulation.pools import pool_of
from tests.simulation.progress import Progress
from tests.simulation.server import SUBMISSION, deleting, key_of, labels_of, owners_of, uid_of
from tests.simulation.shapes import MEMBER
from tests.simulation.validation import holding
from tests.simulation.wire import LATEST_WRITE
from tests.simulation.world import FLEET, LAB, LOST_AFTER, QUEUE

# How long a worker must have been well for its silence to be no excuse.
SETTLED = 12
MARGIN = OwnSettings().fence_margin.total_seconds()


def workload_in(document):
    try:
        return Workload.of(document)
    except ValidationError as error:
        return Workload.salvaged(encode(document), str(error))


def describe(workload):
    true = ",".join(each.type[:9] for each in workload.status.conditions if each.holds)
    where = workload.status.cluster_name or "/".join(workload.status.nominated_cluster_names)
    paused, why = "" if workload.spec.active else " inactive", workload.finished or workload.evicted
    return f"cycle {workload.cycle} {true} [{where}]{paused} {why.message if why else ''}"


def is_stopped(job):
    return bool(dig(job, "spec.suspend") or dig(job, "spec.runPolicy.suspend"))


def describe_job(job):
    state = dig(job, "status.phase") or ("suspended" if is_stopped(job) else "resumed")
    return f"{labels_of(job)[SUBMISSION]} {state} {sorted(holding(job))}"


def job_of(pod):
    """Each replica of a LeaderWorkerSet is a job, and its pods' names begin with its own."""
    labels = labels_of(pod)
    return labels[SUBMISSION], key_of(pod)[1].split("-")[1] if LWS_LABEL in labels else ""


def result_of(document):
    """Name what has one result: a job, or one Pod of a group."""
    return "/".join(filter(None, map(labels_of(document).get, (SUBMISSION, MEMBER))))


class Referee:
    def __init__(self, world):
        self._world = world
        self.last_write = 0
        # By UID: Workloads as last seen, and unfinished pods with their servers.
        self._workloads, self._pods = {}, {}
        # Runs that the hub was entitled to give up on, as its Workload's UID and their cycle.
        self._written_off = set()
        # The run that each copy stands for.
        self._run_of = {}
        # By worker and run: the copies that stand, by UID. Empty once they have gone.
        self._offers = {}
        # Submissions that have a result, and where it was reached.
        self._results = {}
        # Runs whose result need not reach the hub.
        self._discarded = set()
        # By UID: the most that each queue and Cohort has had.
        self._most_quota = defaultdict(Counter)
        self._offerable = defaultdict(set)
        self._waiting_since = {}
        # By hub and worker: when the worker's quota last began to count again.
        self._back_since = {}
        # By UID: the hub that made an object on a worker or its owner, and people's clones.
        self._senders, self._clones, self._clone_names = {}, set(), set()
        # By server and group: how many Pods have been created.
        self._members = Counter()
        self.containment = Containment(world)
        for server in world.servers:
            server.observers.append(lambda change, server=server: self._on_change(server, change))
        # The names of the copies that a hub has committed to.
        self.winners = set()
        self.dependencies = Dependencies(world, self)
        Progress(world, self)
        Promises(world)

    def sender_of(self, document):
        """The hub that created it on a worker, whatever its labels say."""
        return self._senders.get(uid_of(document))

    def is_running_on(self, uid, copy):
        """True while a hub's Workload stands by the copy of this name."""
        workload = self._workloads[uid]
        is_live = workload.admitted and not (
            workload.evicted or workload.finished or workload.deleting
        )
        return (
            is_live and uid not in self._world.unreadable and state_of(workload).winner.copy == copy
        )

    def is_void(self, job):
        return bool(self.sender_of(job)) and self._is_void(self._run_of_job(job))

    def note_clone(self, server, key):
        self._clone_names.add((server, key))

    def note_deletion_by_hand(self, document):
        """Whoever deletes a job on its worker may destroy the only record of its result."""
        if names.CYCLE in labels_of(document) and SUBMISSION in labels_of(document):
            self._discarded.add(self._run_of_job(document))

    def _run_of_job(self, job):
        labels = labels_of(job) if self.sender_of(job) else {}
        return labels.get(names.HUB_WORKLOAD), int(labels.get(names.CYCLE, 0))

    def _require(self, holds, invariant, message):
        if not holds:
            self._world.fail(f"{invariant}: {message}")

    def _on_change(self, server, change):
        _, plural, old, new = change
        author, document = self._world.author, new or old
        if plural == "leases":
            return
        self.last_write = self._world.now()
        if old is None:
            self._note_creation(server, plural, new)
        elif author:
            self._check_hands_off(server, plural, old)
            self._check_left_alone(plural, old, new)
        if plural == "workloads":
            before = self._workloads.get(uid_of(document))
            after = workload_in(new) if new else None
            self._workloads[uid_of(document)] = after or before.with_status(admission=None)
            self._tell(server, plural, document, describe(after) if after else "gone")
            self._check_workload(server, before, after)
            self._note_offer(server, uid_of(document), after)
        elif plural in ("clusterqueues", "cohorts"):
            with suppress(ValidationError):
                sizes = quota.quota_in(
                    (Cohort if plural == "cohorts" else ClusterQueue).of(document)
                )
                self._most_quota[uid_of(document)] |= sizes
            for worker in self._left_out(old) - self._left_out(new):
                self._back_since[server, worker] = self._world.now()
        elif plural in KINDS:
            self._tell(server, plural, document, describe_job(new) if new else "gone")
            if uid_of(document) in self._clones:
                return
            if plural == "pods":
                self._check_pod(server, document, present=new is not None)
            self._check_result(server, plural, old, new)

    def _note_creation(self, server, plural, new):
        author, is_child = self._world.author, plural == "pods" or LWS_LABEL in labels_of(new)
        owners = owners_of(new) if is_child else []
        if names.POD_GROUP in labels_of(new):
            self._members[server, labels_of(new)[names.POD_GROUP]] += 1
        if author and author.sender.home is not server:
            self._senders[uid_of(new)] = author.sender.home
        for owner in filter(self._senders.__contains__, owners):
            self._senders[uid_of(new)] = self._senders[owner]
        if (server, key_of(new)) in self._clone_names or self._clones.intersection(owners):
            self._clones.add(uid_of(new))

    def _note_offer(self, server, uid, copy):
        if run := self._run_of.get(uid):
            standing = self._offers.setdefault((server, run), {})
            standing[uid] = copy
            if copy is None:
                del standing[uid]

    def _tell(self, server, plural, document, state):
        who = self._world.author.sender.name if self._world.author else "-"
        leaving = " deleting" if deleting(document) else ""
        self._world.tell(
            f"{who:8} {server.name:5} {plural} {document['metadata']['name']}{leaving}: {state}"
        )

    def _check_hands_off(self, server, plural, old):
        """An agent may queue a clone, but has no business with the pods of one that it does not."""
        process, name = self._world.author.sender, old["metadata"]["name"]
        if process.home is not server:
            ours = self.sender_of(old) is process.home
        else:
            ours = plural != "pods" or uid_of(old) not in self._clones
        self._require(ours, "hands off", f"{process.name} wrote to {name}")

    def _check_left_alone(self, plural, old, new):
        """A job goes on running for as long as its Workload cannot be read."""
        process, name = self._world.author.sender, old["metadata"]["name"]
        uid = labels_of(old).get(names.HUB_WORKLOAD) if self.sender_of(old) else uid_of(old)
        if process.is_manager and uid in self._world.unreadable:
            winner = self._workloads[uid].status.cluster_name, self._workloads[uid].cycle
            is_running = (uid_of(old).partition("-")[0], self._run_of_job(old)[1]) == winner
            stopped = new is None or deleting(new) or is_stopped(new) > is_stopped(old)
            touched = uid == uid_of(old) or (plural in KINDS and is_running and stopped)
            self._require(
                not touched, "unreadable is not absent", f"{process.name} wrote to {name}"
            )

    def _run(self, pod):
        """The hub's Workload and the cycle that a pod runs for; for a local pod, its Workload."""
        uid = labels_of(pod).get(names.WORKLOAD_UID)
        return self._run_of.get(uid, (uid, 0))

    def _counted_pods(self):
        return [pod for _, pod in self._pods.values() if self._run(pod) not in self._written_off]

    def _check_pod(self, server, pod, present):
        known = self._pods.pop(uid_of(pod), None)
        never_starts = deleting(pod) and not dig(pod, "spec.nodeName")
        if not present or ended(pod) or never_starts or dig(pod, "spec.schedulingGates"):
            return
        self._pods[uid_of(pod)] = server, pod
        if known or self._run(pod) in self._written_off:
            return
        name, submission = pod["metadata"]["name"], result_of(pod)
        siblings = [each for each in self._counted_pods() if job_of(each) == job_of(pod)]
        runs = {labels_of(each).get(names.WORKLOAD_UID) for each in siblings}
        self._require(len(runs) == 1, "one place", f"{name} is a second run of {submission}")
        for uid in (labels_of(pod).get(names.WORKLOAD_UID), self._run(pod)[0]):
            covered = uid in self._workloads and self._workloads[uid].holds_quota
            self._require(covered, "quota is true", f"{name} started without quota")
        self._check_charge(server, pod)
        self._check_count(pod, siblings)
        if size := pod["metadata"]["annotations"].get(names.GROUP_SIZE):
            made = self._members[server, labels_of(pod)[names.POD_GROUP]]
            self._require(made >= int(size), "a group starts whole", f"{name} is one of {made}")
        if result := self._results.get(submission):
            self._require(self._is_void(result), "finished is final", f"{submission} ran again")

    def _check_count(self, pod, siblings):
        """No more pods run at once than are charged for, but for those that stop."""
        is_limited = {INDEX, names.POD_GROUP, names.SET} & labels_of(pod).keys()
        running = sum(not deleting(each) for each in siblings) if is_limited else 0
        for uid in {labels_of(pod).get(names.WORKLOAD_UID), self._run(pod)[0]}:
            if running and uid in self._workloads and self._workloads[uid].holds_quota:
                workload = self._workloads[uid]
                spare = sum(each.count for each in workload.status.reclaimable_pods)
                given = sum(each.count for each in workload.status.admission.pod_set_assignments)
                charged = min(given, sum(each.count for each in workload.spec.pod_sets) - spare)
                self._require(
                    running <= charged, "the charge is true", f"{running} pods run for {charged}"
                )

    def _check_charge(self, server, pod):
        """On its worker and on its hub alike."""
        if self._world.layout.resource != "cpu":
            return
        request = request_of(dig(pod, "spec.containers.0"), server, key_of(pod)[0])
        flavor, name = dig(pod, "spec.nodeSelector.gpu"), pod["metadata"]["name"]
        for uid in {labels_of(pod).get(names.WORKLOAD_UID), self._run(pod)[0]}:
            if uid not in self._workloads or not self._workloads[uid].holds_quota:
                continue
            admission = self._workloads[uid].status.admission
            home = next(each for each in self._world.servers if uid.startswith(f"{each.name}-"))
            queue = ClusterQueue.of(home.objects["clusterqueues"]["", admission.cluster_queue])
            by_name = {each.name: each for each in admission.pod_set_assignments}
            given = by_name.get(labels_of(pod).get(names.POD_SET), admission.pod_set_assignments[0])
            charged = given.resource_usage["cpu"].value / given.count if given.flavors else 0
            self._require(charged >= request, "the charge is true", f"{name} requests {request}")
            if request and flavor in queue.flavor_names:
                true = given.flavors["cpu"] == flavor
                self._require(true, "the charge is true", f"{name} runs on {flavor}")

    def _is_void(self, run):
        return run in self._written_off or run in self._discarded

    def _check_result(self, server, plural, old, new):
        job = new or old
        labels, hubs = labels_of(job), self._world.hubs
        if plural == "pods" and (names.MANAGED not in labels or names.SET in labels):
            return  # It is a Job's orphan, or it serves.
        run = self._run_of_job(job)
        counts = result_of(job) not in self._results or not self._is_void(run)
        if new and is_over(new) and not deleting(new) and counts:
            self._results[result_of(job)] = run
        author = self._world.author
        removed = old and not deleting(old) and (new is None or deleting(new))
        if removed and author and self.sender_of(old) and is_over(old) and not self._is_void(run):
            waiting = [
                each
                for hub in hubs
                for each in self._world.all(hub, plural)
                if result_of(each) == result_of(job) and not (is_over(each) or deleting(each))
            ]
            self._require(
                not waiting, "finished is final", f"the result of {result_of(job)} was lost"
            )

    def _check_workload(self, server, old, new):
        if old is None:
            if new.uid in self._senders:
                self._check_offer(new)
            return
        if old.holds_quota and not (new and new.holds_quota):
            self._check_release(old)
        if new is None:
            return
        if new.holds_quota and not old.holds_quota:
            self._require(
                new.spec.active, "only the eligible", f"{new.name} got quota while inactive"
            )
        if new.holds_quota and new.status.admission != old.status.admission:
            self._check_quota(server, old, new)
        self._require(
            new.finished or not old.finished, "finished is final", f"{new.name} is unfinished"
        )
        if new.cycle > old.cycle:
            reset = not new.checks_in("Ready", "Retry", "Rejected")
            self._require(reset, "only the eligible", f"the eviction of {new.name} left a check")
        if server in self._world.hubs:
            self._check_cycle(old, new)

    def _check_quota(self, server, old, new):
        world = self._world
        workloads = [self._workloads[uid_of(each)] for each in world.all(server, "workloads")]
        if server in world.hubs and world.layout.hub is None:  # its quota lags behind the fleet's
            # The jobs on a worker that is left out of the sum are not charged.
            counted = (w for w in workloads if not self._is_left_out(server, w.status.cluster_name))
            held = sum(quota.reserved_by(each).total() for each in counted)
            over = max(0, held - world.quotas[server])
        else:
            nodes = [
                *map(ClusterQueue.of, world.all(server, "clusterqueues")),
                *map(Cohort.of, world.all(server, "cohorts")),
            ]
            over = quota.excess(old, new, workloads, nodes, self._quota_in)
        self._require(not over, "quota is true", f"{new.name} is {over} beyond the quota")

    def _quota_in(self, node):
        """A quota that follows nodes may have shrunk since a write was decided."""
        follows = {names.SHARE, names.CAPACITY, names.POOL} & {*node.annotations, *node.labels}
        return self._most_quota[node.uid] if follows else quota.quota_in(node)

    def _is_left_out(self, hub, worker):
        """Or was so lately that a write which was decided then may still land."""
        left_out = worker in self._left_out(hub.objects["clusterqueues"]["", QUEUE])
        return (
            left_out or self._world.now() < self._back_since.get((hub, worker), -99) + LATEST_WRITE
        )

    def _left_out(self, queue):
        summed = dig(queue, "metadata.annotations", {}).get(names.QUOTA_FROM)
        return set() if summed is None else self._world.workers.keys() - summed.split(",")

    def _check_offer(self, copy):
        run = self._run_of[copy.uid] = (
            copy.labels[names.HUB_WORKLOAD],
            int(copy.labels[names.CYCLE]),
        )
        offerable = run[1] in self._offerable[run[0]]
        self._require(
            offerable, "only the eligible", f"{copy.name} came before its cycle was ready"
        )

    def _check_cycle(self, old, new):
        others_ready = all(
            c.state == "Ready" or c.name == FLEET for c in new.status.admission_checks
        )
        if new.holds_quota and not new.evicted and others_ready:
            self._offerable[new.uid].add(new.cycle)
        if new.status.nominated_cluster_names:
            fresh = not (new.evicted or new.status.cluster_name)
            self._require(fresh, "fresh cycle", f"{new.name} was nominated during its eviction")
        if new.status.cluster_name and not old.status.cluster_name:
            winner = state_of(new).winner.copy
            self.winners.add(winner)
            runs = [run for uid, run in self._run_of.items() if self._workloads[uid].name == winner]
            self._require(
                runs == [(new.uid, new.cycle)], "fresh cycle", f"the old copy {winner} won"
            )

    def _check_release(self, workload):
        cluster, author = workload.status.cluster_name, self._world.author
        if cluster and author and author.silence[cluster] >= LOST_AFTER:
            record = state_of(workload)
            policy, run = record.loss_policy.action, (workload.uid, record.winner.cycle)
            # The fence is a promise only if the agent can act when the lease ends.
            unguarded = self._world.disabled_until[cluster] > author.sent - GRACE_SECONDS - MARGIN
            if policy == "Redispatch" or (policy == "Fence" and unguarded):
                self._written_off.add(run)
            elif policy == "Fence":
                self._discarded.add(run)
        for _, pod in self._pods.values():
            local = labels_of(pod).get(names.WORKLOAD_UID) == workload.uid
            remote = self._run(pod)[0] == workload.uid and self._run(pod) not in self._written_off
            self._require(
                not (local or remote), "quota is true", f"{workload.name} left pods behind"
            )

    def check_isolation(self):
        """Called every second. No job waits long for an offer, or with one that was admitted."""
        world, waiting = self._world, {}
        for document in world.all(world.hub, "workloads"):
            workload = self._workloads[uid_of(document)]
            for name in world.fleet_members() if self._is_seeking(workload) else ():
                if self._is_owed_an_answer(workload, name):
                    key = workload.uid, workload.cycle, name
                    waiting[key] = self._waiting_since.get(key, world.now())
                    prompt = world.now() - waiting[key] < SETTLED
                    self._require(prompt, "isolation", f"{workload.name} is kept from {name}")
        self._waiting_since = waiting

    def _is_seeking(self, workload):
        begun = workload.cycle in self._offerable[workload.uid] and workload.holds_quota
        excused = workload.namespace == LAB and self._world.now() < self._world.lab_broken_until
        return begun and not (workload.admitted or workload.evicted or excused)

    def _is_owed_an_answer(self, workload, name):
        world, server = self._world, self._world.workers[name]
        if world.calm_for([*world.managers, *world.agents[name]], server) < 0:
            return False
        copies = self._offers.get((server, (workload.uid, workload.cycle)))
        if copies is None:
            # The hub may have no quota for the size that this worker's LimitRange gives it.
            container = dig(workload.stored(), "spec.podSets.0.template.spec.containers.0")
            here, there = (
                request_of(container, s, workload.namespace) for s in (world.hub, server)
            )
            owed = world.layout.strategy == "AllAtOnce" and there <= here
            owed = owed and not self._is_kept_off(workload, name)
            owed = owed and (name not in world.layout.managed or self._could_run(workload, server))
        else:
            owed = any(copy.admitted for copy in copies.values())
        return owed and name not in state_of(workload).passed_over

    def _is_kept_off(self, workload, name):
        """Its owner may ask for that, and the replicas of a set stay together."""
        hub, owners = self._world.hub, {each.uid for each in workload.metadata.owner_references}
        jobs = (j for plural in KINDS for j in self._world.all(hub, plural) if uid_of(j) in owners)
        replicas = (w for w in self._world.all(hub, "workloads") if owners & set(owners_of(w)))
        return any(
            dig(job, "metadata.annotations", {}).get(names.AVOID_CLUSTERS) == name for job in jobs
        ) or any(dig(each, "status.clusterName", name) != name for each in replicas)

    def _could_run(self, workload, worker):
        """A pool gets no offer that it could never admit."""
        world = self._world
        pool = worker.objects["clusterqueues"].get(("", pool_of(world.hub, worker)))
        sizes = quota.quota_in(ClusterQueue.of(pool)) if pool else Counter()
        is_whole = worker.name in world.managed_now() and not self.dependencies.disturbed
        is_whole = is_whole and not world.has_lost_a_node
        return is_whole and not quota.reserved_by(workload) - sizes

    def unfinished_business(self):
        world = self._world
        yield from self.dependencies.strays()
        for server in world.servers:
            for plural in (*KINDS, "workloads"):
                for each in world.all(server, plural):
                    over = "Finished" in holding(each) if plural == "workloads" else is_over(each)
                    stray = self.sender_of(each) and (
                        plural != "pods" or owners_of(each) or names.MANAGED in labels_of(each)
                    )
                    if not over or stray or dig(each, "metadata.finalizers"):
                        yield f"{plural} {each['metadata']['name']} on {server.name}"
