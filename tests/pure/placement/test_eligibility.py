"""Selectors as people type them, and the references of a pod."""

import pytest

from dispatcher.api import names
from dispatcher.api.meta import Metadata
from dispatcher.api.selector import parse_selector
from dispatcher.api.workload import Workload, WorkloadSpec
from tests.pure.cluster import pod_set
from worker_agent.prerequisites import needs_of

LABELS = {"gpu": "h100", "example.com/zone": "eu-1", "empty": ""}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("gpu=h100", True),
        (" gpu == h100 , example.com/zone ", True),
        ("gpu in (a100, h100),!spot", True),
        ("spot!=true,spot notin (true)", True),
        ("empty=", True),
        ("gpu=h100,spot", False),
        ("gpu notin (h100)", False),
        ("gpu=h100,gpu=a100", False),
        ("!gpu", False),
    ],
)
def test_a_selector(text, matches):
    assert parse_selector(text).matches(LABELS) == matches


@pytest.mark.parametrize(
    "text",
    [
        "gpu in h100",
        "gpu in (a",
        "gpu in ()",
        "=x",
        "a,,b",
        "a,",
        "a b",
        "!a=b",
        "a=b=c",
        "a=-b",
        "gpuin(a)",
        "a," * 9999,
    ],
)
def test_what_is_not_a_selector_is_refused(text):
    with pytest.raises(ValueError, match=r"selector|longer than"):
        parse_selector(text)


def test_a_copy_needs_what_its_pods_refer_to_unless_that_is_optional():
    container = {
        "envFrom": [
            {"configMapRef": {"name": "a"}},
            {"secretRef": {"name": "x", "optional": True}},
        ],
        "env": [
            {"name": "V", "value": "1"},
            {"name": "W", "valueFrom": {"secretKeyRef": {"name": "b"}}},
        ],
    }
    sources = [{"configMap": {"name": "a"}}, {"secret": {"name": "c"}}, {"serviceAccountToken": {}}]
    volumes = [{"projected": {"sources": sources}}, {"emptyDir": {}}]
    pods = pod_set({}, initContainers=[container], volumes=volumes, serviceAccountName="default")
    local = Workload(spec=WorkloadSpec((pods,)))
    copy = local.but(metadata=Metadata(labels={names.ORIGIN: "hub"}))
    assert [str(need) for need in needs_of(copy)] == ["ConfigMap a", "Secret c", "Secret b"]
    assert needs_of(local) == ()
