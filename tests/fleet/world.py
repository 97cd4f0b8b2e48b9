"""The verbs that fleet tests tell their stories in."""

import inspect
import signal
from contextlib import AsyncExitStack, suppress

import anyio

from dispatcher.api import conditions, names
from dispatcher.api.core import Event
from dispatcher.api.meta import Key
from dispatcher.api.queues import AdmissionCheck, LocalQueue
from dispatcher.api.workload import Workload
from dispatcher.jobs import kinds
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.pod import PodJob
from dispatcher.kube import manifests
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import NotFound, Stale
from dispatcher.sandbox import binaries, kubelet, queues
from tests.fleet import invariants
from tests.fleet.recorder import Pod

SETTINGS = {
    "integrations": {"frameworks": ["deployment", *(kind.framework for kind in kinds.KINDS)]},
    "multiKueue": {"incrementalDispatcherConfig": {"stepSize": 1}},
}
FOREVER = "inf"
# Long enough for every batched write to have been made.
QUIET_SECONDS = 1.5


async def eventually(condition, seconds=30):
    with anyio.move_on_after(seconds):
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            await anyio.sleep(0.03)
    raise AssertionError(f"never came true: {inspect.getsource(condition).strip()}")


def pod_template(cpu=1, runs=FOREVER, stops=0, exits=0, starts=0, **spec):
    script = {
        kubelet.RUN_SECONDS: runs,
        kubelet.STOP_SECONDS: stops,
        kubelet.EXIT_CODE: exits,
        kubelet.START_SECONDS: starts,
    }
    container = {
        "name": "main",
        "image": "main",
        "resources": {"requests": {"cpu": cpu} if cpu else {}},
    }
    return {
        "metadata": {"annotations": {key: str(value) for key, value in script.items()}},
        "spec": {"restartPolicy": "Never", "containers": [container]} | spec,
    }


class Side:
    """One cluster, within the test's namespace."""

    def __init__(self, world, plane):
        self.world, self.plane = world, plane
        self.name, self.client, self.apply = plane.name, plane.client, plane.apply

    def __repr__(self):
        return self.name

    @property
    def workloads(self):
        return self.world.recorder.current(self.name, Workload)

    @property
    def jobs(self):
        return self.world.recorder.current(self.name, BatchJob)

    @property
    def pods(self):
        return [pod for pod in self.world.recorder.current(self.name, Pod) if not pod.finished]

    @property
    def copies(self):
        return [each for each in (*self.workloads, *self.jobs) if names.ORIGIN in each.labels]

    def key(self, kind, name):
        return Key(self.world.name if kind.resource.namespaced else "", name)

    async def get(self, kind, name):
        return await self.client.get(kind, self.key(kind, name))

    async def edit(self, kind, name, change, status=False):
        while True:
            with suppress(Stale):
                return await self.client.update(change(await self.get(kind, name)), status=status)

    async def edit_spec(self, kind, name, **changes):
        await self.edit(kind, name, lambda found: found.but(spec=found.spec.but(**changes)))

    async def active(self, kind, name, reason):
        """Waits for this reason on the Active condition, and returns its message."""

        async def condition():
            found = await self.get(kind, name)
            current = found and conditions.find(found.status.conditions, "Active")
            return current and current.reason == reason and current.message

        return await eventually(condition)

    async def holds_nothing(self, queue):
        def idle(found):
            return found.status.reserving_workloads == found.status.pending_workloads == 0

        await self.sees(LocalQueue, queue, idle)

    async def resize(self, cpu, checks=(), queue="queue", **spec):
        """Creates or changes a LocalQueue and the ClusterQueue behind it."""
        name = self.world.named(queue)
        await self.apply(
            queues.cluster_queue(name, {"cpu": cpu}, checks, **spec),
            queues.local_queue(queue, self.world.name, name),
        )

    async def submit(
        self, name, queue="queue", priority=None, labels=None, annotations=None, job=None, **pod
    ):
        spec = {"template": pod_template(**pod), "backoffLimit": 0} | (job or {})
        return await self.create(BatchJob, name, spec, queue, priority, labels, annotations)

    async def create(
        self, kind, name, spec, queue="queue", priority=None, labels=None, annotations=None
    ):
        chosen = {names.QUEUE: queue, names.PRIORITY_CLASS: priority} | (labels or {})
        metadata = {
            "name": name,
            "namespace": self.world.name,
            "labels": {key: value for key, value in chosen.items() if value},
            "annotations": annotations or {},
        }
        created = await self.client.create(kind.of({"metadata": metadata, "spec": spec}))
        return Submitted(self, created)

    async def sees(self, kind, name, condition=bool):
        """Waits until the object, or None if there is none, meets the condition."""

        async def met():
            found = await self.get(kind, name)
            return condition(found) and [found]

        return (await eventually(met))[0]

    async def delete_all(self):
        """All that was submitted here. What a hub has sent is for the hub to remove."""
        for kind in reversed(kinds.intercepted(self.plane.config)):
            with suppress(NotFound):
                for each in (await self.client.list(kind, Scope(self.world.name))).objects:
                    if names.ORIGIN not in each.labels and not (each.owner and kind is PodJob):
                        await self.client.delete(each)

    async def events(self, name):
        listing = await self.client.list(Event, Scope(self.world.name))
        return [each for each in listing.objects if each.involved_object.name == name]

    async def kubectl(self, *arguments, stdin=None, check=True):
        """Returns all that it printed."""
        command = [binaries.directory() / "kubectl", "--kubeconfig", self.plane.kubeconfig]
        command += ["--cache-dir", self.plane.home / "kubectl", "--namespace", self.world.name]
        done = await anyio.run_process([*command, *arguments], input=stdin, check=False)
        assert done.returncode == 0 or not check, done.stderr.decode()
        return done.stdout.decode() + done.stderr.decode()

    async def stop_program(self):
        process = self.plane.process.process
        process.send_signal(signal.SIGTERM)
        await eventually(lambda: process.poll() is not None)
        assert process.returncode == 0

    async def start_program(self, port=None, environment=None):
        await self.plane.start_program(environment or self.world.fleet.tracing, port)

    async def restart(self, settings=None, port=None, environment=None):
        """Whatever differs from the usual is put back when the test ends."""
        await self.stop_program()
        if settings or port or environment:
            self.world.cleanups.push_async_callback(self._restore)
        if settings:
            await self.plane.install(SETTINGS | settings)
        await self.start_program(port, environment)

    async def _restore(self):
        await self.plane.install(SETTINGS)
        await self.restart()


