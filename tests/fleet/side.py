"""The verbs for one cluster."""

import signal
from contextlib import asynccontextmanager, suppress

import anyio

from dispatcher.api import conditions, names
from dispatcher.api.core import Event
from dispatcher.api.meta import Key, encode
from dispatcher.api.pods import Pod
from dispatcher.api.queues import LocalQueue
from dispatcher.api.workload import Workload
from dispatcher.install import queues
from dispatcher.jobs import kinds
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Conflict, NotFound
from dispatcher.sandbox import binaries
from tests import release
from tests.fleet.basics import eventually, pod_template
from tests.fleet.command import Hubq
from tests.fleet.submitted import Submitted


class Side:
    """One cluster, within the test's namespace."""

    def __init__(self, world, plane):
        self.world, self.plane = world, plane
        self.name, self.client, self.apply = plane.name, plane.client, plane.apply
        self.hubq, self.runs_first_release = Hubq(plane.kubeconfig), False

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
            with suppress(Conflict):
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
        config = self.plane.config
        for kind in reversed(dict.fromkeys((*kinds.parents(config), *kinds.intercepted(config)))):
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

    async def heeds(self, condition):
        """Waits for a change of webhooks to take effect, by what a dry run of a plain Job prints.

        That is its `spec.suspend`, and then any warning or error.
        """
        probe = BatchJob.of({"metadata": {"name": "probe"}, "spec": {"template": pod_template()}})
        command = ("create", "--dry-run=server", "-o", "jsonpath={.spec.suspend}", "-f", "-")

        async def heeded():
            return condition(
                await self.kubectl(*command, stdin=encode(probe.document()), check=False)
            )

        await eventually(heeded)

    async def stop_program(self):
        process = self.plane.process.process
        process.send_signal(signal.SIGTERM)
        await eventually(lambda: process.poll() is not None)
        assert process.returncode == 0

    @asynccontextmanager
    async def without_program(self):
        await self.stop_program()
        try:
            yield
        finally:
            await self.start_program()

    def kill_program(self):
        self.plane.process.kill()

    async def start_program(self, port=None, environment=None):
        await self.plane.start_program(environment or self.world.fleet.tracing, port)

    async def restart(self, settings=None, port=None, environment=None):
        """Whatever differs from the usual is put back when the test ends."""
        await self.stop_program()
        if settings or port or environment:
            self.world.cleanups.push_async_callback(self._restore)
        if settings:
            await self.plane.install(self.world.settings | settings)
        await self.start_program(port, environment)

    async def switch_release(self, *, first):
        """Installs the first release or today's code over the running program, and restarts it."""
        plane, code = self.plane, release.environment() if first else {}
        if first:
            self.world.cleanups.push_async_callback(self._return_to_today)
        self.hubq, self.runs_first_release = Hubq(plane.kubeconfig, code), first
        await self.hubq(
            *("install", "hub" if self is self.world.hub else "worker"),
            *("--config", plane.home / "config.yaml"),
            *("--external-url", f"https://127.0.0.1:{plane.webhook_port}"),
        )
        await self.stop_program()
        await self.start_program(environment=self.world.fleet.tracing | code)

    async def _return_to_today(self):
        if self.runs_first_release:
            await self.switch_release(first=False)

    async def _restore(self):
        await self.plane.install(self.world.settings)
        await self.restart()
