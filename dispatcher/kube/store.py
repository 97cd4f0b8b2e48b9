"""Caches the newest known state of objects, from lists, watch events and replies."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from dispatcher.api.meta import Key, Object
from dispatcher.kube import failures
from dispatcher.kube.client import EVERYTHING, Change, Listing, Scope, version_in
from dispatcher.kube.tasks import in_turns

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)

Listener = Callable[[T | None, T | None], None]


def _version(found: Object) -> int:
    return version_in(found.metadata.resource_version)


def _call(listener: Callable[..., object], *states: Object | None) -> None:
    """Call a listener. If it fails, the watch and the other listeners go on."""
    try:
        listener(*states)
    except Exception as error:
        changed = next(filter(None, states))
        failures.report("listener", f"{changed.resource.kind} {changed.key}", error)


class Store(Generic[T]):
    """An object in it never goes back to an older version, whichever source is first."""

    def __init__(self, kind: type[T], scope: Scope = EVERYTHING) -> None:
        self.kind = kind
        self.scope = scope
        # Every change up to this version of the server has been applied.
        self.version = 0
        self._objects: dict[Key, T] = {}
        self._listeners: list[Listener[T]] = []
        self._update_listeners: list[Listener[T]] = []
        # Between `defer_replay` and `replay`: the new listeners, and what they have not heard.
        self._late_listeners: list[Listener[T]] | None = None
        self._not_replayed: dict[Key, None] = {}
        # UIDs that a reply showed to be gone, until the watch has said so too.
        self._deleted_uids: set[str] = set()

    def get(self, key: Key) -> T | None:
        return self._objects.get(key)

    def named(self, name: str) -> T | None:
        return self._objects.get(Key(self.scope.namespace, name))

    def deduplicate(self, read: T) -> T:
        """Return the cached object if it is the same version, so that a relist holds none twice."""
        cached = self._objects.get(read.key)
        return cached if cached and cached.metadata == read.metadata else read

    def __iter__(self) -> Iterator[T]:
        return iter(list(self._objects.values()))

    def __len__(self) -> int:
        return len(self._objects)

    def listen(self, listener: Listener[T]) -> None:
        """Call `listener(old, new)` for what is here, and then for each change."""
        self._add(listener, first=False)

    def on_update(self, listener: Listener[T]) -> None:
        """Like `listen`, but only for changes from now on, and after the other listeners."""
        self._update_listeners.append(listener)

    def on_change(self, listener: Callable[[T], object]) -> None:
        """Like `listen`, but call the listener once with the old and once with the new state."""

        def for_both(old: T | None, new: T | None) -> None:
            for state in filter(None, (old, new)):
                _call(listener, state)

        self.listen(for_both)

    def index(self, keys_of: Callable[[T], Iterable[K]]) -> "Index[K, T]":
        """Add an index. Indexes are brought up to date before any listener runs."""
        index = Index(keys_of)
        self._add(index.update, first=True)
        return index

    def defer_replay(self) -> None:
        """Hold back the present objects from new listeners and indexes until `replay`.

        Add all of them before anything changes.
        """
        self._late_listeners, self._not_replayed = [], dict.fromkeys(self._objects)

    async def replay(self) -> None:
        """Tell the new listeners of the objects, a few at a time."""
        late_listeners = self._late_listeners or []
        async for key in in_turns(list(self._not_replayed)):
            del self._not_replayed[key]
            if existing := self._objects.get(key):
                for listener in late_listeners:
                    _call(listener, None, existing)
        self._listeners += late_listeners
        self._late_listeners, self._not_replayed = None, {}

    def _add(self, listener: Listener[T], *, first: bool) -> None:
        listeners = self._listeners if self._late_listeners is None else self._late_listeners
        listeners.insert(0 if first else len(listeners), listener)
        if self._late_listeners is None:
            for existing in self:
                _call(listener, None, existing)

    def replace(self, listing: Listing[T], known_before: Iterable[T] = ()) -> None:
        """Swap in a list, but keep newer objects that have arrived since `known_before`."""
        earlier = {id(known) for known in known_before}
        fresh = {each.key: each for each in listing.objects if each.uid not in self._deleted_uids}
        arrived = (each for each in self if id(each) not in earlier)
        fresh |= {each.key: each for each in arrived if _version(each) > listing.version}
        self._deleted_uids &= {each.uid for each in listing.objects}
        self.version = listing.version
        for key in self._objects.keys() - fresh.keys():
            self.put(key, None)
        for key, each in fresh.items():
            self.put(key, each)

    def apply_event(self, change: Change[T]) -> None:
        version = version_in(change.metadata.resource_version)
        if version <= self.version:
            return
        self.version = version
        key, uid = Key(change.metadata.namespace, change.metadata.name), change.metadata.uid
        cached = self._objects.get(key)
        outdated = cached is not None and _version(cached) > version
        if change.deleted:
            self._deleted_uids.discard(uid)
            if not outdated:
                self.put(key, None)
        elif change.object and not outdated and uid not in self._deleted_uids:
            self.put(key, change.object)

    def apply_reply(self, reply: T) -> None:
        """Apply the reply to a read or a write, unless the cache is already newer."""
        cached = self._objects.get(reply.key)
        if _version(reply) <= max(self.version, _version(cached) if cached else 0):
            return
        if not self.scope.covers(reply):
            if cached:
                self.remove(cached)
        elif reply.uid not in self._deleted_uids:
            self.put(reply.key, reply)

    def remove(self, gone: T) -> None:
        cached = self._objects.get(gone.key)
        if cached and cached.uid == gone.uid:
            self._deleted_uids.add(gone.uid)
            self.put(gone.key, None)

    def put(self, key: Key, new: T | None) -> None:
        """Set or remove an object, whatever its age, and tell the listeners."""
        old = self._objects.get(key)
        if old and new and old.uid != new.uid:
            self.put(key, None)
            old = None
        if old is new or (old and new and _version(old) == _version(new)):
            return
        if new:
            self._objects[key] = new
        else:
            del self._objects[key]
        late = self._late_listeners if key not in self._not_replayed else None
        for listener in (*self._listeners, *(late or ()), *self._update_listeners):
            _call(listener, old, new)


class Index(Generic[K, T]):
    def __init__(self, keys_of: Callable[[T], Iterable[K]]) -> None:
        self._keys_of = keys_of
        # A group of one is held bare, since a dictionary for each job would add up.
        self._groups: dict[K, T | dict[Key, T]] = {}

    def __getitem__(self, key: K) -> list[T]:
        group = self._groups.get(key)
        return list(group.values()) if isinstance(group, dict) else [group] if group else []

    def __len__(self) -> int:
        return len(self._groups)

    def __contains__(self, key: K) -> bool:
        return key in self._groups

    def __iter__(self) -> Iterator[K]:
        return iter(list(self._groups))

    def update(self, old: T | None, new: T | None) -> None:
        if old:
            _call(self._remove, old)
        if new:
            for key in list(self._keys_of(new)):
                group = self._groups.setdefault(key, new)
                if isinstance(group, dict):
                    group[new.key] = new
                elif group is not new:
                    self._groups[key] = {group.key: group, new.key: new}

    def _remove(self, old: T) -> None:
        for key in set(self._keys_of(old)):
            group = self._groups[key]
            if isinstance(group, dict) and len(group) > 1:
                del group[old.key]
            else:
                del self._groups[key]
