"""Those who submit jobs of several objects: a workflow engine, and the owners of sets."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.jobs.leaderworkerset import LWS_LABEL
from dispatcher.sandbox import kubelet
from tests.simulation.controllers import ended
from tests.simulation.server import (
    SUBMISSION,
    Refusal,
    Server,
    deleting,
    key_of,
    labels_of,
    merged,
    owners_of,
    with_metadata,
)
from tests.simulation.sets import SETS, is_ready
from tests.simulation.validation import holding

# This label tells the Pods of a group apart, since each has a result of its own.
MEMBER = "member"
_MOST_REPLICAS = "most-replicas"


@dataclass
class _Group:
    server: Server
    draft: dict
    size: int
    is_retriable: bool
    # How many Pods have been created for it.
    made: int = 0
    is_over: bool = False
    is_cancelled: bool = False
    serial: count = field(default_factory=count)

    @property
    def pods(self):
        own = labels_of(self.draft)[SUBMISSION]
        return [p for p in self.server.objects["pods"].values() if labels_of(p)[SUBMISSION] == own]


class Workflows:
    """It creates the Pods of a group, and replaces those that fail or are deleted."""

    def __init__(self, world, people):
        self._random, self._people = world.random, people
        self._groups = {}
        for server in world.servers:
            server.observers.append(lambda change, on=server: self._on_change(on, change))

    def submit(self, server, pod, size):
        """A name is used again once the Pods that had it have gone."""
        key = key_of(pod)[0], f"g{self._random.randint(0, 2)}"
        earlier = self._groups.get((server, key))
        if earlier and (earlier.pods or not earlier.is_over):
            return
        is_retriable = self._random.random() < 0.7
        marks = {names.GROUP_SIZE: str(size), names.RETRIABLE: None if is_retriable else "false"}
        draft = with_metadata(pod, name=key[1], labels={names.POD_GROUP: key[1]}, annotations=marks)
        self._groups[server, key] = _Group(server, draft, size, is_retriable)

    def cancel_one(self):
        if groups := [each for each in self._groups.values() if not each.is_over]:
            group = self._random.choice(groups)
            group.is_over = group.is_cancelled = True

    @property
    def unfinished(self):
        return [f"group {key[1]}" for (_, key), each in self._groups.items() if not each.is_over]

    def _on_change(self, server, change):
        group = change.plural == "workloads" and change.old and (server, key_of(change.old))
        if group in self._groups and "Finished" in holding(change.new) - holding(change.old):
            self._groups[group].is_over = True

    async def look(self):
        for group in list(self._groups.values()):
            live = [each for each in group.pods if not (ended(each) or deleting(each))]
            done = [each for each in group.pods if each["status"]["phase"] == "Succeeded"]
            if group.is_over:
                # With a Pod that has ended left, a group would rightly wait for replacements.
                for pod in group.pods if group.is_cancelled else live:
                    group.server.delete("pods", key_of(pod))
            elif len(live) + len(done) >= group.size:
                continue
            elif group.is_retriable or group.made < group.size:
                await self._add_pod(group)
            elif sum(not deleting(each) for each in group.pods) < group.size:
                group.is_over = True

    async def _add_pod(self, group):
        """Only its first Pod may fail."""
        number = str(next(group.serial))
        pod = with_metadata(
            group.draft,
            name=f"{key_of(group.draft)[1]}-{number}",
            labels={MEMBER: number},
            annotations={kubelet.EXIT_CODE: "0"} if group.made else {},
        )
        group.made += bool(await self._people.create(group.server, "pods", pod))


def set_of(plural, metadata, template, pods, random):
    """Return a set whose replica has this many pods, and runs until it is deleted."""
    template = with_metadata(template, annotations={kubelet.RUN_SECONDS: "1e6"})
    if plural == "statefulsets":
        most, spec = pods, {"replicas": pods, "template": template}
        spec["selector"] = {"matchLabels": labels_of(template)}
        spec["podManagementPolicy"] = random.choice(["OrderedReady", "Parallel"])
    else:
        roles = ["worker", "leader"][: random.randint(1, pods)]
        templates = {f"{role}Template": template for role in roles} | {"size": pods}
        most, spec = 3, {"replicas": random.randint(1, 3), "leaderWorkerTemplate": templates}
    name = f"{plural[0]}{random.randint(0, 2)}"
    marks = {"name": name, "annotations": {_MOST_REPLICAS: str(most)}}
    return {"metadata": merged(metadata, marks), "spec": spec}


def _revision_of(pod):
    return dig(pod, "metadata.annotations", {}).get(names.REVISION)


class SetOwners:
    def __init__(self, world, people):
        self._world, self._random, self._people = world, world.random, people

    def _own(self):
        for server in self._world.servers:
            for plural in SETS:
                for each in self._world.all(server, plural):
                    is_own = not (self._people.referee.sender_of(each) or deleting(each))
                    if is_own and LWS_LABEL not in labels_of(each):
                        yield server, plural, each

    async def edit_one(self):
        """Scale a set, or roll a new template out."""
        if not (own := list(self._own())):
            return
        server, plural, found = self._random.choice(own)
        edit = {"metadata": {"annotations": {"edition": str(server.version)}}}
        most = int(found["metadata"]["annotations"][_MOST_REPLICAS])
        rollout = {"template": edit}
        if plural == "leaderworkersets":
            roles = dig(found, "spec.leaderWorkerTemplate").keys() - {"size"}
            rollout = {"leaderWorkerTemplate": dict.fromkeys(sorted(roles), edit)}
        spec = self._random.choice([rollout, {"replicas": self._random.randint(0, most)}])
        self._world.tell(f"someone edits {plural} {key_of(found)[1]} on {server.name}: {spec}")
        await self._people.edit(server, plural, found, {"spec": spec})

    def wind_down(self):
        """A set is made smaller only once it shows that it serves, so each must get to run."""
        for server, plural, found in list(self._own()):
            replicas, ready = dig(found, "spec.replicas"), dig(found, "status.readyReplicas", 0)
            if not replicas or (plural == "statefulsets" and ready == replicas):
                server.delete(plural, key_of(found))
            elif plural == "leaderworkersets" and (
                0 < ready <= replicas or self._serves_an_older_template(server, found)
            ):
                server.patch(plural, key_of(found), {"spec": {"replicas": replicas - 1}})
        self._delete_orphans()

    def _serves_an_older_template(self, server, found):
        """A hub's Pod shows no status while its worker's rollout has yet to reach it."""
        revisions = {
            key_of(pod): _revision_of(pod)
            for pod in self._world.all(server, "pods")
            if labels_of(pod).get(SUBMISSION) == labels_of(found)[SUBMISSION]
        }
        return any(
            is_ready(pod) and _revision_of(pod) != revisions[key]
            for worker in self._world.workers.values()
            for key, pod in worker.objects["pods"].items()
            if key in revisions and labels_of(pod).get(SUBMISSION) == labels_of(found)[SUBMISSION]
        )

    def _delete_orphans(self):
        """Whoever has deleted a set with `--cascade=orphan` must remove what does not run."""
        for server in self._world.servers:
            pods = (p for p in self._world.all(server, "pods") if dig(p, "spec.schedulingGates"))
            left = [("pods", each) for each in pods if names.SET in labels_of(each)]
            children = self._world.all(server, "statefulsets")
            left += [("statefulsets", each) for each in children if LWS_LABEL in labels_of(each)]
            for plural, each in left:
                if not owners_of(each):
                    with suppress(Refusal):
                        server.delete(plural, key_of(each))
