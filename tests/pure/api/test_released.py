"""What the first release stored opens whole, and its public names are all still there."""

import importlib
import json
import subprocess
import sys
from functools import reduce

import pytest

from dispatcher.api import history, names, reports
from dispatcher.api.core import Lease
from dispatcher.api.meta import plain
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor
from dispatcher.api.workload import Workload
from dispatcher.commands.common import output
from dispatcher.commands.common.explanations import as_stored
from dispatcher.commands.common.submissions import Submitted
from dispatcher.jobs import kinds, workloads
from dispatcher.placement.cycle import copies, fence, state
from tests import release
from tests.released import golden, surface

SETUP = (AdmissionCheck, ClusterQueue, Lease, LocalQueue, MultiKueueCluster, ResourceFlavor)
KINDS = {kind.resource.kind: kind for kind in (Workload, *kinds.KINDS, *SETUP)}
STORED = golden.load("objects")
OBJECTS = {name: KINDS[each["kind"]].of(each) for name, each in STORED.items()}
READERS = {
    state.CONDITION: state.state_of,
    history.CONDITION: history.past_cycles,
    reports.REPORT: reports.report_on,
    reports.EXAMINATION: reports.examination_of,
}


@pytest.mark.parametrize("name", STORED)
def test_it_opens_whole(name):
    found = OBJECTS[name]
    assert found.stored() == STORED[name]
    for condition in STORED[name].get("status", {}).get("conditions", ()):
        if read := READERS.get(condition["type"]):
            assert plain(read(found)) == json.loads(condition["message"])


def test_every_name_that_the_release_writes_is_in_a_golden_file():
    written = (
        "account cluster cluster-id cordon created cycle examine fence-seconds hub-workload-uid "
        "leave pod-sets-digest quota-from seal status version workload-uid "
        "Dispatch Examination Fenced Left PastCycles PodTrouble Report WorkerUnreachable"
    )
    text = json.dumps(STORED)
    assert [name for name in written.split() if f'"hubq.dev/{name}"' not in text] == []


@pytest.mark.parametrize("name", ["done", "fenced", "pod", "placing"])
def test_what_is_in_flight_is_known_as_this_hubs_and_as_unchanged(name):
    job, workload = OBJECTS[f"hub: {name} job"], OBJECTS[f"hub: {name} Workload"]
    hub = copies.HubIdentity("multikueue", "any")
    remote = [
        each for key, each in OBJECTS.items() if key in (f"east: {name} copy", f"east: {name} job")
    ]
    assert remote and all(copies.is_ours(each, hub, workload) for each in remote)
    assert not (workloads.was_edited(workload, job) or workloads.drift(workload, job))


def test_the_releases_echo_keeps_a_fence_job_running():
    heartbeat = OBJECTS[f"east: {names.BEAT}"]
    (ack, *_) = fence.recent_acks(heartbeat)
    assert (
        fence.time_left(OBJECTS["east: fenced copy"], heartbeat, ack.heartbeat).total_seconds()
        == 900
    )


@pytest.mark.parametrize("name", ["done", "failed", "fenced", "paused"])
def test_explain_says_of_the_releases_objects_what_the_release_did(name):
    submitted = Submitted(OBJECTS[f"hub: {name} job"], OBJECTS[f"hub: {name} Workload"])
    printed = json.loads(output.as_json(as_stored(submitted)))
    assert printed.items() >= golden.load("commands")[f"explain {name}"].items()


def accepts(now, then):
    """Whether every call that the released arguments allow still means the same."""
    then = then.split()
    kept = [each for each in now if each.rstrip("=") in [old.rstrip("=") for old in then]]
    in_order = [each.rstrip("=") for each in then if not each.startswith("*")]
    return (
        [each.rstrip("=") for each in now[: len(in_order)]] == in_order
        and len(kept) == len(then)
        and all(each.endswith("=") or each in then for each in now)
    )


def test_every_public_name_still_takes_its_arguments():
    def is_kept(path, arguments):
        module, _, name = path.partition(":")
        try:
            found = reduce(getattr, name.split("."), importlib.import_module(module))
        except (ImportError, AttributeError):
            return False
        return accepts(surface.arguments_of(found), arguments)

    assert [each for each in golden.load("api").items() if not is_kept(*each)] == []


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        ("a b= c= *d=", True),
        ("a= b= *d=", True),
        ("b= a *d=", False),
        ("a b *d=", False),
        ("a b=", False),
    ],
)
def test_a_change_of_arguments_is_noticed(now, kept):
    assert accepts(now.split(), "a b= *d=") == kept


@pytest.mark.slow
def test_the_list_of_public_names_is_the_first_releases():
    script = [sys.executable, "-P", surface.__file__]
    listed = json.loads(subprocess.check_output(script, env=release.environment()))
    golden.record("api", listed)
    assert listed == golden.load("api")
