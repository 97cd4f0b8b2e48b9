"""The verbs for following a job of any kind by its pods."""

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.meta import encode
from dispatcher.api.pods import Pod
from dispatcher.install import queues
from dispatcher.sandbox import kubelet
from tests.fleet.basics import eventually
from tests.kinds.table import NAME, SETTINGS_MAP, templates


async def give_quota(side, cpu, checks=()):
    name = side.world.name
    await side.apply(
        queues.cluster_queue(name, {"cpu": cpu, "memory": "1Ti"}, checks),
        queues.local_queue("queue", name, name),
    )
    await side.kubectl("create", "configmap", SETTINGS_MAP, check=False)


async def dispatch(world, **workers):
    await world.dispatch(**workers)
    await give_quota(world.hub, 100, [world.name])
    for name, cpu in workers.items():
        await give_quota(getattr(world, name), cpu)


def manifests_of(row, objects, annotations=None):
    for each in objects:
        metadata = {"name": NAME} | each.get("metadata", {})
        if "kind" not in each:
            metadata["labels"] = dig(metadata, "labels", {}) | {names.QUEUE: "queue"}
            metadata["annotations"] = dig(metadata, "annotations", {}) | (annotations or {})
        api_version, kind, *_ = row.kind.resource
        yield {"apiVersion": api_version, "kind": kind} | each | {"metadata": metadata}


class Run:
    """The one job of the test's namespace."""

    def __init__(self, side, row):
        self.side, self.world, self.row = side, side.world, row

    async def submit(self, objects=None, annotations=None, pod_annotations=None):
        objects = objects or self.row.objects(templates(pod_annotations))
        for manifest in manifests_of(self.row, objects, annotations):
            await self._apply(manifest)
        return self

    async def _apply(self, manifest):
        """An operator's webhook may refuse for a moment what refers to something new."""
        said = []

        async def applied():
            said[:] = [await self.side.kubectl("apply", "-f-", stdin=encode(manifest), check=False)]
            return "rror" not in said[0]

        try:
            await eventually(applied, 15)
        except AssertionError:
            raise AssertionError(said) from None

    @property
    def workloads(self):
        own = (each for each in self.side.workloads if each.owner and not each.is_copy)
        return sorted((each for each in own if each.owner.name != "urgent"), key=lambda w: w.name)

    def pods_on(self, side):
        started = (pod for pod in side.pods if not pod.spec.get("schedulingGates"))
        return [pod for pod in started if not pod.name.startswith("urgent")]

    async def runs_on(self, side, pods=None):
        wanted = {each: (pods or self.row.pods) * (each is side) for each in self.world.sides}

        def is_there():
            running = all(
                p.status.phase == "Running" and not p.deleting for p in self.pods_on(side)
            )
            return running and {each: len(self.pods_on(each)) for each in wanted} == wanted

        await self._until(is_there)
        return self.pods_on(side)

    async def is_ready(self):
        def all_ready():
            ready = [each for each in self.workloads if each.holding("PodsReady")]
            return len(ready) == self.row.workloads

        await self._until(all_ready)

    async def stops(self):
        def has_stopped():
            holding = any(each.holds_quota for each in self.workloads)
            return not (holding or any(map(self.pods_on, self.world.sides)))

        await self._until(has_stopped)

    async def is_gone(self):
        await self._until(lambda: not any(side.workloads or side.pods for side in self.world.sides))

    async def end_pods(self, side, pods=None, code=0):
        script = {kubelet.RUN_SECONDS: "0", kubelet.EXIT_CODE: str(code)}
        for name in pods or [each.name for each in self.pods_on(side)]:
            marks = (f"{key}={value}" for key, value in script.items())
            await side.kubectl(
                "annotate", "--overwrite", Pod.resource.kind, name, *marks, check=False
            )

    async def _until(self, condition):
        try:
            await eventually(condition)
        except AssertionError as error:
            pods = {s: [(p.name, p.status.phase) for p in s.pods] for s in self.world.sides}
            pods |= {f"{s} has": [w.name for w in s.workloads] for s in self.world.sides}
            said = await self.side.hubq.run("explain", self.row.reference, "-n", self.world.name)
            raise AssertionError(f"{error}\n{pods}\n{said.stdout}{said.stderr}") from None
