"""`hubq usage` as a table and as CSV, and the times that it takes."""

from datetime import timedelta

import pytest
from typer import BadParameter

from dispatcher.commands import usage
from dispatcher.commands.common.filters import time_in
from dispatcher.history.messages import Coverage, UsageReport, UsageRow
from dispatcher.history.records import Gap
from dispatcher.kube.clock import wall_clock
from tests.history_server.history import GPU, at


def report(*rows, gaps=()):
    return UsageReport("user", at(0), at(10), list(rows), Coverage(at(1), list(gaps)), 3600, [])


def row(name, hours, unmeasured=0):
    return UsageRow(name, hours, dict.fromkeys(hours, 0), 1, unmeasured, 2.0, 2)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        *((f"{start}A1", f"'{start}A1") for start in "+-@"),
        ("\t\r =A1", "'=A1"),
        ("a;=A1", "a;'=A1"),
        ("ann@example.com", "ann@example.com"),
    ],
)
def test_in_csv_no_text_becomes_a_formula(name, cell):
    headings, line = usage._sheet(report(row(name, {name: 1.5})))
    assert (line[0], headings[6]) == (cell, f"{cell} hours")


def test_what_is_not_known_is_never_shown_as_zero():
    rows = row("ann", {GPU: 1.5}, unmeasured=1), row("bob", {}, unmeasured=1), row("cy", {"cpu": 1})
    unknown = report(*rows, gaps=[Gap(at(9), at(12))])
    headings, *lines = usage._sheet(unknown)
    assert [line[headings.index(f"{GPU} hours")] for line in lines] == [1.5, None, 0]
    assert lines[0][headings.index("unrecorded_seconds")] == 2 * 3600
    _, ann, bob, _ = usage._table(unknown).splitlines()
    assert "1.50+?" in ann and "?" in bob.split()


def test_a_time_is_a_length_before_now_or_a_date():
    assert abs(wall_clock() - time_in("30d") - timedelta(days=30)) < timedelta(seconds=5)
    assert time_in("2026-03-01") == time_in("2026-03-01T02:00+02:00") == at(0)
    for text in ("", "-1d", "2026-13-01", "month", "0001-01-01T00:00+10:00"):
        with pytest.raises(BadParameter):
            time_in(text)
