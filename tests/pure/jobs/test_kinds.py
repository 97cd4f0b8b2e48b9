"""What is charged, refused and sent for the kinds whose pods take some working out."""

import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.meta import plain
from dispatcher.jobs import kinds, workloads
from dispatcher.jobs.leaderworkerset import LeaderWorkerReplica
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.lifecycle import steps
from dispatcher.placement.cycle.copies import Ownership, job_for
from dispatcher.webhook import validation
from tests.kinds.table import ROWS, templates
from tests.pure.cluster import START, Cluster

POD = templates()()
UNDECLARED = {"quotaCheckStrategy": "IgnoreUndeclared"}


def made(name, changes=None):
    metadata = {"name": "job", "namespace": "default", "uid": "job", "labels": {names.QUEUE: "q"}}
    *_, document = ROWS[name].objects(templates())
    return ROWS[name].kind.of(document | {"metadata": metadata}).but_at(changes or {})


def sent(job):
    workload = workloads.workload_for(job, (), START)
    return job_for(job, workload, Ownership("hub", "uid", 1), "east")


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("TFJob", {"spec.tfReplicaSpecs.Ps": {"template": POD}}, "has the role 'Ps': use Chief"),
        ("SparkApplication", {"spec.mode": "client"}, "spec.mode"),
        ("SparkApplication", {"spec.dynamicAllocation.enabled": True}, "dynamic allocation"),
        ("AppWrapper", {"spec.components.0.template.kind": "CronJob"}, "so it needs podSets"),
        ("LeaderWorkerSet", {"metadata.uid": None, "spec.replicas": 121}, "120 replicas"),
    ],
)
def test_a_job_whose_pods_would_not_be_charged_is_refused(name, changes, complaint):
    assert list(validation.to_creating(made(name).held())) == []
    assert complaint in next(validation.to_creating(made(name, changes).held()))


def test_an_edit_that_makes_such_a_job_evicts_it():
    job, cluster = made("SparkApplication").held(), Cluster(resources=UNDECLARED)
    cluster.queue("q", 9)
    cluster.put(workloads.workload_for(job, (), START).with_metadata(uid="workload"))
    cluster.settle()
    (holder,) = cluster.workloads.values()
    assert (
        steps.next_step(steps.Case(holder, job), cluster.scheduler, START) is steps.RunnerStep.RUN
    )

    edited = job.but_at({"spec.dynamicAllocation.enabled": True})
    step = steps.next_step(steps.Case(holder, edited), cluster.scheduler, START)
    assert "dynamic allocation" in step.object.evicted.message


GPU = {"nvidia.com/gpu": "2"}
CONFIGURED = {
    "spark.executor.resource.gpu.amount": "2",
    "spark.executor.resource.gpu.vendor": "nvidia.com",
}


@pytest.mark.parametrize(
    "changes",
    [
        {"spec.executor.gpu": {"name": "nvidia.com/gpu", "quantity": 2}},
        {"spec.sparkConf": CONFIGURED},
        {"spec.executor.template.spec.containers": [{"name": "a", "resources": {"limits": GPU}}]},
    ],
)
def test_spark_is_charged_its_gpus_however_it_asks_and_its_memory_with_the_overhead(changes):
    driver, executor = (plain(each.pod) for each in made("SparkApplication", changes).pod_sets())
    requests = {"cpu": "250m", "memory": "896Mi"}
    assert dig(driver, "spec.containers.0.resources") == {"requests": requests}
    assert dig(executor, "spec.containers.0.resources") == {"requests": requests, "limits": GPU}


def test_spark_gets_the_operators_default_of_one_executor():
    job = made("SparkApplication", {"spec.executor.instances": None}).held()
    assert sent(job).at("spec.executor.instances") == job.pod_sets()[1].count == 1


def test_a_stateful_set_keeps_its_volumes_on_a_worker():
    policy = "spec.persistentVolumeClaimRetentionPolicy"
    submitted = made("StatefulSet", {policy: {"whenDeleted": "Delete", "whenScaled": "Delete"}})
    assert sent(kinds.first_job_of(submitted.held())).parent.at(policy) == {"whenScaled": "Delete"}


@pytest.mark.parametrize(
    ("replicas", "pods", "is_refused"), [(2, 2, True), (0, 1, True), (0, 0, False)]
)
def test_a_set_joins_a_queue_only_without_pods(replicas, pods, is_refused):
    new = made("StatefulSet", {"spec.replicas": replicas, "status.replicas": pods})
    old = new.with_metadata(labels={})
    assert any(validation.to_changing(old, new, False)) == is_refused
    assert new.edited_from(old).is_held != is_refused


