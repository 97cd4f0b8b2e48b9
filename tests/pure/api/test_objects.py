"""Typed views, and the patches that their changes become."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatcher.api.conditions import Why
from dispatcher.api.documents import merge_patch
from dispatcher.api.duration import Duration
from dispatcher.api.meta import encode
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import Workload
from tests.pure.cluster import START

STORED = {
    "metadata": {"name": "w", "managedFields": [{"manager": "x"}], "finalizers": ["a"]},
    "spec": {"active": True, "podSets": [{"template": {}, "future": 1}], "future": 2},
    "status": {
        "future": 3,
        "clusterName": "east",
        "admissionChecks": [
            {
                "name": "c",
                "state": "Ready",
                "message": "",
                "lastTransitionTime": "2026-01-01T00:00:00Z",
                "future": 4,
            }
        ],
    },
}


def patch_of(changed):
    patch = merge_patch(changed.stored(), changed.document())
    return {part: patch[part] for part in ("metadata", "spec", "status") if part in patch}


def test_an_unchanged_view_needs_no_write():
    assert patch_of(Workload.of(STORED)) == {}


def test_a_patch_holds_only_what_changed():
    changed = (
        Workload.of(STORED)
        .with_status(cluster_name="")
        .with_spec(active=False)
        .without_finalizer("a")
    )
    assert patch_of(changed) == {
        "metadata": {"finalizers": None},
        "spec": {"active": False},
        "status": {"clusterName": None},
    }


def test_fields_that_are_not_modelled_survive_even_inside_a_list_that_changes():
    changed = Workload.of(STORED).with_check("c", "Pending", "", START)
    (check,) = patch_of(changed)["status"]["admissionChecks"]
    assert (check["state"], check["future"]) == ("Pending", 4)
    assert changed.document()["spec"] == STORED["spec"]


@pytest.mark.parametrize(
    ("resource", "spelling", "amount"),
    [
        ("cpu", "0.5", 500),
        ("cpu", 0.1, 100),
        ("cpu", "500m", 500),
        ("cpu", ".5", 500),
        ("cpu", "+2.", 2000),
        ("cpu", 3, 3000),
        ("cpu", "1e3", 1_000_000),
        ("cpu", "1E-3", 1),
        ("cpu", "100u", 1),
        ("cpu", 1e-05, 1),
        ("memory", "1Gi", 2**30),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "1G", 10**9),
        ("memory", "1E", 10**18),
        ("memory", "8Ei", 2**63),
        ("memory", "9007199254740993", 2**53 + 1),
        ("memory", "1500m", 2),
    ],
)
def test_a_quantity_is_exact_in_every_spelling(resource, spelling, amount):
    assert Quantity(spelling).amount(resource) == amount


@pytest.mark.parametrize("text", ["", "1 Gi", "1gi", "1K", "Gi", "1e", "1\n", True, "1" * 200])
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        Quantity(text)


@given(
    st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), st.integers(0, 2**20), st.integers(0, 40)
)
def test_an_amount_reads_back_as_it_was_written(resource, number, shift):
    assert Quantity.of(resource, number << shift).amount(resource) == number << shift


def test_durations():
    assert Duration.parse("1h30m") == Duration.parse("1.5h") == timedelta(minutes=90)
    assert [str(Duration.parse(text)) for text in ("90s", "0", "250ms")] == ["1m30s", "0s", "0.25s"]


@pytest.mark.parametrize("named", [{}, {"name": "main"}, {"name": "other"}])
def test_a_waiting_workload_is_kept_small_and_can_still_be_written(named):
    pod_set = named | {"template": {"spec": {"note": "template " * 300}}, "unknown": "kept"}
    spec = {"podSets": [pod_set], "unknown": "kept"}
    waits = Workload().with_condition("QuotaReserved", False, Why("Pending", "waits"), START).status
    read = Workload.received(encode({"metadata": {"name": "a"}, "spec": spec, "status": waits}))
    small = read.compacted()

    assert len(small.source) < len(read.source) / 5
    assert (small.spec, small.stored(), small.as_read()) == (read.spec, read.stored(), read)
    assert small.with_spec(priority=1).document() == read.with_spec(priority=1).document()
