"""The invariants, checked after every write, by one who sees everything at once."""

from collections import defaultdict

from dispatcher.api import names
from dispatcher.api.config import OwnSettings
from dispatcher.api.documents import dig
from dispatcher.api.workload import Workload
from dispatcher.placement.record import record_of
from tests.simulation.controllers import deleting, ended, owners_of, uid_of
from tests.simulation.people import GRACE_SECONDS, SUBMISSION
from tests.simulation.validation import FINAL, holding
from tests.simulation.world import FLEET, LOST_AFTER

# How long a worker must have been well for its silence to be no excuse.
SETTLED = 12
MARGIN = OwnSettings().fence_margin.total_seconds()


def labels_of(document):
    return dig(document, "metadata.labels", {})


def run_of_job(job):
    return labels_of(job).get(names.HUB_WORKLOAD), int(labels_of(job).get(names.CYCLE, 0))


def describe(workload):
    true = ",".join(each.type[:9] for each in workload.status.conditions if each.holds)
    where = workload.status.cluster_name or "/".join(workload.status.nominated_cluster_names)
    paused, why = "" if workload.spec.active else " inactive", workload.finished or workload.evicted
    return f"cycle {workload.cycle} {true} [{where}]{paused} {why.message if why else ''}"


def describe_job(job):
    state = dig(job, "status.phase") or ("suspended" if dig(job, "spec.suspend") else "resumed")
    return f"{labels_of(job)[SUBMISSION]} {state} {sorted(holding(job))}"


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
        self._offerable = defaultdict(set)
        self._waiting_since = {}
        for server in world.servers:
            server.observers.append(lambda change, server=server: self._on_change(server, change))

    def is_over(self, job):
        return bool(holding(job) & FINAL.keys()) or dig(job, "status.phase") in (
            "Succeeded",
            "Failed",
        )

    def note_deletion_by_hand(self, document):
        """Whoever deletes a job on its worker may destroy the only record of its result."""
        if names.CYCLE in labels_of(document) and SUBMISSION in labels_of(document):
            self._discarded.add(run_of_job(document))

    def _require(self, holds, invariant, message):
        if not holds:
            self._world.fail(f"{invariant}: {message}")

    def _on_change(self, server, change):
        _, plural, old, new = change
        author, document = self._world.author, new or old
        if plural == "leases":
            return
        self.last_write = self._world.now()
        if author and author.sender.home is not server:
            self._check_hands_off(plural, old, new)
        if plural == "workloads":
            before = self._workloads.get(uid_of(document))
            after = Workload.of(new) if new else None
            self._workloads[uid_of(document)] = after or before.with_status(admission=None)
            self._tell(server, plural, document, describe(after) if after else "gone")
            self._check_workload(server, before, after)
            self._note_offer(server, uid_of(document), after)
        elif plural in ("jobs", "pods"):
            self._tell(server, plural, document, describe_job(new) if new else "gone")
            if plural == "pods":
                self._check_pod(server, document, present=new is not None)
            self._check_result(server, plural, old, new)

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

    def _check_hands_off(self, plural, old, new):
        ours = labels_of(old or new).get(names.ORIGIN) == "multikueue"
        self._require(ours, "hands off", f"the hub wrote to {(old or new)['metadata']['name']}")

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
        name, submission = pod["metadata"]["name"], labels_of(pod)[SUBMISSION]
        siblings = [
            each for each in self._counted_pods() if labels_of(each)[SUBMISSION] == submission
        ]
        runs = {labels_of(each).get(names.WORKLOAD_UID) for each in siblings}
        self._require(len(runs) == 1, "one place", f"{name} is a second run of {submission}")
        for uid in (labels_of(pod).get(names.WORKLOAD_UID), self._run(pod)[0]):
            covered = uid in self._workloads and self._workloads[uid].holds_quota
            self._require(covered, "quota is true", f"{name} started without quota")
        if result := self._results.get(submission):
            self._require(self._is_void(result), "finished is final", f"{submission} ran again")

    def _is_void(self, run):
        return run in self._written_off or run in self._discarded

    def _check_result(self, server, plural, old, new):
        job = new or old
        if plural == "pods" and owners_of(job):
            return
        labels, hub = labels_of(job), self._world.hub
        if plural == "pods" and names.MANAGED not in labels:
            return  # a Job's orphan
        run = run_of_job(job)
        counts = labels[SUBMISSION] not in self._results or not self._is_void(run)
        if new and self.is_over(new) and not deleting(new) and counts:
            self._results[labels[SUBMISSION]] = run
        author = self._world.author
        removed = old and not deleting(old) and (new is None or deleting(new))
        if (
            removed
            and author
            and server is not hub
            and self.is_over(old)
            and not self._is_void(run)
        ):
            waiting = [
                each
                for each in self._world.all(hub, plural)
                if labels_of(each)[SUBMISSION] == labels[SUBMISSION]
                and not (self.is_over(each) or deleting(each))
            ]
            self._require(
                not waiting, "finished is final", f"the result of {labels[SUBMISSION]} was lost"
            )

    def _check_workload(self, server, old, new):
        if old is None:
            if new.is_copy:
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
            held = sum(
                self._charge(each["status"])
                for each in self._world.all(server, "workloads")
                if dig(each, "status.admission") and "Finished" not in holding(each)
            )
            self._require(
                held <= self._world.quotas[server], "quota is true", f"{held} are reserved"
            )
        self._require(
            new.finished or not old.finished, "finished is final", f"{new.name} is unfinished"
        )
        if new.cycle > old.cycle:
            reset = not new.checks_in("Ready", "Retry", "Rejected")
            self._require(reset, "only the eligible", f"the eviction of {new.name} left a check")
        if server is self._world.hub:
            self._check_cycle(old, new)

    def _charge(self, status):
        assignment = status["admission"]["podSetAssignments"][0]
        total, pods = (
            int(assignment["resourceUsage"][self._world.layout.resource]),
            assignment["count"],
        )
        return total // pods * (pods - dig(status, "reclaimablePods.0.count", 0))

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
            winner = record_of(new).winner.copy
            runs = [run for uid, run in self._run_of.items() if self._workloads[uid].name == winner]
            self._require(
                runs == [(new.uid, new.cycle)], "fresh cycle", f"the old copy {winner} won"
            )

    def _check_release(self, workload):
        cluster, author = workload.status.cluster_name, self._world.author
        if cluster and author and author.silence[cluster] >= LOST_AFTER:
            record = record_of(workload)
            policy, run = record.terms.policy, (workload.uid, record.winner.cycle)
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
        return begun and not (workload.admitted or workload.evicted)

    def _is_owed_an_answer(self, workload, name):
        world, server = self._world, self._world.workers[name]
        if world.calm_for([*world.managers, *world.agents[name]], server) < 0:
            return False
        copies = self._offers.get((server, (workload.uid, workload.cycle)))
        if copies is None:
            owed = world.layout.strategy == "AllAtOnce"
        else:
            owed = any(copy.admitted for copy in copies.values())
        return owed and name not in record_of(workload).passed_over

    def unfinished_business(self):
        world = self._world
        for server in world.servers:
            for plural in ("jobs", "pods", "workloads"):
                for each in world.all(server, plural):
                    over = (
                        "Finished" in holding(each) if plural == "workloads" else self.is_over(each)
                    )
                    stray = names.ORIGIN in labels_of(each) and (
                        plural != "pods" or owners_of(each) or names.MANAGED in labels_of(each)
                    )
                    if not over or stray or dig(each, "metadata.finalizers"):
                        yield f"{plural} {each['metadata']['name']} on {server.name}"
