"""What is said of a job's pods, and whose log is read."""

import pytest

from dispatcher.api.core import Event
from dispatcher.api.pods import Pod
from dispatcher.jobs import pod_problems
from dispatcher.jobs.log_source import LogRequest, NoSuchLog, source_for

RUNNING = {"running": {}}


def pod(name, phase="Running", state=RUNNING, last=None, minute=0, index=None, **status):
    labels = {} if index is None else {"batch.kubernetes.io/job-completion-index": str(index)}
    metadata = {
        "name": name,
        "labels": labels,
        "creationTimestamp": f"2026-01-01T00:{minute:02}:00Z",
    }
    containers = [{"name": "main", "state": state, "lastState": last or {}}] if state else []
    spec = {
        "nodeName": "node",
        "containers": [{"name": "main"}],
        "initContainers": [{"name": "fetch"}],
    }
    status = {"phase": phase, "containerStatuses": containers} | status
    return Pod.of({"metadata": metadata, "spec": spec, "status": status})


def exited(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason, "message": "password=hunter2"}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/3",
}


@pytest.mark.parametrize(
    ("sick", "words"),
    [
        (pod("a"), ""),
        (pod("a", "Succeeded", exited(0)), ""),
        (pod("a", "Pending", waiting("ContainerCreating")), ""),
        (pod("a", last=exited(1)), ""),
        (pod("a", "Pending", None, conditions=[UNSCHEDULABLE]), "pod a fits on no node: 0/3"),
        (
            pod("a", "Failed", exited(137, "OOMKilled")),
            "pod a failed: container main exited with 137 (OOMKilled)",
        ),
        (
            pod("a", "Failed", None, reason="Evicted", message="no disk"),
            "pod a failed: Evicted (no disk)",
        ),
        (
            pod("a", state=waiting("CrashLoopBackOff"), last=exited(2)),
            "pod a keeps failing: container main exited with 2",
        ),
        (
            pod("a", "Pending", waiting("ErrImagePull", "no such host")),
            "pod a cannot start container main: ErrImagePull (no such host)",
        ),
        (
            pod(
                "a", "Pending", None, initContainerStatuses=[{"name": "fetch", "state": exited(1)}]
            ),
            "pod a failed: container fetch exited with 1",
        ),
        (
            pod(
                "a",
                "Failed",
                exited(3),
                initContainerStatuses=[{"name": "mesh", "state": exited(143)}],
            ),
            "pod a failed: container main exited with 3",
        ),
    ],
)
def test_each_ailment_in_words_that_quote_no_log(sick, words):
    assert pod_problems.of_pods([sick]) == words


def test_pods_that_ail_alike_share_an_entry_and_the_living_come_first():
    failed = [pod(f"old-{n}", "Failed", exited(1), minute=n) for n in range(50)]
    assert pod_problems.of_pods([*failed, pod("new", "Pending", waiting("ErrImagePull"))]) == (
        "pod new cannot start container main: ErrImagePull; "
        "pod old-49 (and 49 more) failed: container main exited with 1"
    )


def test_the_latest_warning_is_told():
    warnings = [
        Event.of(
            {
                "involvedObject": {},
                "reason": reason,
                "message": "no such Secret",
                "lastTimestamp": when,
            }
        )
        for reason, when in (("FailedMount", "2026-01-01T00:02:00Z"), ("Earlier", None))
    ]
    assert (
        pod_problems.by_warnings("pod a", warnings)
        == "pod a has the warning FailedMount (no such Secret)"
    )


def read(pods, **request):
    source = source_for(LogRequest(**request), pods)
    return source if isinstance(source, NoSuchLog) else (source.pod.name, source.restarted)


def test_the_log_is_that_of_what_runs_or_else_of_what_failed():
    done, failed = pod("a", "Succeeded", exited(0), index=0), pod("b", "Failed", exited(1), index=1)
    assert read([done, failed, pod("c", index=3), pod("d", index=2)]) == ("d", False)
    assert read([done, failed]) == ("b", False)
    assert read([done, failed], index=0) == ("a", False)
    assert not read([done, failed], index=2).yet


def test_the_previous_try_is_an_earlier_container_or_else_an_earlier_pod():
    failed, retried = pod("a", "Failed", exited(1)), pod("b", "Succeeded", exited(0), minute=1)
    assert read([failed, retried]) == ("b", False)
    assert read([failed, retried], previous=True) == ("a", False)
    assert read([failed, pod("b", last=exited(1), minute=1)], previous=True) == ("b", True)
    assert not read([retried], previous=True).yet


def test_pods_without_an_index_count_by_age_and_one_that_has_not_started_is_waited_for():
    pods = [pod("b", minute=1), pod("a", "Pending", waiting("ContainerCreating"), minute=2)]
    assert read(pods, index=0) == ("b", False)
    assert read(pods, index=1).yet and read([]).yet
    assert read(pods) == ("b", False)
    assert "only main, fetch" in read(pods, container="other").why
