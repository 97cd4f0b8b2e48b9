"""Whatever a permissive CRD lets someone store raises no error that would stop a process."""

import os
from contextlib import suppress
from functools import partial
from random import Random

import pytest
from msgspec import ValidationError

from dispatcher.api import names
from dispatcher.api.config import WaitForPodsReady
from dispatcher.api.meta import decode, encode, plain
from dispatcher.api.workload import Workload
from dispatcher.jobs import kinds, workloads
from dispatcher.jobs.base import Outcome
from dispatcher.jobs.trainjob import TrainingRuntime
from dispatcher.lifecycle import readiness, spans, steps
from dispatcher.placement.cycle.copies import Ownership, job_for
from dispatcher.queueing import injection
from tests.fleet.operators import ML_KINDS, SCRIPTS
from tests.kinds.table import ROWS, templates
from tests.pure.cluster import START, Cluster

JUNK = [
    None,
    -1,
    0,
    2**70,
    0.5,
    True,
    "",
    "junk",
    "1e999",
    [],
    [None],
    [[]],
    ["x"],
    {},
    {"x": []},
    [{}],
]
ROUNDS = int(os.environ.get("HUBQ_SEEDS", 150))
CUSTOM = [name for name, row in ROWS.items() if row.operator]
every_custom_kind = pytest.mark.parametrize("row", [ROWS[name] for name in CUSTOM], ids=CUSTOM)
POD_FIELDS = ["metadata", "labels", "annotations", "env", "tolerations", "nodeSelector", "limits"]


def spoil(document, random):
    """Replaces or adds one value, anywhere in it."""
    places = []

    def visit(node):
        keys = range(len(node)) if isinstance(node, list) else list(node)
        places.extend((node, key) for key in keys)
        if isinstance(node, dict):
            places.append((node, random.choice(POD_FIELDS)))
        for key in keys:
            if isinstance(node[key], dict | list):
                visit(node[key])

    visit(document)
    node, key = random.choice(places)
    node[key] = plain(random.choice(JUNK))
    return document


def attempt(step):
    """A controller logs these two and goes on with other objects."""
    with suppress(ValidationError, OverflowError):
        return step()


def submitted(row):
    *runtime, job = row.objects(templates())
    metadata = {"name": "job", "namespace": "default", "uid": "job", "labels": {names.QUEUE: "q"}}
    made = row.kind.of({"metadata": metadata, "spec": job["spec"]})
    return (made.with_runtime(TrainingRuntime.of(*runtime)) if runtime else made).held()


@every_custom_kind
def test_a_job(row):
    kind, random, stored = row.kind, Random(0), submitted(row)
    sound = kinds.first_job_of(stored)
    cluster = Cluster(resources={"quotaCheckStrategy": "IgnoreUndeclared"})
    cluster.queue("q", 99)
    cluster.put(workloads.workload_for(sound, (), START).with_metadata(uid="workload"))
    cluster.settle()
    (admitted,), setup = cluster.workloads.values(), cluster.scheduler.setup
    additions = injection.additions(admitted, sound, setup)

    for _ in range(ROUNDS):
        status = random.choice([{}, *filter(None, row.statuses.values())])
        parts = spoil(plain({"spec": stored.at("spec"), "status": status}), random)
        source = encode(parts | {"metadata": stored.metadata})
        found = attempt(partial(kind.received, source)) or kind.salvaged(source, "unreadable")
        if (job := kinds.first_job_of(found)) is None or job.unreadable:
            continue
        for step in (
            partial(steps.first_step, job, None, setup, START),
            partial(steps.next_step, steps.Case(admitted, job), cluster.scheduler, START),
            partial(
                readiness.next_step, admitted, readiness.Observation(job), WaitForPodsReady(), START
            ),
            partial(job_for, job, admitted, Ownership("hub", "uid", 1), "east"),
            partial(workloads.as_submitted, job, admitted),
            partial(job.ended, Outcome(True, ""), START),
            partial(sound.mirroring, job, START),
            lambda job=job: (job.stopped, job.pods_needed()),
        ):
            attempt(step)
        if attempt(lambda job=job: len(job.pod_groups()) == len(additions)):
            attempt(partial(job.with_additions, additions))
        # These are read as caches change, where no error at all is caught.
        assert job.dispatchable in (True, False) and job.held_by_others == ""


def test_a_workload():
    random = Random(0)
    cluster = Cluster(admissionFairSharing={})
    cluster.queue("q", 99)
    cluster.submit(
        "sound", "q", pod_sets=ML_KINDS[0].of({"spec": SCRIPTS[ML_KINDS[0]].spec}).pod_sets()
    )
    admitted = cluster.workloads["sound"].document()
    for number in range(1500):
        parts = {part: admitted[part] for part in ("spec", "status")[: random.randint(1, 2)]}
        document = spoil(plain(parts), random) | {
            "metadata": admitted["metadata"] | {"uid": "spoilt", "name": "spoilt"}
        }
        if spoilt := attempt(partial(decode, encode(document), Workload)):
            cluster.put(spoilt)
            cluster.settle()
            list(spans.ended_by(spoilt, None, START))
            cluster.scheduler.requests_of(spoilt)
            attempt(partial(steps.next_step, steps.Case(spoilt, None), cluster.scheduler, START))
            cluster.scheduler.apply(spoilt, None)
        assert "sound" in cluster.running, number


@pytest.mark.parametrize("row", [ROWS[name] for name in CUSTOM if ROWS[name].statuses])
def test_a_status_is_refused_as_it_arrives_or_can_be_decided_on(row):
    kind, random, refused, sound = row.kind, Random(0), 0, submitted(row).document()
    for _ in range(ROUNDS):
        status = spoil(plain(random.choice(list(filter(None, row.statuses.values())))), random)
        source = encode(sound | {"status": status})
        try:
            job = kind.received(source)
        except ValidationError as error:
            job, refused = kind.salvaged(source, str(error)), refused + 1
            assert job.unreadable.startswith("status: ") and job.outcome is None
        assert {job.busy, job.pods_ready, job.has_had_pods, bool(job.outcome)} <= {True, False}
        job.pods_needed()
    assert 0 < refused < ROUNDS
