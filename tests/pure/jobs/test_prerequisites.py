"""What a job's pods refer to."""

import pytest

from dispatcher.api.core import SecretName
from dispatcher.api.meta import encode
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.prerequisites import references_of
from dispatcher.jobs.ray import RayCluster
from tests.fleet.basics import pod_template
from tests.fleet.operators import RAY

NAMED = {"name": "a"}


def needs_in(job):
    return {str(need): waits for need, waits in references_of(job).required.items()}


@pytest.mark.parametrize(
    ("spec", "needs"),
    [
        ({}, {}),
        ({"serviceAccountName": "default"}, {}),
        ({"serviceAccount": "a"}, {"ServiceAccount a": True}),
        ({"imagePullSecrets": [NAMED]}, {"Secret a": False}),
        ({"volumes": [{"configMap": NAMED | {"optional": True}}]}, {"ConfigMap a": False}),
        ({"volumes": [{"csi": {"nodePublishSecretRef": NAMED}}]}, {"Secret a": True}),
        ({"volumes": [{"scaleIO": {"secretRef": NAMED}}]}, {"Secret a": True}),
        ({"volumes": [{"azureFile": {"secretName": "a"}}]}, {"Secret a": True}),
        (
            {"initContainers": [{"name": "a", "envFrom": [{"secretRef": NAMED}]}]},
            {"Secret a": True},
        ),
        (
            {"imagePullSecrets": [NAMED], "volumes": [{"secret": {"secretName": "a"}}]},
            {"Secret a": True},
        ),
    ],
)
def test_each_reference_is_found_with_whether_a_pod_waits_for_it(spec, needs):
    assert needs_in(BatchJob.of({"spec": {"template": pod_template(**spec)}})) == needs


def test_rays_operator_adds_the_password_of_its_redis():
    password = {"valueFrom": {"secretKeyRef": {"name": "redis", "key": "password"}}}
    job = RayCluster.of({"spec": RAY | {"gcsFaultToleranceOptions": {"redisPassword": password}}})
    assert needs_in(job) == {"Secret redis": True}


def test_a_cached_secret_holds_nothing_of_its_content():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    sent = {"metadata": {"name": "a", "annotations": applied}, "data": {"a": "hunter2"}}
    cached = SecretName.received(encode(sent))
    assert cached.name == "a" and "hunter2" not in f"{cached!r} {bytes(cached.source)}"
