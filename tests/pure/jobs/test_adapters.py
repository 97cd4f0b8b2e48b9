"""What is particular to Pods and to the ML kinds."""

import pytest

from dispatcher.api import names
from dispatcher.api.meta import Metadata, plain
from dispatcher.jobs import workloads
from dispatcher.jobs.base import Outcome
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import MPIJob
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.ray import RayJob
from dispatcher.jobs.workloads import drift, in_step, workload_for
from tests.fleet.basics import pod_template
from tests.fleet.operators import ML_KINDS, SCRIPTS
from tests.pure.cluster import START

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
KEPT = {"finalizers": [names.MANAGED]}
EVICTED = {"conditions": [{"type": "TerminationTarget", "status": "True"}]}


def job(kind, status=None, annotations=None, **spec):
    metadata = {"name": "job", "annotations": annotations or {}}
    return kind.of(
        {"metadata": metadata, "spec": SCRIPTS[kind].spec | spec, "status": status or {}}
    )


def pod(status=None, metadata=None, **spec):
    return PodJob.of({"metadata": metadata or {}, "spec": spec, "status": status or {}})


@pytest.mark.parametrize("kind", ML_KINDS)
def test_a_recreated_job_matches_the_workload_of_its_original(kind):
    original = job(kind).marked_dispatchable().but_at({kind.ttl_path: 0})
    remote = original.recreated(Metadata("job"), {"ours": "1"})
    assert drift(workload_for(original, (), START), remote) is None
    assert remote.suspended and not remote.managed_by
    # Only a RayJob's TTL is not that of the job itself.
    assert remote.at(kind.ttl_path) == (0 if kind is RayJob else None)


@pytest.mark.parametrize("kind", ML_KINDS[:-1])
@pytest.mark.parametrize("succeeded", [True, False])
def test_a_result_can_be_shown_without_the_job_that_reached_it(kind, succeeded):
    outcome = Outcome(succeeded, "so it went")
    assert job(kind, SCRIPTS[kind].ready).ended(outcome, START).outcome == outcome


def test_a_jobset_that_may_restart_keeps_the_quota_of_its_finished_jobs():
    done = SCRIPTS[JobSet].succeeded
    assert job(JobSet, done).pods_needed() == {"workers": 0, "driver": 0}
    assert job(JobSet, done, failurePolicy={"maxRestarts": 1}).pods_needed() == {}


def test_kubeflows_scheduling_policy_outranks_the_templates():
    templated = job(MPIJob).but_at(
        {"spec.mpiReplicaSpecs.Worker.template.spec.priorityClassName": "pod"}
    )
    assert templated.pod_priority_class == "pod"
    policy = {"spec.runPolicy.schedulingPolicy.priorityClass": "gang"}
    assert templated.but_at(policy).pod_priority_class == "gang"


def test_what_kuberay_adds_to_the_head_is_charged():
    ray = job(RayJob, annotations={"ray.io/ft-enabled": "true"}, submissionMode="SidecarMode")
    head, workers = ray.but_at({"spec.rayClusterSpec.enableInTreeAutoscaling": True}).pod_sets()
    requests = {
        each.name: [str(amount) for amount in each.resources.requests.values()]
        for each in head.pod.spec.containers
    }
    assert requests == {
        "main": ["0.5", "256Mi"],
        "autoscaler": ["500m", "512Mi"],
        "ray-job-submitter": ["500m", "200Mi"],
    }
    assert len(workers.pod.spec.containers) == 1


@pytest.mark.parametrize(
    ("metadata", "status", "is_result"),
    [
        ({}, {}, True),
        (DELETED | KEPT, {}, True),
        ({}, EVICTED, True),
        (DELETED, {}, False),
        (DELETED | KEPT, EVICTED, False),
    ],
)
def test_the_phase_of_a_pod_that_was_killed_is_no_result(metadata, status, is_result):
    ended = pod(status | {"phase": "Succeeded"}, metadata)
    assert bool(ended.outcome) == is_result
    assert bool(pod().mirroring(ended, START).outcome) == is_result