class Submitted:
    """A job, as its submitter follows it."""

    def __init__(self, side, job):
        self.side, self.world, self.created = side, side.world, job
        self.name, self.uid, self.kind = job.name, job.uid, type(job)

    @property
    def job(self):
        return next((each for each in self.side.jobs if each.uid == self.uid), None)

    @property
    def workload(self):
        mine = (each for each in self.side.workloads if each.labels.get(names.JOB_UID) == self.uid)
        return next(mine, None)

    @property
    def history(self):
        """Every version of its Workload."""
        versions = (
            write.new for write in self.world.recorder.writes if write.cluster == self.side.name
        )
        return [
            each
            for each in versions
            if isinstance(each, Workload) and each.labels.get(names.JOB_UID) == self.uid
        ]

    @property
    def nominated(self):
        return list(self.workload.status.nominated_cluster_names) if self.workload else []

    @property
    def pods(self):
        """Those that have not finished, each with its cluster."""
        uids = {each.uid for each in self.history}
        return [
            (side, pod)
            for side in self.world.sides
            for pod in side.pods
            if uids & {pod.labels.get(names.HUB_WORKLOAD), pod.labels.get(names.WORKLOAD_UID)}
        ]

    @property
    def pods_ever(self):
        uids = {each.uid for each in self.history}
        created = (
            w.new for w in self.world.recorder.writes if w.old is None and isinstance(w.new, Pod)
        )
        return [pod for pod in created if uids & set(pod.labels.values())]

    async def running(self, pods=1):
        """Waits until that many pods run and none is stopping, and returns where."""

        def sides():
            found = [
                side
                for side, pod in self.pods
                if pod.status.phase == "Running" and not pod.deleting
            ]
            return len(found) == len(self.pods) == pods and not self.workload.evicted and found

        return (await eventually(sides))[0]

    async def says(self, *phrases):
        """Waits until `kubectl describe` would show all these, and returns the line."""

        async def line():
            found = await self.side.get(self.kind, self.name)
            text = found.annotations.get(names.STATUS, "")
            return all(phrase in text for phrase in phrases) and text

        try:
            return await eventually(line)
        except AssertionError:
            found = await self.side.get(self.kind, self.name)
            raise AssertionError(f"{phrases} not in {found.annotations}") from None

    async def ended(self):
        async def outcome():
            return (await self.side.get(self.kind, self.name)).outcome

        return await eventually(outcome)

    async def finish(self, pods=None):
        """Lets its running pods, or that many of them, exit."""
        await self.cut_short(kubelet.RUN_SECONDS, pods)

    async def cut_short(self, stage, pods=None):
        for side, pod in self.pods[:pods]:
            await side.edit(Pod, pod.name, lambda pod: pod.with_annotation(stage, "0"))

    async def edit_workload(self, change, status=False):
        await eventually(lambda: self.workload)
        await self.side.edit(Workload, self.workload.name, change, status)

    async def set_active(self, active):
        await self.edit_workload(lambda workload: workload.with_spec(active=active))

    async def set_check(self, check, state, message="", **fields):
        def change(workload):
            changed = workload.with_check(check, state, message, wall_clock())
            checks = changed.status.admission_checks
            checks = tuple(each.but(**fields) if each.name == check else each for each in checks)
            return changed.with_status(admission_checks=checks)

        await self.edit_workload(change, status=True)

    async def relabel(self, key, value):
        def change(job):
            labels = {name: text for name, text in (job.labels | {key: value}).items() if text}
            return job.with_metadata(labels=labels)

        await self.side.edit(self.kind, self.name, change)

    async def delete(self, propagation="Background"):
        await self.side.client.delete(self.created, propagation=propagation)


