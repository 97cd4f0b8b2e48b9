"""A cache never goes back in time, whichever of a reply, an event and a list arrives first."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.core import Lease, Namespace
from dispatcher.api.meta import Metadata, encode
from dispatcher.api.workload import Workload
from dispatcher.kube import failures
from dispatcher.kube.client import Change, Client, Listing, Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import NotFound, Refused
from dispatcher.kube.load import LoadMonitor
from dispatcher.kube.store import Store
from dispatcher.kube.watcher import Watcher
from dispatcher.queueing.nodes.pods import LivePod


def at(version, name="a", uid="1", **labels):
    return Namespace(metadata=Metadata(name, uid=uid, resource_version=str(version), labels=labels))


def event(state, deleted=False):
    return Change(state.metadata, None if deleted else state, deleted)


@pytest.fixture
def store():
    filled = Store(Namespace)
    filled.replace(Listing([at(1)], 1))
    return filled


def test_an_older_event_does_not_replace_a_reply(store):
    store.apply_reply(at(3))
    store.apply_event(event(at(2)))
    assert list(store) == [at(3)]


@pytest.mark.parametrize("node", ["", "node"], ids=["unbound", "bound"])
@pytest.mark.parametrize(
    "scope",
    [Scope(except_fields=[("status.phase", "Failed")]), Scope(except_labels=[("in", "Failed")])],
    ids=["field", "label"],
)
def test_no_reply_keeps_an_object_that_has_left_the_watch(scope, node):
    """The watch says nothing more about such an object, so it would stay for ever."""

    def pod(version, phase):
        metadata = {"name": "a", "uid": "1", "resourceVersion": str(version)}
        metadata |= {"labels": {"in": phase}, "annotations": {names.WORKLOAD: "train"}}
        document = {"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": phase}}
        return LivePod.received(encode(document))

    pods = Store(LivePod, scope)
    pods.replace(Listing([pod(1, "Pending")], 1))
    pods.apply_reply(pod(2, "Pending"))
    assert len(pods) == 1

    pods.apply_reply(pod(4, "Failed"))
    assert not pods
    pods.apply_event(event(pod(3, "Pending"), deleted=True))
    pods.apply_reply(pod(5, "Failed"))
    assert not pods


def test_a_late_reply_does_not_bring_back_what_was_deleted(store):
    store.apply_event(event(at(3), deleted=True))
    store.apply_reply(at(2))
    assert list(store) == []


def test_older_events_and_lists_do_not_bring_back_what_we_deleted(store):
    store.remove(at(1))
    store.apply_event(event(at(2)))
    store.replace(Listing([at(2)], 2))
    assert list(store) == []


def test_the_deletion_of_a_predecessor_does_not_remove_its_successor(store):
    store.apply_reply(at(5, uid="2"))
    store.apply_event(event(at(4), deleted=True))
    assert list(store) == [at(5, uid="2")]


def test_a_list_replaces_all_but_what_was_written_since_it_was_asked_for(store):
    store.apply_reply(at(900, "from-before-the-cluster-was-rebuilt"))
    known = list(store)
    store.apply_reply(at(8, "written-meanwhile"))
    store.replace(Listing([at(6, "listed")], 7), known)
    assert sorted(each.name for each in store) == ["listed", "written-meanwhile"]


def test_listeners_see_each_change_once_and_a_new_uid_as_a_new_object(store):
    seen = []
    store.listen(lambda old, new: seen.append((old and old.uid, new and new.uid)))
    store.apply_reply(at(2))
    store.apply_event(event(at(2)))
    store.apply_event(event(at(4, uid="2")))
    assert seen == [(None, "1"), ("1", "1"), ("1", None), (None, "2")]


def test_a_reply_from_outside_the_scope_stays_out():
    store = Store(Namespace, Scope(labels={"origin": "us"}))
    store.apply_reply(at(1, origin="them"))
    assert list(store) == []


def test_an_index_follows_its_objects(store):
    index = store.index(lambda each: each.labels.values())
    store.apply_reply(at(2, team="x"))
    store.apply_reply(at(3, team="y"))
    assert (list(index), index["y"]) == (["y"], [at(3, team="y")])


def test_text_cannot_widen_a_selector():
    with pytest.raises(Refused):
        Scope(labels={"origin": "a,other!=b"}).query()


def test_a_listener_or_an_index_that_fails_is_counted_and_skips_no_other(store):
    def failing(*_):
        raise KeyError("a bug")

    store.index(failing)
    store.listen(failing)
    seen, counted = [], failures.counts["listener", "bug"]
    store.on_change(seen.append)
    store.apply_event(event(at(2, "b", "2")))
    assert seen == [at(1), at(2, "b", "2")]
    assert failures.counts["listener", "bug"] == counted + 2


def test_a_cache_cannot_be_declared_in_two_ways_or_fetched_undeclared():
    cluster = Cluster(Client(transport=None))
    store = cluster.watch(Workload, Scope("ours"))

    assert cluster.watch(Workload, Scope("ours")) is cluster.cache(Workload) is store
    with pytest.raises(RuntimeError, match="workloads is declared differently"):
        cluster.watch(Workload)
    with pytest.raises(RuntimeError, match="workloads is declared differently"):
        cluster.watch(Workload, Scope("ours"), tolerating=NotFound)
    with pytest.raises(KeyError):
        cluster.cache(Lease)


def test_a_cache_that_is_declared_after_its_cluster_has_started_would_stay_empty_and_is_refused():
    cluster = Cluster(Client(transport=None))
    anyio.run(cluster.run)

    with pytest.raises(RuntimeError, match="late"):
        cluster.watch(Workload)


async def test_a_list_that_a_watch_has_overtaken_brings_no_deleted_object_back():
    class Slow:
        load = LoadMonitor()

        async def list(self, *_):
            store.apply_event(event(at(3), deleted=True))
            return Listing([at(1)], 2)

    store = Store(Namespace)
    store.replace(Listing([at(1)], 1))
    await Watcher(Slow(), store).relist()
    assert (len(store), store.version) == (0, 3)
