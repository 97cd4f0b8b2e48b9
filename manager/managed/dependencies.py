"""Copies to a managed worker what the jobs that have won there refer to, and keeps it in step."""

import base64
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.core import PersistentVolumeClaimName, SecretName, ServiceAccountName
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Object, OwnerReference, encode
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.jobs.prerequisites import DEFAULT_ACCOUNT, Need, References, references_of
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Conflict, KubeError, NotFound, Refused
from dispatcher.placement.cycle.state import why_unreadable
from dispatcher.placement.managed import dependencies
from dispatcher.placement.managed.dependencies import Copy, Keep, Remove, Users
from dispatcher.placement.managed.settings import is_made_by
from manager.managed.presence import look_for
from manager.managed.sources import HubSources

_CONCURRENCY = 4
# Dependencies cannot be watched. Those of a job whose pods are not ready are checked this often.
_RECHECK_SECONDS = 30


class Found(Enum):
    COPIED = auto()
    WORKERS_OWN = auto()
    MISSING = auto()


class Obstacle(NamedTuple):
    """Why a job cannot be launched yet. Without words, its dependencies are on their way."""

    why: str = ""
    final: bool = False


@dataclass
class _User:
    """A copy that has won, and its job."""

    owner: OwnerReference
    # The UID and the generation of the job that `references` were found in.
    job_version: tuple[str, int]
    references: References
    # False once the copy has finished.
    is_live: bool = True
    is_ready: bool = False
    needs: dict[Need, bool] = field(default_factory=dict)


class _Outcome(NamedTuple):
    result: Found | Obstacle
    # The hub UIDs of the Workloads, each with its copy's, that the result holds for.
    users: frozenset[tuple[str, str]]


