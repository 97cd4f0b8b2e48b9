"""Pages of past jobs, and sums of usage."""

from random import Random

import pytest

from dispatcher.api.meta import encode
from dispatcher.history.messages import Page, PageQuery
from dispatcher.history.records import Charge, Charges, CycleRecord
from tests.history_server.history import GPU, at, job, log, run


def test_jobs_are_filtered_as_live_ones_are(history):
    history.record(
        job("a_1", run(0, 1), user="oidc:ann@example.com", labels={"sweep": "X", "big": ""}),
        job("ab1", run(0, 2, worker="west"), state="Failed", labels={"sweep": "x"}),
        job("c", run(0, 3), queue="other", user="system:serviceaccount:ml:ann"),
        job("runs", run(0, None)),
    )
    for wanted, found in (
        ({}, "c ab1 a_1"),
        ({"states": ("failed", "deleted")}, "ab1"),
        ({"queues": ("other",)}, "c"),
        ({"workers": ("east",)}, "c a_1"),
        ({"users": ("ann",)}, "ab1 a_1"),
        ({"users": ("oidc:ann@example.com", "sa:ann")}, "c a_1"),
        ({"search": "_"}, "a_1"),
        ({"search": "%' OR 1=1 --"}, ""),
        ({"selector": "sweep=x"}, "ab1"),
        ({"selector": "sweep!=x"}, "c a_1"),
        ({"selector": "sweep in (x,X),!big"}, "ab1"),
        ({"selector": "weep"}, ""),
    ):
        assert history.names(**wanted) == found.split(), wanted


def test_pages_neither_skip_nor_repeat_jobs_that_ended_in_one_second(history):
    history.record(*(job(f"job-{n:02}", run(0, 1 + n // 10)) for n in range(25)))
    query, seen = PageQuery(since=at(2), limit=4), []
    while not seen or query.after:
        page = history.ask(query, Page)
        query, seen = query.but(after=page.next), seen + [each.name for each in page.jobs]
    assert seen == [f"job-{n}" for n in range(24, 9, -1)]


def test_every_query_keeps_to_the_namespaces_that_it_is_given(history):
    theirs = job("theirs", run(0, 1), namespace="lab")
    logs = (log("theirs", 1, b"secret", namespace="lab"),)
    history.record(theirs, job("runs", run(0, None), namespace="lab"), hours=1, logs=logs)
    for namespaces in (["ml"], []):
        assert history.names(namespaces) == history.logs("theirs", 1, namespaces) == []
        assert history.job("theirs", namespaces) is None
        assert history.hours(namespaces=namespaces) == history.hours(0, namespaces=namespaces) == {}
    assert history.hours(namespaces=["ml", "lab"]) == {"vision": 16}


def test_a_job_that_was_deleted_in_the_queue_has_waited_until_then(history):
    history.record(job("train", run(0, 1), CycleRecord(2, at(1), ended=at(3)), state="Deleted"))
    assert history.ask(PageQuery(), Page).jobs[0].seconds_waited == 2 * 3600


def test_a_name_finds_its_latest_job(history):
    first = job("train", run(0, 1))
    history.record(first.but(uid="later", created=at(0.0001)), first)
    assert history.job("train").uid == "later"


def test_hours_go_to_the_time_in_which_they_were_used_and_follow_the_charge(history):
    sweep = run(22, 28, seconds_waited=60)
    sweep = sweep.but(charges=(*sweep.charges, Charges(at(25), (Charge("h100", GPU, 2),))))
    history.record(job("sweep", sweep), job("b", run(26, 27, gpus=1, seconds_waited=20)), hours=99)
    assert [history.hours(*each) for each in ((0, 24), (24, 48), (24.5, 26))] == [
        {"vision": hours} for hours in (16, 8 + 6 + 1, 4 + 2)
    ]
    report = history.usage(1, over_time=True)
    assert (report.since, [each.hours[GPU] for each in report.over_time]) == (at(0), [16, 15])
    assert (report.rows[0].mean_wait_seconds, report.rows[0].max_wait_seconds) == (40, 60)


@pytest.mark.parametrize("by", ["team", "user", "worker", "flavor"])
def test_the_daily_sums_agree_with_a_plain_count(history, by):
    random, expected = Random(1), {}
    for number in range(60):
        start, names = (
            random.randint(0, 90),
            {each: random.choice("abc") for each in ("worker", "flavor", "team")},
        )
        cycle = run(start, start + random.randint(0, 60), gpus=number % 9, **names)
        names["user"] = random.choice("abc")
        history.record(job(f"job-{number}", cycle, user=names["user"]), hours=200)
        overlap = (min(cycle.ended, at(96)) - max(cycle.started, at(24))).total_seconds() / 3600
        expected[names[by]] = expected.get(names[by], 0) + max(0, overlap) * (number % 9)
    assert history.hours(24, 96, by=by) == expected
    parts = [history.hours(*each, by=by) for each in ((24, 61), (61, 96))]
    assert {name: sum(each[name] for each in parts) for name in expected} == expected


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/history", {"filter": {"search": "\0"}}),
        ("/history", {"filter": {"selector": "a b"}}),
        ("/history", {"limit": 501}),
        ("/usage", {"by": "name", "since": "2026-01-01T00:00:00Z"}),
        ("/usage", {"by": "team", "since": "2027-01-01T00:00:00Z"}),
    ],
)
def test_a_malformed_query_is_refused(history, path, query):
    assert history.api.answer(path, encode({"namespaces": None, "query": query})).status == 400
