"""Durations as messages write them."""

import pytest

from eca.language.durations import to_micros
from eca.phrases import lateness, rounded_duration


@pytest.mark.parametrize(
    ("exact", "written"),
    [
        ("1h228us", "1h"),
        ("1h5m59s", "1h 5m"),
        ("400d23h59m", "400d 23h"),
        ("1m1s1ms", "1m 1s"),
        ("59s999ms", "59.9s"),
        ("2s", "2s"),
        ("40ms999us", "40ms"),
        ("228us", "228us"),
        ("0s", "0s"),
    ],
)
def test_a_measured_duration_has_two_units_at_most(exact, written):
    assert rounded_duration(to_micros(exact)) == written


def test_an_event_that_was_barely_late_does_not_seem_to_have_come_in_time():
    assert lateness(to_micros("1h228us"), to_micros("1h")) == "it missed the slack of 1h by 228us"
