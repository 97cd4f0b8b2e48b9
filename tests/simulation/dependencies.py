"""The objects that jobs refer to: what people do with them, and what must hold for them."""

import base64
from itertools import count

from dispatcher.api import names
from dispatcher.api.documents import dig
from tests.simulation.controllers import DEPENDENCIES, KINDS, is_over
from tests.simulation.server import SUBMISSION, deleting, key_of, owners_of, uid_of, with_metadata
from tests.simulation.world import LAB, NAMESPACE

# A pod names one of these in each way. The account brings a pull Secret with it.
REFERENCES = {
    ("configmaps", "settings"): {"volumes": [{"name": "a", "configMap": {"name": "settings"}}]},
    ("secrets", "key"): {"volumes": [{"name": "b", "secret": {"secretName": "key"}}]},
    ("secrets", "login"): {"imagePullSecrets": [{"name": "login"}]},
    ("serviceaccounts", "runner"): {"serviceAccountName": "runner"},
}
ACCOUNTS_SECRET = "secrets", "registry"
EVERY = (*REFERENCES, ACCOUNTS_SECRET)
# How long an edit may take to reach a worker that is well.
EDIT_SECONDS = 5


def dependency(plural, namespace, name, text="first"):
    content = {
        "configmaps": {"data": {"text": text}},
        "secrets": {"data": {"text": base64.b64encode(text.encode()).decode()}},
        "serviceaccounts": {"imagePullSecrets": [{"name": ACCOUNTS_SECRET[1]}]},
    }
    return {"metadata": {"name": name, "namespace": namespace}} | content[plural]


def named_in(spec):
    """Read without the code that hubq reads it with."""
    found = {
        each
        for each, reference in REFERENCES.items()
        for field, value in reference.items()
        if spec.get(field) == value or (field == "volumes" and value[0] in spec.get(field, ()))
    }
    by_account = "serviceAccountName" in spec and "imagePullSecrets" not in spec
    return found | {ACCOUNTS_SECRET} if by_account else found