def test_a_pods_mirror_never_shows_it_as_unschedulable():
    gated = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}
    hub = pod({"phase": "Pending", "qosClass": "BestEffort", "conditions": [gated]})
    stuck = {
        "phase": "Pending",
        "qosClass": "Burstable",
        "conditions": [gated | {"reason": "Unschedulable"}],
    }
    assert hub.mirroring(pod(stuck), START) is hub


def test_a_recreated_pod_keeps_other_gates_and_loses_what_its_cluster_computed():
    gates = [{"name": name} for name in ("mine", names.TOPOLOGY_GATE, names.ADMISSION_GATE)]
    original = pod(priority=7, priorityClassName="high", overhead={"cpu": 1}, schedulingGates=gates)
    assert original.recreated(Metadata("pod"), {}).at("spec") == {
        "priorityClassName": "high",
        "schedulingGates": [gates[0], gates[2]],
    }


def test_a_fault_tolerant_head_with_only_limits_asks_for_them_on_its_worker():
    path = "spec.rayClusterSpec.headGroupSpec.template.spec.containers.0.resources"
    ray = job(RayJob, annotations={"ray.io/ft-enabled": "true"}).but_at(
        {path: {"limits": {"cpu": 2}}}
    )
    assert ray.recreated(ray.metadata, {}).at(f"{path}.requests") == {"cpu": 2}
    assert ray.pod_sets()[0].pod.spec.containers[0].resources.requests["cpu"].value == 2


def test_a_topology_request_is_carried_with_the_ranks_of_its_pods():
    asked = {
        "kueue.x-k8s.io/podset-unconstrained-topology": "true",
        "kueue.x-k8s.io/podset-slice-required-topology-constraints": '[{"topology":"r","size":2}]',
    }
    path = "spec.mpiReplicaSpecs.Worker.template.metadata.annotations"
    launcher, workers = job(MPIJob).but_at({path: asked}).pod_sets()
    assert "topologyRequest" not in plain(launcher)
    assert plain(workers)["topologyRequest"] == {
        "unconstrained": True,
        "podsetSliceRequiredTopologyConstraints": [{"topology": "r", "size": 2}],
        "podIndexLabel": "training.kubeflow.org/replica-index",
    }


def test_a_variable_that_is_set_twice_keeps_its_first_place_and_its_last_value():
    variables = [{"name": name, "value": value} for name, value in ("a1", "b2", "a3")]
    (pod_set,) = pod(containers=[{"env": variables}]).pod_sets()
    assert plain(pod_set)["template"]["spec"]["containers"][0]["env"] == variables[:0:-1]


def test_a_ray_group_is_charged_for_no_fewer_than_its_minimum():
    group = "spec.rayClusterSpec.workerGroupSpecs.0"
    ray = job(RayJob).but_at({f"{group}.replicas": 0, f"{group}.minReplicas": 3})
    assert ray.pod_sets()[1].count == 6
    assert ray.portable().at(f"{group}.replicas") == 3


def test_a_workload_follows_its_job_and_ignores_how_a_server_stores_its_template():
    original = job(MPIJob, annotations={names.ELASTIC: "true"})
    workload = workload_for(original, (), START)
    defaulted = original.but_at({"spec.mpiReplicaSpecs.Worker.template.spec.dnsPolicy": "None"})
    stored = workload.with_spec(pod_sets=defaulted.pod_sets())
    assert in_step(stored, original) == stored
    assert in_step(workload, defaulted).spec == stored.spec
    assert names.ELASTIC not in in_step(workload, job(MPIJob)).annotations
    assert in_step(workload.with_spec(pod_sets=()), original) == workload


def test_a_copy_takes_a_workers_sizes_but_keeps_the_grace_period_that_its_hub_counts_on():
    def job(cpu, grace):
        template = pod_template(cpu, terminationGracePeriodSeconds=grace)
        return BatchJob.of({"spec": {"template": template}})

    copy = workloads.sized_like(workloads.workload_for(job(1, 5), (), START), job(2, 600))
    assert copy.spec.pod_sets[0].pod == job(2, 5).pod_sets()[0].pod
