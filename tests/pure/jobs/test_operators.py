"""Where the ML operators behave unlike the Job controller."""

from datetime import timedelta

import pytest

from dispatcher.api.workload import PodSetUpdate
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import MPIJob
from dispatcher.jobs.ray import RayJob
from tests.fleet.operators import POD, SCRIPTS
from tests.pure.cluster import START


def ray_job(status=None, **spec):
    return RayJob.of({"spec": SCRIPTS[RayJob].spec | spec, "status": status or {}})


def test_an_interactive_ray_job_is_given_an_id_only_for_as_long_as_it_must_stop():
    waiting = ray_job({"jobDeploymentStatus": "Waiting"}, submissionMode="InteractiveMode")
    stopping = waiting.stopping()
    assert stopping.suspended and stopping.at("spec.jobId")
    assert stopping.with_suspend(False).at("spec.jobId") is None
    assert waiting.marked_dispatchable().stopping().at("spec.jobId") is None

    chosen = waiting.but_at({"spec.jobId": "mine"})
    assert chosen.stopping().with_suspend(False).at("spec.jobId") == "mine"
    assert waiting.with_edits_of(chosen).at("spec.jobId") == "mine"


@pytest.mark.parametrize(
    ("spec", "stays", "deleted"),
    [
        ({}, None, None),
        ({"ttlSecondsAfterFinished": 60}, 60, None),
        ({"deletionPolicy": "DeleteSelf"}, None, 0),
        (
            {
                "ttlSecondsAfterFinished": 60,
                "deletionStrategy": {"onSuccess": {"policy": "DeleteSelf"}},
            },
            60,
            60,
        ),
        ({"deletionStrategy": {"onFailure": {"policy": "DeleteSelf"}}}, None, None),
    ],
)
def test_a_ray_jobs_ttl_is_how_long_its_cluster_stays(spec, stays, deleted):
    done = ray_job(SCRIPTS[RayJob].succeeded | {"endTime": START.isoformat()}, **spec)
    assert [done.pods_stay_until, done.deleted_at] == [
        None if seconds is None else START + timedelta(seconds=seconds)
        for seconds in (stays, deleted)
    ]
    assert (done.portable().pods_stay_until, done.portable().deleted_at) == (
        done.pods_stay_until,
        None,
    )


@pytest.mark.parametrize(
    ("awaited", "first", "second", "ready"),
    [
        ("Complete", {}, {}, False),
        ("Complete", {"ready": 1}, {}, True),
        ("Complete", {"succeeded": 1}, {}, False),
        ("Complete", {"succeeded": 1}, {"ready": 1}, True),
        ("Ready", {"ready": 1}, {}, False),
        ("Ready", {"ready": 1}, {"ready": 1}, True),
    ],
)
def test_a_jobset_is_ready_when_the_jobs_that_are_due_are(awaited, first, second, ready):
    template = {"template": {"spec": {"template": POD}}}
    jobs = [
        {"name": "first"} | template,
        {"name": "second", "dependsOn": [{"name": "first", "status": awaited}]} | template,
    ]
    counts = [{"name": "first"} | first, {"name": "second"} | second]
    found = JobSet.of(
        {"spec": {"replicatedJobs": jobs}, "status": {"replicatedJobsStatus": counts}}
    )
    assert found.pods_ready == ready


@pytest.mark.parametrize(
    ("asked", "given"), [(None, "Running"), ("None", "Running"), ("All", "All")]
)
def test_a_kubeflow_job_leaves_no_worker_running_when_its_quota_is_gone(asked, given):
    path = "spec.runPolicy.cleanPodPolicy"
    job = MPIJob.of({"spec": SCRIPTS[MPIJob].spec}).but_at({path: asked})
    additions = [PodSetUpdate(group.name) for group in job.pod_groups()]
    assert job.with_additions(additions).at(path) == given