class Dependencies:
    def __init__(self, world, referee):
        self._world, self._random, self._referee = world, world.random, referee
        self._serial = count()
        # The keys of those that someone has deleted or held back, which a pod may then miss.
        self.disturbed = set()
        # By the UID of a hub's copy on a worker: its name, and what its pods refer to.
        self._copies = {}
        # The UIDs of those whose owner someone has deleted with `--cascade=orphan`.
        self._orphaned = set()
        self._stale_since = {}
        self.restore()
        for worker in world.workers.values():
            worker.observers.append(lambda change, on=worker: self._on_change(on, change))

    # What people do.

    def refer_to_some(self, spec):
        for reference in self._random.sample(list(REFERENCES.values()), self._random.randint(0, 3)):
            volumes = spec.get("volumes", []) + reference.get("volumes", [])
            spec |= reference | ({"volumes": volumes} if volumes else {})

    def do_something(self):
        hub, random = self._world.hub, self._random
        (plural, name), deed = random.choice(EVERY), random.choice([0, 0, 0, 1, 2, 3, 4])
        key, worker = (
            (NAMESPACE, name),
            self._world.workers[random.choice(self._world.layout.managed)],
        )
        self._world.tell(f"someone does {deed} to {plural} {name}")
        edited = dependency(plural, *key, f"edit {next(self._serial)}")
        if deed:
            self.disturbed.add((plural, name))
        if deed == 4 and key not in worker.objects[plural]:
            worker.create(plural, edited)
        elif deed == 3 and key in worker.objects[plural]:
            worker.delete(plural, key)
        elif key not in hub.objects[plural]:
            hub.create(plural, edited)
        elif deed == 2:
            hub.delete(plural, key)
        else:
            kept = {names.KEEP_ON_HUB: "true"} if deed == 1 else None
            hub.patch(plural, key, with_metadata(edited, annotations=kept))

    def restore(self):
        hub = self._world.hub
        for plural, name in EVERY if self._world.layout.managed else ():
            for key in ((NAMESPACE, name), (LAB, name)):
                if key not in hub.objects[plural]:
                    hub.create(plural, dependency(plural, *key))
                hub.patch(plural, key, {"metadata": {"annotations": None}})

    # What must hold.

    def _on_change(self, worker, change):
        _, plural, old, new = change
        if plural == "workloads" and old is None and self._referee.sender_of(new):
            spec = dig(new, "spec.podSets.0.template.spec")
            self._copies[uid_of(new)] = key_of(new)[1], named_in(spec)
            is_managed = names.HUB_PROVIDES in new["metadata"]["annotations"]
            if is_managed and ("", key_of(new)[0]) not in worker.objects["namespaces"]:
                self._world.fail(f"namespace first: {key_of(new)} came before its namespace")
        elif plural in DEPENDENCIES and new and self._world.author:
            self._check_owners(worker, plural, old, new)
        elif plural in DEPENDENCIES and new and old and not owners_of(new):
            self._orphaned.add(uid_of(new))
        elif plural in KINDS and new and old is None and self._world.author:
            self._check_launch(worker, plural, new)

    def _check_owners(self, worker, plural, old, new):
        """What a hub sends is for a copy that has won, and whose pods refer to it."""
        what = plural, key_of(new)[1]
        users = [self._copies.get(uid, ("", ())) for uid in owners_of(new)]
        won = self._referee.winners
        if not users or not all(name in won and what in named for name, named in users):
            self._world.fail(f"only the winner: {what} went to {worker.name} for {users}")

    def _check_launch(self, worker, plural, job):
        """A create that lands after its copy has gone starts nothing."""
        namespace, labels = key_of(job)[0], job["metadata"]["labels"]
        copy = worker.objects["workloads"].get((namespace, labels.get(names.PREBUILT_WORKLOAD)))
        if (
            copy is None
            or deleting(copy)
            or names.HUB_PROVIDES not in copy["metadata"]["annotations"]
        ):
            return
        for kind, name in self._copies[uid_of(copy)][1]:
            if (namespace, name) not in worker.objects[kind] and not self._is_excused(kind, name):
                self._world.fail(f"dependencies first: {labels[SUBMISSION]} lacks {kind} {name}")

    def _is_excused(self, plural, name):
        has_own_account = ("serviceaccounts", "runner") in self.disturbed
        return (plural, name) in self.disturbed or (has_own_account and name == ACCOUNTS_SECRET[1])

    def check(self):
        """Called every second. A job that runs has what it needs, as the hub has it now."""
        world, stale = self._world, {}
        for worker in map(world.workers.get, world.managed_now()):
            if world.calm_for(world.managers, worker) > 0:
                stale |= {
                    each: self._stale_since.get(each, world.now()) for each in self._stale(worker)
                }
        self._stale_since = stale
        for what, since in stale.items():
            if world.now() - since > EDIT_SECONDS:
                world.fail(f"edits follow: {what}")

    def _stale(self, worker):
        hub = self._world.hub
        for copy in self._world.all(worker, "workloads"):
            if self._referee.sender_of(copy) is hub and self._runs(worker, copy):
                for plural, name in self._copies[uid_of(copy)][1]:
                    key = key_of(copy)[0], name
                    original, found = (each.objects[plural].get(key) for each in (hub, worker))
                    differs = not found or found.get("data") != dig(original, "data")
                    if differs and not self._is_excused(plural, name):
                        yield f"{worker.name} has {found} for {original}"

    def _runs(self, worker, copy):
        job = next(
            (
                j
                for kind in KINDS
                for j in self._world.all(worker, kind)
                if uid_of(j) in owners_of(copy)
            ),
            None,
        )
        run = copy["metadata"]["labels"][names.HUB_WORKLOAD]
        return (
            job
            and not (is_over(job) or deleting(job) or deleting(copy))
            and (self._referee.is_running_on(run, key_of(copy)[1]))
        )

    def strays(self):
        for worker in self._world.workers.values():
            for plural in DEPENDENCIES:
                for each in self._world.all(worker, plural):
                    if self._referee.sender_of(each) and uid_of(each) not in self._orphaned:
                        yield f"{plural} {key_of(each)[1]} on {worker.name}"
