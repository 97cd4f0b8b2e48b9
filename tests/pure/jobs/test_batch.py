"""batch/Job: what goes to a worker, and what comes back within the API server's rules."""

from dispatcher.api.meta import Metadata
from dispatcher.jobs.base import Outcome
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.workloads import workload_name
from tests.pure.cluster import START

GENERATED = {"job-name": "j", "controller-uid": "u", "batch.kubernetes.io/controller-uid": "u"}
EARLY, LATE = "2026-01-01T00:00:00Z", "2026-01-01T00:09:00Z"


def job(status=None, **spec):
    template = {"metadata": {"labels": GENERATED | {"app": "x"}}, "spec": {"containers": []}}
    spec = {"selector": {"matchLabels": {"controller-uid": "u"}}, "template": template} | spec
    return BatchJob.of(
        {"metadata": {"name": "name", "uid": "uid"}, "spec": spec, "status": status or {}}
    )


def true(*types):
    return [{"type": type, "status": "True"} for type in types]


def types(job):
    return [condition["type"] for condition in job.at("status.conditions", [])]


def test_a_workload_has_the_name_that_kueue_would_give_it():
    assert workload_name(job()) == "job-name-ef3a1"


def test_no_more_pods_are_charged_than_can_run():
    assert [
        job(**spec).pod_sets()[0].count for spec in ({}, {"parallelism": 5, "completions": 2})
    ] == [1, 2]


def test_a_recreated_job_loses_only_what_tied_it_to_the_hub():
    original = job({"active": 1}, managedBy="x/y", ttlSecondsAfterFinished=0, future={"field": 1})
    copy = original.recreated(Metadata("name", labels=GENERATED), {"ours": "1"}).document()
    assert copy["metadata"] == {"name": "name"}
    assert "status" not in copy
    assert copy["spec"] == {
        "suspend": True,
        "future": {"field": 1},
        "template": {"metadata": {"labels": {"app": "x", "ours": "1"}}, "spec": {"containers": []}},
    }


def test_a_manual_selector_is_kept_with_the_labels_that_it_selects():
    copy = job(manualSelector=True).recreated(Metadata("name"), {})
    assert (
        copy.at("spec.selector.matchLabels").items()
        <= copy.at("spec.template.metadata.labels").items()
    )


def test_an_interim_condition_is_held_back_until_the_outcome_is_final():
    failing = job({"failed": 1, "conditions": true("FailureTarget")})
    assert types(job().mirroring(failing, START)) == []
    failed = job().mirroring(job({"conditions": true("FailureTarget", "Failed")}), START)
    assert types(failed) == ["FailureTarget", "Failed"]
    assert failed.at("status.startTime") and not failed.at("status.completionTime")


def test_a_mirror_keeps_the_start_time_and_the_highest_counts():
    hub = job({"startTime": LATE, "failed": 2, "active": 3})
    remote = job(
        {
            "startTime": EARLY,
            "completionTime": EARLY,
            "succeeded": 1,
            "conditions": true("Complete"),
        }
    )
    status = hub.mirroring(remote, START).at("status")
    del status["conditions"]
    assert status == {"startTime": LATE, "completionTime": LATE, "failed": 2, "succeeded": 1}


def test_a_result_can_be_shown_without_the_job_that_reached_it():
    ended = job({"active": 1}).ended(Outcome(True, "done"), START)
    assert (ended.outcome, ended.at("status.active")) == (Outcome(True, "done"), None)
    assert types(ended) == ["SuccessCriteriaMet", "Complete"]


def test_a_job_is_stopped_only_when_nothing_runs_and_no_result_is_on_its_way():
    suspended = {"conditions": true("Suspended"), "uncountedTerminatedPods": {}}
    assert job(suspended, suspend=True).stopped
    assert not job(suspended).stopped
    for busy in (
        {"active": 1},
        {"terminating": 1},
        {"conditions": []},
        {"uncountedTerminatedPods": {"succeeded": ["pod"]}},
        {"conditions": true("Suspended", "SuccessCriteriaMet")},
    ):
        assert not job(suspended | busy, suspend=True).stopped


def test_a_minimum_must_be_below_the_pods_that_run_at_once():
    def flaws(fewest):
        sized = job(parallelism=4, completions=2)
        return list(sized.with_annotation("kueue.x-k8s.io/job-min-parallelism", fewest).flaws())

    assert [bool(flaws(fewest)) for fewest in ("0", "1", "2", "one")] == [True, False, True, True]
