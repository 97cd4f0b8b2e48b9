"""What one pod is charged."""

import msgspec
import pytest

from dispatcher.api.config import ResourceRules
from dispatcher.api.core import Limit, Overhead, RuntimeClass
from dispatcher.api.meta import decode, decode_scalar, encode, raw
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import PodSet, Workload, WorkloadSpec
from dispatcher.queueing.demand import demands_of

GI = 2**30


def container(cpu=None, limit=None, sidecar=False, **others):
    requests = others | ({"cpu": cpu} if cpu is not None else {})
    resources = {"requests": requests, "limits": {"cpu": limit} if limit else {}}
    return {"name": "c", "resources": resources, "restartPolicy": "Always" if sidecar else ""}


def charge(*containers, limits=(), rules=None, **spec):
    template = raw({"spec": {"containers": containers} | spec})
    demands = demands_of(
        Workload(spec=WorkloadSpec((PodSet(template),))),
        decode(encode(limits), list[Limit]),
        {"sandboxed": RuntimeClass(overhead=Overhead({"cpu": Quantity("250m")}))},
        msgspec.convert(rules or {}, ResourceRules, dec_hook=decode_scalar),
    )
    return getattr(demands, "message", None) or dict(demands[0].per_pod)


@pytest.mark.parametrize("half", [0.5, "0.5", ".5", "500m", "5e-1", "500000u", "0.0005k"])
def test_every_spelling_is_charged_the_same(half):
    assert charge(container(half), container(half)) == {"cpu": 1000}


def test_sums_are_exact_and_rounded_up_once():
    assert charge(container(0.1), container(0.2)) == {"cpu": 300}
    assert charge(*[container("0.3m")] * 3) == {"cpu": 1}
    sizes = (container(memory=size) for size in ("1Gi", "1.5Gi", "1e3", 24, "1G"))
    assert charge(*sizes) == {"memory": 5 * GI // 2 + 1024 + 10**9}


@pytest.mark.parametrize(
    ("init", "millicores"),
    [
        ([container(1)], 2000),
        ([container(3), container(5)], 5000),
        ([container(1, sidecar=True)], 3000),
        ([container(1, sidecar=True), container(4)], 5000),
        ([container(4), container(1, sidecar=True)], 4000),
    ],
)
def test_an_init_container_runs_beside_only_the_sidecars_before_it(init, millicores):
    assert charge(container(1), container(1), initContainers=init) == {"cpu": millicores}


def test_a_missing_request_comes_from_the_limit_and_else_from_a_limit_range():
    default = [{"type": "Container", "defaultRequest": {"cpu": 1}}]
    assert charge(container(limit=3)) == {"cpu": 3000}
    assert charge(container(limit=3), limits=default) == {"cpu": 3000}
    assert charge(container(), limits=default) == {"cpu": 1000}
    assert charge(container(2), limits=default) == {"cpu": 2000}
    assert charge(container(), limits=[{"type": "Container", "default": {"cpu": 4}}]) == {
        "cpu": 4000
    }


def test_a_pod_level_request_replaces_the_containers_and_overhead_is_added():
    both = container(1, **{"nvidia.com/gpu": 1})
    assert charge(both, resources={"requests": {"cpu": 4}}, runtimeClassName="sandboxed") == {
        "cpu": 4250,
        "nvidia.com/gpu": 1,
    }


def test_resources_are_excluded_and_transformed_by_the_configuration():
    rules = {
        "excludeResourcePrefixes": ["example.com/"],
        "transformations": [
            {"input": "mig", "strategy": "Replace", "outputs": {"gpu-memory": "5Gi"}},
            {"input": "cpu", "outputs": {"credits": 3}},
        ],
    }
    wanted = container(2, mig=2, **{"example.com/dongle": 1})
    assert charge(wanted, rules=rules) == {"cpu": 2000, "credits": 6, "gpu-memory": 10 * GI}


@pytest.mark.parametrize(
    ("wanted", "limits", "complaint"),
    [
        (container(2, limit=1), [], "more cpu than its limit of 1"),
        (container(2), [{"type": "Container", "max": {"cpu": 1}}], "maximum of 1"),
        (container(2), [{"type": "Pod", "min": {"cpu": 3}}], "the pod requests less cpu"),
        (container(1, limit=4), [{"type": "Container", "max": {"cpu": 2}}], "needs a limit of cpu"),
        (container("1e5000"), [], "requests 1e5000 cpu, more than Kubernetes can count"),
        (container(-1), [], "negative"),
        (container(pods=1), [], "the resource pods"),
    ],
)
def test_a_pod_that_the_cluster_would_refuse_says_why(wanted, limits, complaint):
    assert complaint in charge(wanted, limits=limits)
