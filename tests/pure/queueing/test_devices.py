"""What a job is charged for the devices that it claims."""

import pytest

from dispatcher.install import queues
from dispatcher.queueing.queue import usage_of
from tests.pure.cluster import Cluster, pod_set

CLASS, DRIVER = "gpu.example.com", "example.com"
LARGE = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0'


def selecting(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device(memory):
    size = {"value": f"{memory}Gi"}
    attributes = {"model": {"string": "A100"}, "uuid": {"string": str(memory)}}
    return {
        "attributes": attributes,
        "capacity": {"memory": size},
        "consumesCounters": [{"counters": {"memory": size}}],
    }


def cluster_with(*requests, **mapping):
    mappings = [{"name": "gpus", "deviceClassNames": [CLASS]} | mapping]
    cluster = Cluster(resources={"deviceClassMappings": mappings})
    asked = [{"name": "a", **each} for each in requests]
    cluster.apply(
        queues.cluster_queue("queue", {"gpus": "1Ti"}),
        queues.local_queue("queue", "default", "queue"),
        queues.kueue(
            "ResourceClaimTemplate",
            "gpu",
            "default",
            spec={"spec": {"devices": {"requests": asked}}},
        ),
        queues.kueue("DeviceClass", CLASS, spec={"extendedResourceName": "example.com/gpu"}),
        queues.kueue(
            "ResourceSlice",
            "node",
            spec={"driver": DRIVER, "devices": [*map(device, (10, 40, 80))]},
        ),
    )
    return cluster


def exactly(**fields):
    return {"exactly": {"deviceClassName": CLASS} | fields}


def outcome(cluster, requests=None, **claim):
    claims = [] if requests else [{"name": "a"} | (claim or {"resourceClaimTemplateName": "gpu"})]
    cluster.submit("job", "queue", pod_sets=[pod_set(requests or {}, 3, resourceClaims=claims)])
    return (
        usage_of(cluster.workloads["job"]).total()
        if cluster.running
        else cluster.why("job").message
    )


def test_each_pod_is_charged_its_exact_requests_but_not_for_admin_access():
    assert outcome(cluster_with(exactly(count=2), exactly(), exactly(adminAccess=True))) == 9


def test_an_extended_resource_is_charged_as_its_class():
    assert outcome(cluster_with(), {"example.com/gpu": 2}) == 6


def test_a_counter_charges_the_largest_device_that_matches():
    source = {
        "counter": {"name": "memory", "driver": DRIVER, "deviceSelector": selecting("true")[0]}
    }
    cluster = cluster_with(
        exactly(selectors=selecting(LARGE.replace(">=", "<="))), sources=[source]
    )
    assert outcome(cluster) == 3 * 40 * 2**30


@pytest.mark.parametrize(
    ("asked", "claim", "words"),
    [
        (exactly(), {"resourceClaimName": "gpu"}, "must name a template"),
        (exactly(), {"resourceClaimTemplateName": "typo"}, "typo does not exist"),
        (exactly(deviceClassName="other"), {}, "other is in none of resources.deviceClassMappings"),
        (exactly(allocationMode="All"), {}, "must ask for an exact count"),
        ({"firstAvailable": []}, {}, "must ask for an exact count"),
        (exactly(count=3, selectors=selecting(LARGE)), {}, "fewer than 3 devices"),
    ],
)
def test_a_claim_that_cannot_be_charged_or_met_gives_a_reason(asked, claim, words):
    assert words in outcome(cluster_with(asked), **claim)


def test_a_job_that_lacked_devices_starts_when_they_come():
    model = f'device.attributes["{DRIVER}"].model.lowerAscii() == "a100"'
    cluster = cluster_with(exactly(count=3, selectors=selecting(LARGE, model)))
    assert "fewer than 3" in outcome(cluster)
    cluster.apply(
        queues.kueue("ResourceSlice", "new", spec={"driver": DRIVER, "devices": [device(80)]})
    )
    cluster.settle()
    assert cluster.running == {"job"}


@pytest.mark.parametrize(
    "expression",
    [
        "[1].all(x, x == 2)",
        'semver("1.0.0").major() == 2',
        "(((",
        'quantity("1e999").isLessThan(quantity("1"))',
    ],
)
def test_a_selector_that_cannot_be_evaluated_here_is_left_to_the_scheduler(expression):
    assert outcome(cluster_with(exactly(selectors=selecting(expression)))) == 3
