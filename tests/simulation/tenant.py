"""A tenant who sets hubq's labels, names owners that are none, and clones what a hub has sent."""

from contextlib import suppress
from itertools import count

from dispatcher.api import documents, names
from dispatcher.api.meta import plain
from tests.simulation.controllers import REPLICAS
from tests.simulation.server import (
    SUBMISSION,
    Refusal,
    deleting,
    key_of,
    labels_of,
    owners_of,
    uid_of,
)

LABELS = {names.ORIGIN: "multikueue", names.WORKLOAD_UID: "made-up", names.CYCLE: "1"}


class CarelessTenant:
    def __init__(self, world, people, referee):
        self._world, self._random = world, world.random
        self._people, self._referee = people, referee
        self._serial = count()
        self._clones = []

    async def forge(self, server=None, owner=None):
        """Whatever it claims, the job must be queued like any other, or be refused."""
        random = self._random
        server = server or random.choice(self._world.servers)
        plural, document = self._people.draft(server)
        metadata = document["metadata"]
        others = [
            j for j in self._world.all(server, "jobs") if key_of(j)[0] == metadata["namespace"]
        ]
        owner = owner or random.choice(["none", "real", "stale"])
        if owner == "none" or not others:
            metadata["labels"] |= LABELS
        else:
            parent = random.choice(others)
            uid = uid_of(parent) if owner == "real" else "stale"
            home = server.objects["namespaces"]["", metadata["namespace"]]
            metadata["ownerReferences"] = [
                {"apiVersion": "batch/v1", "kind": "Job", "name": key_of(parent)[1], "uid": uid}
                | {"controller": True},
                # This one keeps the garbage collector away.
                {"apiVersion": "v1", "kind": "Namespace", "name": "home", "uid": uid_of(home)},
            ]
        self._world.tell(f"someone forges {plural} {metadata['name']} on {server.name}: {owner}")
        await self._people.create(server, plural, document)

    async def clone(self, plurals=("jobs", "jobs", "pytorchjobs", "workloads"), queued=None):
        """Under a name that lists before or after the original, with all of its labels."""
        random = self._random
        sent = [
            (server, plural, each)
            for server in self._world.workers.values()
            for plural in plurals
            for each in self._world.all(server, plural)
            if self._referee.sender_of(each) and not deleting(each)
        ]
        if not sent:
            return
        server, plural, original = random.choice(sent)
        name = f"{random.choice('az')}-clone-{next(self._serial)}"
        kept = {part: original["metadata"][part] for part in ("namespace", "labels", "annotations")}
        document = plain({"metadata": kept | {"name": name}, "spec": original["spec"]})
        self._world.tell(
            f"someone clones {plural} {key_of(original)[1]} on {server.name} as {name}"
        )
        self._referee.note_clone(server, key_of(document))
        self._clones.append((server, plural, key_of(document)))
        if plural == "workloads":
            server.create(plural, document)
            return
        template = documents.dig(
            document, "spec.template" if plural == "jobs" else f"{REPLICAS}.template"
        )
        for metadata in (document["metadata"], template["metadata"]):
            metadata["labels"][SUBMISSION] = name
        if random.random() < 0.5 if queued is None else queued:
            await self._people.create(server, plural, document)
        else:  # without a queue it runs at once, with pods that have all of hubq's labels
            del document["metadata"]["labels"][names.QUEUE]
            documents.put(document, "spec.suspend", None)
            documents.put(document, "spec.runPolicy.suspend", None)
            server.create(plural, document)

    def tidy_up(self):
        while self._clones:
            server, plural, key = self._clones.pop()
            with suppress(Refusal):
                server.delete(plural, key)
            # An orphan that has inherited a gate would stay for ever.
            for pod in self._world.all(server, "pods"):
                if labels_of(pod).get(SUBMISSION) == key[1] and not owners_of(pod):
                    server.delete("pods", key_of(pod))