class DependencyController:
    """Users are keyed by the UID of the hub's Workload."""

    def __init__(
        self,
        cluster: str,
        pool: str,
        worker: Cluster,
        sources: HubSources,
        context: Context,
        workload_of: Callable[[str], Workload | None],
        enqueue: Callable[[str], None],
    ) -> None:
        self._cluster = cluster
        self._pool = pool
        self._worker = worker
        self._sources = sources
        self._context = context
        self._workload_of = workload_of
        self._enqueue_workload = enqueue
        self._users: dict[str, _User] = {}
        self._users_of: defaultdict[Need, dict[str, _User]] = defaultdict(dict)
        self._outcomes: dict[Need, _Outcome] = {}
        # Those of which the hub may have a copy on the worker. No other is looked for in vain.
        self._may_be_there: set[Need] = set()
        add = worker.controllers.add
        self._queue = add(f"worker {cluster}: dependency", self._sync, _CONCURRENCY, _namespace_of)
        self._reports = add(f"worker {cluster}: own objects", self._report)

    def track(self, uid: str, copy: Workload, job: Job, allowed: Callable[[], set[Need]]) -> None:
        """Note the job that is on the worker for a Workload, or is about to be created."""
        user, owner = self._users.get(uid), dependencies.owner_for(copy)
        version = job.uid, job.metadata.generation
        if user is None or user.owner != owner:
            self.forget(uid)
            references = references_of(job, copy).within(allowed())
            user = self._users[uid] = _User(owner, version, references)
        elif not job.uid or version != user.job_version:
            user.job_version, user.references = version, references_of(job, copy).within(allowed())
        has_finished = user.is_live and copy.finished is not None
        user.is_live = copy.finished is None
        user.is_ready = not user.references.required or not job.uid or job.pods_ready
        self._update_needs(uid, user)
        for need in user.needs:
            if has_finished:
                self._queue.enqueue(need)
            elif user.is_live and not user.is_ready:
                self._queue.enqueue_after(need, _RECHECK_SECONDS)

    def track_offer(self, uid: str, copy: Workload, references: References) -> None:
        """Note what a copy needs in order to be admitted. It may yet lose, so that is no Secret."""
        user, owner = self._users.get(uid), dependencies.owner_for(copy)
        if user is None or user.owner != owner:
            self.forget(uid)
            user = self._users[uid] = _User(owner, ("", 0), references)
            self._update_needs(uid, user)

    def forget(self, uid: str) -> None:
        if user := self._users.pop(uid, None):
            self._set_needs(uid, user, {})

    def obstacle_for(self, uid: str) -> Obstacle | None:
        """Return None once all that a tracked job needs is on the worker, and owned by its copy."""
        user, obstacles = self._users[uid], []
        for need, is_required in user.needs.items():
            result = self._result_for(uid, user, need)
            if result is Found.MISSING and is_required:
                why = self._sources.why_not_copied(need) or "the hub has none either"
                obstacles.append(Obstacle(dependencies.lacking(need, why), final=True))
            elif not isinstance(result, Found):
                obstacles.append(result or Obstacle())
        return max(obstacles, key=lambda each: (each.final, bool(each.why)), default=None)

    def on_source_change(self, need: Need) -> None:
        for uid, user in list(self._users_of.get(need, {}).items()):
            self._queue.enqueue(need)
            if need.kind is ServiceAccountName:
                self._update_needs(uid, user)

    def _result_for(self, uid: str, user: _User, need: Need) -> Found | Obstacle | None:
        outcome = self._outcomes.get(need)
        return outcome.result if outcome and (uid, user.owner.uid) in outcome.users else None

    def _update_needs(self, uid: str, user: _User) -> None:
        """Add an account's pull Secrets once it is known that the job gets the hub's account."""
        required = user.references.required
        needs = {need: required[need] for need in required if dependencies.is_the_jobs(need)}
        for account in (
            each for each in user.references.pulling_as if each.name != DEFAULT_ACCOUNT
        ):
            result = self._result_for(uid, user, Need(ServiceAccountName, account))
            if isinstance(result, Obstacle):
                needs = user.needs | needs
            elif result is Found.COPIED or not user.is_live:
                named = self._sources.pull_secrets_of(account)
                needs = {Need(SecretName, Key(account.namespace, n)): False for n in named} | needs
        self._set_needs(uid, user, needs)

    def _set_needs(self, uid: str, user: _User, needs: dict[Need, bool]) -> None:
        for need in (each for each in user.needs if each not in needs):
            del self._users_of[need][uid]
            self._queue.enqueue(need)
        for need in (each for each in needs if each not in user.needs):
            self._users_of[need][uid] = user
            self._may_be_there.add(need)
            self._queue.enqueue(need)
        user.needs = needs

    async def _sync(self, need: Need) -> None:
        users = {uid: user for uid, user in self._users_of[need].items() if user.is_live}
        if not self._users_of[need]:
            del self._users_of[need]
        if not (users or need in self._may_be_there):
            return
        self._may_be_there.discard(need)
        found = Found.COPIED
        try:
            found = await self._bring_in_step(need, list(users.values()))
            self._note(need, users, found)
        except KubeError as error:
            if not isinstance(error, Conflict):
                why = f"the hub cannot put {need} there: {error}"
                self._note(need, users, Obstacle(why, isinstance(error, Refused)))
            raise
        finally:
            if users or found is Found.COPIED:
                self._may_be_there.add(need)
        if not all(user.is_ready for user in users.values()):
            self._queue.enqueue_after(need, _RECHECK_SECONDS)

    def _note(self, need: Need, users: dict[str, _User], result: Found | Obstacle) -> None:
        before = {uid: self._result_for(uid, user, need) for uid, user in users.items()}
        self._outcomes.pop(need, None)
        if users:
            served = frozenset((uid, user.owner.uid) for uid, user in users.items())
            self._outcomes[need] = _Outcome(result, served)
        for uid, user in users.items():
            if before[uid] != result and self._users.get(uid) is user:
                self._update_needs(uid, user)
                self._enqueue_workload(uid)
                self._reports.enqueue(uid)

    async def _bring_in_step(self, need: Need, users: list[_User]) -> Found:
        worker, is_claim = self._worker.client, need.kind is PersistentVolumeClaimName
        found = await look_for(worker, need) if users or not is_claim else None
        if is_claim or (found and not is_made_by(found, self._pool)):
            return Found.WORKERS_OWN if found else Found.MISSING
        owners = found.metadata.owner_references if found else ()
        using = Users([u.owner for u in users], {o.uid for o in owners if self._may_use(o, need)})
        original = await self._sources.original_of(need) if any(using) else None
        while True:
            match dependencies.next_step(original, found, using):
                case Remove(ours):
                    await worker.delete(ours, unchanged=True)  # It may land after a new owner.
                    found = None
                case Copy(owners):
                    await self._copy(need, found, owners)
                    return Found.COPIED
                case Keep():
                    return Found.COPIED if found else Found.MISSING

    def _may_use(self, owner: OwnerReference, need: Need) -> bool:
        """False only if it is known that an owner has no more use for a dependency."""
        copy = self._worker.cache(Workload).get(Key(need.key.namespace, owner.name))
        if copy is None or copy.uid != owner.uid or copy.finished:
            return False
        user = self._users.get(uid := copy.labels.get(names.HUB_WORKLOAD, ""))
        if user is None or user.owner != owner or need in user.needs:
            return True
        return not all(isinstance(self._result_for(uid, user, n), Found) for n in user.needs)

    async def _copy(
        self, need: Need, ours: Object | None, owners: tuple[OwnerReference, ...]
    ) -> None:
        """The content is read for this one write, and kept nowhere."""
        content = await self._context.cluster.client.document(need.kind.resource, need.key)
        head = content and need.kind.received(encode({"metadata": content["metadata"]}))
        if not content or dependencies.why_not_copied(need, head or None):
            raise Conflict(f"{need} has changed on the hub")
        try:
            new = dependencies.copy_of(need, content, ours, owners, self._pool)
            await self._worker.client.put(need.kind, new)
        except KubeError as error:
            kind = Conflict if ours and isinstance(error, NotFound) else type(error)
            message = _without_content(str(error), content) if need.kind is SecretName else error
            raise kind(message) from None

    async def _report(self, uid: str) -> None:
        user, workload = self._users.get(uid), self._workload_of(uid)
        if not (user and workload and workload.status.cluster_name == self._cluster):
            return
        results = {need: self._result_for(uid, user, need) for need in user.needs}
        if workload.evicted or why_unreadable(workload) or None in results.values():
            return
        own = [n for n in results if results[n] is Found.WORKERS_OWN]
        own = [need for need in own if need.kind is not PersistentVolumeClaimName]
        noted = dependencies.with_workers_own(workload, own, self._context.clock())
        if noted != workload:
            await self._context.cluster.perform(UpdateStatus(noted))


def _namespace_of(need: Need) -> str:
    return need.key.namespace


def _without_content(message: str, secret: Json) -> str:
    """Drop a message that quotes a Secret, as one of the worker's own webhooks might."""
    values = filter(None, (secret.get("data") or {}).values())
    for value in values:
        lines = base64.b64decode(value).decode(errors="replace").splitlines()
        if any(each.strip() and each.strip() in message for each in (value, *lines)):
            return "the worker's answer quotes the Secret, and is not shown"
    return message
