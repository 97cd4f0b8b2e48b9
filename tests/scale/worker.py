"""A worker's agent and Job controller as a script. A hundred real ones need their own CPUs."""

import asyncio

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.jobs.submission import timestamp
from tests.bench.floor import ADMISSION, holding
from tests.simulation.server import key_of


class ScriptedWorker:
    """It admits copies of one CPU while it has room, and runs a job until `finish`."""

    def __init__(self, server, room):
        self.server, self.running = server, {}
        self._room, self._admitted = room, set()
        server.observers.append(self._on_change)

    def beat(self):
        spec = {"renewTime": self.server.clock().strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
        key = ("kueue-system", names.BEAT)
        if key in self.server.objects["leases"]:
            self.server.patch("leases", key, {"spec": spec})
        else:
            metadata = {"namespace": key[0], "name": key[1]}
            self.server.create("leases", {"metadata": metadata, "spec": spec})

    def finish(self, job):
        copy, now = self.running.pop(job), timestamp(self.server.clock())
        ended = {"active": None, "ready": 0, "succeeded": 1, "completionTime": now}
        self._set("jobs", job, conditions=holding("SuccessCriteriaMet", "Complete"), **ended)
        finished = holding("Finished")[0] | {"reason": "Succeeded"}
        self._set("workloads", copy, conditions=[*holding("QuotaReserved", "Admitted"), finished])
        self._admitted.discard(copy)

    def _on_change(self, change):
        if change.plural == "workloads" and change.new is None:
            self._admitted.discard(key_of(change.old))
        elif change.plural in ("workloads", "jobs") and change.old is None:
            act = self._answer if change.plural == "workloads" else self._start
            asyncio.get_running_loop().call_soon(act, change.new)

    def _answer(self, copy):
        if len(self._admitted) < self._room:
            self._admitted.add(key_of(copy))
            admitted = holding("QuotaReserved", "Admitted")
            self._set("workloads", key_of(copy), admission=ADMISSION, conditions=admitted)
        else:
            full = holding("QuotaReserved")[0] | {"status": "False", "reason": "WaitingForQuota"}
            self._set("workloads", key_of(copy), conditions=[full])

    def _start(self, job):
        (namespace, name), uid = key_of(job), dig(job, "metadata.uid")
        copy = (namespace, job["metadata"]["labels"][names.PREBUILT_WORKLOAD])
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
        adopted = {
            "ownerReferences": [owner | {"controller": True}],
            "labels": {names.JOB_UID: uid},
        }
        self.server.patch("workloads", copy, {"metadata": adopted})
        self.server.patch("jobs", key_of(job), {"spec": {"suspend": False}})
        self._set("jobs", key_of(job), active=1, ready=1, startTime=timestamp(self.server.clock()))
        self.running[key_of(job)] = copy

    def _set(self, plural, key, **status):
        if key in self.server.objects[plural]:
            self.server.patch(plural, key, {"status": status}, status=True)
