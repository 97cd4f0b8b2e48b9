"""The verbs for following one job."""

from dispatcher.api import names
from dispatcher.api.pods import Pod
from dispatcher.api.workload import Workload
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.clock import wall_clock
from dispatcher.sandbox import kubelet
from tests.fleet.basics import eventually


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
            # The hub's Job is unsuspended a moment after the worker's.
            if isinstance(self.job, BatchJob) and self.job.suspended:
                return None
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