def test_the_stateful_set_of_a_replica_cannot_be_given_larger_pods():
    leader = PodJob.of({"metadata": {"name": "job", "uid": "leader"}})
    old = made("StatefulSet").held().with_metadata(owner_references=(leader.as_owner(),))
    new = old.but_at({"spec.template.spec.containers.0.resources.requests.cpu": "9"})
    assert "scale the LeaderWorkerSet to 0" in next(validation.to_changing_a_part(old, new))


def test_a_hub_without_the_operator_queues_the_surge_of_a_rollout():
    surge = {"spec.rolloutStrategy.rollingUpdateConfiguration.maxSurge": 1}
    here = kinds.first_job_of(made("LeaderWorkerSet", surge).held())
    ready = PodJob.of({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    members = (LeaderWorkerReplica.member_for(ready),) * 2

    for present in (2, 3, 2):
        there = here.but(parent=here.parent.but_at({"status.replicas": present}), members=members)
        here = here.mirroring(there, START)
        assert (len(here.parent.indexes), here.parent.ready_replicas) == (present, 1)


STORED = [name for name, row in ROWS.items() if name != "PodGroup"]


@pytest.mark.parametrize("name", STORED)
def test_a_job_that_a_cache_has_compacted_reads_and_is_written_like_the_whole(name):
    document = made(name).with_annotation(names.STATUS, "Waiting").document()
    whole = ROWS[name].kind.of(document | {"status": {"future": 1}})
    small = whole.compacted()

    assert len(small.source) < len(whole.source) and b"requests" not in bytes(small.spec)
    assert (small.at("spec"), small.at("status")) == (whole.at("spec"), whole.at("status"))
    assert (small.document(), small.as_read()) == (whole.document(), whole)
    for edit in (lambda job: job.held(), lambda job: job.with_labels({"a": "b"})):
        assert edit(small).document() == edit(whole).document()
        assert edit(small).stored() == whole.stored()


def test_a_set_does_not_start_the_gated_pod_that_a_namesake_of_another_size_has_left():
    def held(cpu):
        path = "spec.template.spec.containers.0.resources"
        return made("StatefulSet", {path: {"requests": {"cpu": cpu}}}).held()

    template = held("2").at("spec.template")
    template["metadata"] |= {"name": "job-0", "uid": "pod"}
    for cpu, starts in (("2000m", True), ("1", False)):
        assert replica_of(held(cpu), [PodJob.of(template)]).has_pods_to_start is starts


def replica_of(parent, pods=()):
    (kind,) = (each for each in kinds.BUILT_IN if getattr(each, "parent_kind", 0) is type(parent))
    return kind.of_parts(kind.keys_in(parent)[0], parent, tuple(map(kind.member_for, pods)))


@pytest.mark.parametrize("name", ["StatefulSet", "LeaderWorkerSet"])
def test_nor_that_of_a_namesake_of_the_same_size(name):
    def on_worker(uid):
        original = replica_of(made(name).with_metadata(uid=f"hub-{uid}").held())
        return sent(original).parent.with_metadata(uid=uid)

    earlier, later = on_worker("earlier"), on_worker("later")
    template = earlier.at(earlier.pod_groups()[0].template_path)
    owner = plain(earlier.as_owner()) | {"controller": True}
    template["metadata"] |= {"name": "job-0", "uid": "pod", "ownerReferences": [owner]}
    left = [PodJob.of(template)]

    assert replica_of(earlier, left).has_pods_to_start
    assert not replica_of(later, left).has_pods_to_start
    edited = earlier.with_edits_of(made(name).held().but_at({earlier.passed_on[0]: 3}))
    assert edited is not earlier and replica_of(edited, left).has_pods_to_start


def test_a_group_of_compacted_pods_still_shows_what_they_refer_to():
    whole = made("PodGroup").with_annotation(names.STATUS, "Waiting")
    pods = (PodJob.of(whole.document()), PodJob.of(whole.document()).compacted())
    groups = (GroupOfPods.of_parts(whole.key, None, (GroupOfPods.member_for(p),)) for p in pods)
    expected, found = (each.all_templates() for each in groups)
    assert found == expected and b"settings" in found[0]