class World:
    def __init__(self, fleet, recorder, name):
        self.fleet, self.recorder, self.name = fleet, recorder, name
        self.sides = [Side(self, plane) for plane in fleet.planes]
        self.hub, self.east, self.west, self.north = self.sides
        self.workers = self.sides[1:]
        self.cleanups = AsyncExitStack()
        self._log_sizes = {side: side.plane.process.log.stat().st_size for side in self.sides}

    def named(self, what):
        """For an object outside any namespace."""
        return self.name if what == "queue" else f"{self.name}-{what}"

    async def dispatch(self, hub=100, checks=(), annotations=None, clusters=None, **workers):
        """A dispatching queue on the hub. Each worker named gets that many CPUs, or no queue."""
        for name, cpu in workers.items():
            if cpu is not None:
                await getattr(self, name).resize(cpu)
        config, check = queues.fleet(self.name, clusters or list(workers))
        config["metadata"]["annotations"] = annotations or {}
        await self.hub.apply(config, check)
        await self.hub.resize(hub, [self.name, *checks])
        if not clusters:
            await self.hub.active(LocalQueue, "queue", "Ready")

    async def outside_check(self, what, side=None):
        side, name = side or self.hub, self.named(what)
        await side.apply(
            queues.kueue("AdmissionCheck", name, spec={"controllerName": "example.com/x"})
        )

        def activated(check):
            active = conditions.updated((), "Active", True, conditions.Why("Up", ""), wall_clock())
            return check.but(status=check.status.but(conditions=active))

        await side.edit(AdmissionCheck, name, activated, status=True)
        return name

    async def temporarily(self, side, *objects):
        await side.apply(*objects)
        for manifest in objects:
            self.cleanups.push_async_callback(self.remove, side, manifest)

    async def remove(self, side, manifest):
        if found := await manifests.find(side.client, manifest):
            await side.client.delete(found)

    async def quiet(self):
        """Waits until nothing has been written for a while."""
        with anyio.fail_after(30):
            while True:
                seen = len(self.recorder.writes)
                await anyio.sleep(QUIET_SECONDS)
                if len(self.recorder.writes) == seen:
                    return

    def log(self, side):
        with side.plane.process.log.open() as log:
            log.seek(self._log_sizes[side])
            return log.read()

    async def close(self):
        async with self.cleanups:
            for side in self.sides:
                assert side.plane.process.process.poll() is None, self.log(side)[-3000:]
                await side.delete_all()
            await eventually(lambda: not any(side.copies or side.pods for side in self.sides))
            await eventually(
                lambda: not any(w.owner for side in self.sides for w in side.workloads)
            )
            invariants.check(await self.recorder.history())
        for side in self.sides:
            assert "Traceback" not in self.log(side)
            assert "is forbidden: User" not in self.log(side)
