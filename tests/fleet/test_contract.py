"""The simulation's API server and a real one must answer alike. Each test runs against both."""

import os
from random import Random

import anyio
import pytest

from dispatcher.api.core import Lease
from dispatcher.api.meta import Metadata
from dispatcher.api.workload import Admission, Workload, WorkloadSpec
from dispatcher.install import queues
from dispatcher.jobs.base import Outcome
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Conflict, Refused
from tests.fleet.basics import eventually, pod_template
from tests.pure.cluster import pod_set
from tests.simulation.controllers import Controllers
from tests.simulation.server import Server
from tests.simulation.wire import Weather, Wire


class Direct:
    """A sender that nothing happens to."""

    def note(self, server, request):
        return None

    def dies_sending(self, request):
        return False

    def heard(self, server, request, response):
        pass

    def deliver(self, server, request, note):
        return server.handle(request)


class Api:
    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace
        self.update, self.delete = client.update, client.delete

    async def create(self, kind, spec, name="it", **metadata):
        metadata = Metadata(name, self.namespace, **metadata)
        return await self.client.create(kind.of({"metadata": metadata, "spec": spec}))

    async def get(self, found):
        return await self.client.get(type(found), found.key)

    async def sees(self, found, condition):
        async def met():
            current = await self.get(found)
            return condition(current) and [current]

        return (await eventually(met))[0]

    async def pods(self):
        return (await self.client.list(PodJob, Scope(self.namespace))).objects

    async def running_job(self, stops=0):
        job = await self.create(BatchJob, {"template": pod_template(stops=stops)})
        return await self.sees(job, lambda found: found.at("status.ready") == 1)


@pytest.fixture(scope="module")
async def bare_plane(fleet):
    """A worker without its agent, which would act on these Workloads."""
    plane = fleet.workers[-1]
    plane.process.process.terminate()
    plane.process.process.wait()
    yield plane
    await plane.start_program(fleet.tracing)


@pytest.fixture(params=["real", "simulated"])
async def api(request, bare_plane):
    namespace = f"contract-{os.urandom(3).hex()}"
    if request.param == "simulated":
        server, random = Server("memory", wall_clock), Random(0)
        Controllers(server, random, slowness=0.02)
        return Api(Client(Wire(server, Weather(), Direct(), random)), namespace)
    await bare_plane.apply(queues.namespace(namespace))
    return Api(bare_plane.client, namespace)


WANTS = WorkloadSpec((pod_set({"cpu": 1}),), "queue")


async def test_a_write_is_conditional_and_one_that_changes_nothing_makes_no_version(api):
    first = await api.create(Workload, WANTS)
    second = await api.update(first.with_spec(priority=1))
    assert (first.metadata.generation, second.metadata.generation) == (1, 2)
    for outdated in (
        api.update(first.with_spec(priority=2)),
        api.delete(first, unchanged=True),
        api.delete(second.with_metadata(uid="another")),
        api.create(Workload, WANTS),
    ):
        with pytest.raises(Conflict):
            await outdated
    unchanged = await api.update(
        second.but(source=second.source.replace(b'"priority":1', b'"priority":7'))
    )
    assert unchanged.metadata == second.metadata


async def test_status_and_spec_are_written_apart_and_within_the_rules(api):
    placed = (await api.create(Workload, WANTS)).with_status(
        cluster_name="east", admission=Admission("q")
    )
    placed = await api.update(placed.with_spec(priority=1), status=True)
    assert (placed.status.cluster_name, placed.spec.priority) == ("east", None)
    with pytest.raises(Refused, match="must be cleared"):
        await api.update(placed.with_status(cluster_name="west"), status=True)
    with pytest.raises(Refused, match="queueName cannot change"):
        await api.update(placed.with_spec(queue_name="other"))


async def test_a_finalizer_holds_a_deleted_object_and_none_can_be_added(api):
    held = await api.delete(await api.create(Workload, WANTS, finalizers=("a.io/b",)))
    assert held.deleting
    with pytest.raises(Refused, match="no new finalizers"):
        await api.update(held.with_finalizer("a.io/c"))
    await api.update(held.without_finalizer("a.io/b"))
    assert await api.get(held) is None


async def test_a_watch_sees_objects_enter_and_leave_its_selection(api):
    scope, seen = Scope(api.namespace, labels={"in": "yes"}), []
    since = (await api.client.list(Lease, scope)).version
    lease = await api.create(Lease, {})
    for value in ("yes", "no", "yes"):
        lease = await api.update(lease.with_labels({"in": value}))
    await api.delete(lease)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(api.client.watch, Lease, scope, since, seen.append)
        await eventually(lambda: len(seen) == 4)
        tasks.cancel_scope.cancel()
    assert [change.deleted for change in seen] == [False, True, False, True]
    versions = [int(change.metadata.resource_version) for change in seen]
    assert versions == sorted(set(versions))


async def test_the_status_of_a_job_cannot_go_back(api):
    spec = {"template": pod_template(), "managedBy": "a.io/b"}
    begun = {"status": {"startTime": "2026-01-01T00:00:00Z", "succeeded": 1, "active": 1}}
    job = await api.update((await api.create(BatchJob, spec)).but_at(begun), status=True)
    done = job.ended(Outcome(True, ""), wall_clock())
    for breach in (
        job.but_at({"status.succeeded": None}),
        job.but_at({"status.startTime": None}),
        done.but_at({"status.active": 1}),
        done.but_at({"status.completionTime": None}),
    ):
        with pytest.raises(Refused):
            await api.update(breach, status=True)
    with pytest.raises(Refused, match="immutable"):
        await api.update(job.but_at({"spec.template.spec.nodeSelector": {"a": "b"}}))
    done = await api.update(done, status=True)
    with pytest.raises(Refused):
        await api.update(
            done.but_at({"status.conditions": None, "status.completionTime": None}), status=True
        )


async def test_a_suspended_job_is_stopped_only_when_its_pods_are(api):
    job = await api.update((await api.running_job(stops=1)).with_suspend(True))
    await api.sees(job, lambda found: found.holding("Suspended") and found.at("status.terminating"))
    await api.sees(job, lambda found: found.stopped)
    assert all(pod.at("status.phase") == "Failed" for pod in await api.pods())


@pytest.mark.parametrize("propagation", ["Background", "Foreground", "Orphan"])
async def test_a_deleted_job_and_its_pods(api, propagation):
    job = await api.running_job(stops=1)
    await api.delete(job, propagation=propagation)
    await api.sees(job, lambda found: found is None)
    pods = await api.pods()
    assert len(pods) == (propagation != "Foreground")
    if propagation == "Orphan":
        assert not (pods[0].owner or pods[0].deleting)
    for pod in pods if propagation == "Background" else ():
        await api.sees(pod, lambda found: found is None)


async def test_a_list_in_pages_shows_one_moment(api, monkeypatch):
    created = [await api.create(Workload, WANTS, f"w{n}") for n in range(5)]

    pages, call = [], api.client._call

    async def deleting_after_the_first_page(request):
        page = await call(request)
        if request.method == "GET":
            pages.append(page)
            await api.delete(created[-1])
        return page

    monkeypatch.setattr(api.client, "_call", deleting_after_the_first_page)
    assert (await api.client.list(Workload, Scope(api.namespace), page_size=2)).objects == created
    assert len(pages) == 3
