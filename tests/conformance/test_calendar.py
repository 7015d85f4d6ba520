"""Schedules and calendar periods, across changes of the clocks."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from eca import Count, Event, EventType, Every, First, Last, detect
from tests.conformance.comparison import assert_same
from tests.reference import interpret

A = EventType("A")


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    "ticks",
    [
        # 02:30 does not exist on 31 March, and comes twice on 27 October.
        ["2024-03-30 01:30", "2024-03-31 01:00", "2024-04-01 00:30"],
        ["2024-10-26 00:30", "2024-10-27 00:30", "2024-10-28 01:30"],
    ],
)
def test_a_nightly_job_runs_once_a_night(ticks):
    events = [Event("A", utc(ticks[0]) - timedelta(hours=1)), Event("A", utc(ticks[-1]))]
    matches = detect(Every("30 2 * * *", tz="Europe/Berlin"), events)
    assert [match.time for match in matches] == [utc(tick) for tick in ticks]


def test_a_short_day_has_23_hours():
    events = [Event("A", utc("2024-03-29 23:00") + timedelta(hours=hour)) for hour in range(48)]
    day = {"per": "day", "tz": "Europe/Berlin"}
    matches = detect(Last(A, **day).select(hours=Count(A, **day)), events)
    assert [match["hours"] for match in matches] == [24, 23, 1]


# Havana's clocks change at midnight, and Lord Howe's by half an hour.
@pytest.mark.parametrize("tz", ["UTC", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"])
@pytest.mark.parametrize("per", ["day", "week", "month"])
def test_periods_through_a_year(per, tz):
    rng = random.Random(4)
    halves = rng.sample(range(366 * 48), 150)
    halves += [day * 48 + half for day in (69, 307) for half in range(6, 14)]
    events = [Event("A", utc("2024-01-01") + timedelta(minutes=30 * half)) for half in halves]
    for chooser in (First, Last):
        pattern = chooser(A, per=per, tz=tz).select(count=Count(A, per=per, tz=tz))
        assert_same(list(detect(pattern, events)), interpret(pattern, events))
