"""Jobs that a tool applies again and again, and whose strays it would prune."""

import pytest

from dispatcher.api import names
from dispatcher.api.meta import encode
from dispatcher.jobs.batch import BatchJob
from tests.fleet.basics import eventually, pod_template
from tests.fleet.submitted import Submitted

TRACKING_LABELS = {
    "app.kubernetes.io/instance": "experiments",
    "app.kubernetes.io/managed-by": "Helm",
    "applyset.kubernetes.io/part-of": "applyset-1-v1",
    "argocd.argoproj.io/instance": "experiments",
    "helm.sh/chart": "train-1.0.0",
    "helm.toolkit.fluxcd.io/name": "train",
    "kustomize.toolkit.fluxcd.io/name": "experiments",
    "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
}
TRACKING_ANNOTATIONS = {
    "argocd.argoproj.io/tracking-id": "experiments:batch/Job:ml/train",
    "argocd.argoproj.io/hook": "Sync",
    "meta.helm.sh/release-name": "train",
    "meta.helm.sh/release-namespace": "ml",
}
APPLIES = {"client-side": (), "server-side": ("--server-side", "--force-conflicts")}


async def apply(side, how=(), **spec):
    metadata = {
        "name": "train",
        "labels": TRACKING_LABELS | {names.QUEUE: "queue", "team": "vision"},
        "annotations": TRACKING_ANNOTATIONS | {"example.com/owner": "vision"},
    }
    manifest = BatchJob.of({"metadata": metadata, "spec": {"template": pod_template()} | spec})
    said = await side.kubectl("apply", *how, "-f", "-", stdin=encode(manifest.document()))
    return Submitted(side, await side.get(BatchJob, "train")), said


@pytest.mark.parametrize("how", APPLIES.values(), ids=APPLIES)
@pytest.mark.parametrize("place", ["on a worker", "where it was submitted"])
@pytest.mark.slow
async def test_applying_a_running_job_again_restarts_nothing(world, how, place):
    await (world.dispatch(east=1) if place == "on a worker" else world.hub.resize(1))
    train, _ = await apply(world.hub, how, suspend=True)
    await train.running()
    await eventually(lambda: not train.job.suspended)
    since = len(world.recorder.writes)

    _, said = await apply(world.hub, how, suspend=True)
    await apply(world.hub, how)
    await world.quiet()

    assert "hubq keeps spec.suspend as it was" in said
    jobs = [each.new for each in world.recorder.writes[since:] if isinstance(each.new, BatchJob)]
    assert not any(job.suspended for job in jobs)
    assert (len(train.pods_ever), len(train.pods), train.workload.cycle) == (1, 1, 1)


async def test_applying_a_waiting_job_again_does_not_start_it(world):
    await world.hub.resize(0)
    train, _ = await apply(world.hub, suspend=False)
    await train.says("Waiting")

    await apply(world.hub, suspend=False)
    await world.quiet()

    assert not any(
        isinstance(w.new, BatchJob) and not w.new.suspended for w in world.recorder.writes
    )


async def test_no_tool_finds_its_marks_on_a_worker(world):
    await world.dispatch(east=1)
    train, _ = await apply(world.hub)
    await train.running()
    tracking = {*TRACKING_LABELS, *TRACKING_ANNOTATIONS, names.LAST_APPLIED}

    assert tracking <= {*train.job.labels, *train.job.annotations}
    for sent in world.east.copies:
        assert not tracking & {*sent.labels, *sent.annotations}
    (job,) = world.east.jobs
    assert (job.labels["team"], job.annotations["example.com/owner"]) == ("vision", "vision")
