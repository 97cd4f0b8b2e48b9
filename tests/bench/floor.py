"""The least that a dispatch can cost: its writes, by a script that decides and checks nothing."""

import itertools
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from msgspec import json

from dispatcher.api import names
from dispatcher.install import queues
from dispatcher.jobs.submission import new_condition, timestamp
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.credentials import read_untrusted
from dispatcher.kube.http import connect
from dispatcher.kube.transport import Request
from tests.fleet.basics import pod_template

ASSIGNMENT = {"name": "main", "flavors": {"cpu": queues.FLAVOR}, "resourceUsage": {"cpu": "1"}}
ADMISSION = {"clusterQueue": "queue", "podSetAssignments": [ASSIGNMENT | {"count": 1}]}


def job(name, labels=None, **spec):
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"template": pod_template(runs=0), "backoffLimit": 0} | spec,
    }


def holding(*types):
    return [new_condition(each, True, each, "", wall_clock()) for each in types]


def check(state):
    since = timestamp(wall_clock())
    return [{"name": "fleet", "state": state, "message": "", "lastTransitionTime": since}]


class Collection:
    """The Jobs or the Workloads of a namespace, with no client library in between."""

    def __init__(self, transport, group, namespace, plural):
        self._transport, self._path = transport, f"/apis/{group}/namespaces/{namespace}/{plural}"

    async def create(self, document):
        return json.decode(await self._send("POST", "", document))

    async def patch(self, name, **parts):
        path = f"/{name}/status" if "status" in parts else f"/{name}"
        await self._send("PATCH", path, parts, "application/merge-patch+json")

    async def delete(self, name):
        await self._send("DELETE", f"/{name}", {"propagationPolicy": "Background"})

    async def _send(self, method, path, body, content_type="application/json"):
        request = Request(method, self._path + path, {}, json.encode(body), content_type, 120)
        response = await self._transport.send(request)
        assert response.status < 300, response.body
        return response.body


class Api:
    def __init__(self, name, transport, namespace):
        self.name = name
        self.jobs = Collection(transport, "batch/v1", namespace, "jobs")
        self.workloads = Collection(transport, names.KUEUE_API, namespace, "workloads")


@asynccontextmanager
async def connected(fleet, namespace):
    """Yields an Api for the hub, and then one for each worker."""
    async with AsyncExitStack() as stack:
        access = (read_untrusted(plane.kubeconfig.read_bytes()) for plane in fleet.planes)
        transports = [await stack.enter_async_context(connect(each)) for each in access]
        yield [
            Api(plane.name, transport, namespace)
            for plane, transport in zip(fleet.planes, transports, strict=True)
        ]


class Floor:
    """Whatever need not wait for another write is made beside it."""

    def __init__(self, apis, observer, tasks, copies):
        self._hub, *workers = apis
        self._observer, self._tasks = observer, tasks
        self._nominees = itertools.cycle(
            (workers[n:] + workers[:n])[:copies] for n in range(len(workers))
        )

    async def submit(self, name):
        stored = await self._hub.jobs.create(job(name, suspend=True, managedBy=names.MULTIKUEUE))
        self._tasks.start_soon(self._dispatch, name, stored)

    async def _dispatch(self, name, stored):
        hub, nominees = self._hub, next(self._nominees)
        spec = {"queueName": "queue", "podSets": [{"name": "main", "count": 1}]}
        spec["podSets"][0]["template"] = stored["spec"]["template"]
        workload = queues.kueue("Workload", name, spec=spec)
        await hub.workloads.create(workload)
        reserved = {"admission": ADMISSION, "conditions": holding("QuotaReserved")}
        nominated = {"nominatedClusterNames": [each.name for each in nominees]}
        await hub.workloads.patch(
            name, status=reserved | nominated | {"admissionChecks": check("Pending")}
        )
        first = []
        async with anyio.create_task_group() as race:
            for nominee in nominees:
                race.start_soon(self._offer, name, workload, nominee, first)

    async def _offer(self, name, workload, worker, first):
        await worker.workloads.create(workload)
        admitted = {"admission": ADMISSION, "conditions": holding("QuotaReserved", "Admitted")}
        await worker.workloads.patch(name, status=admitted)
        first.append(worker)
        if first[0] is worker:
            await self._run(name, worker, admitted)
        else:
            await self._observer.started[name].wait()  # so as not to delay the winner
        await worker.workloads.delete(name)

    async def _run(self, name, worker, admitted):
        hub = self._hub
        committed = {"clusterName": worker.name, "nominatedClusterNames": None}
        await hub.workloads.patch(
            name, status=admitted | committed | {"admissionChecks": check("Ready")}
        )
        await worker.jobs.create(job(name, suspend=True))
        await worker.jobs.patch(name, spec={"suspend": False})
        await hub.jobs.patch(name, spec={"suspend": False})
        await self._observer.ran[name].wait()
        now, finished = timestamp(wall_clock()), holding("QuotaReserved", "Admitted", "Finished")
        ended = {"succeeded": 1, "startTime": now, "completionTime": now}
        await hub.jobs.patch(
            name, status=ended | {"conditions": holding("SuccessCriteriaMet", "Complete")}
        )
        await hub.workloads.patch(name, status={"conditions": finished})
        await worker.jobs.delete(name)
