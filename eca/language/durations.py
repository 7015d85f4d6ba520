"""Parses durations: a `timedelta`, a number of seconds, or text such as "1h30m" and "5 minutes"."""

import math
import re
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real

from eca.language import limits
from eca.language.syntax import brief
from eca_detectors.errors import RuleError
from eca_detectors.units import DAY, MICROSECOND, SECOND

Duration = timedelta | int | float | Decimal | str

_LONGEST = limits.DURATION_YEARS * 366 * DAY
_UNIT_NAMES = {
    7 * DAY: ("w", "week", "weeks"),
    DAY: ("d", "day", "days"),
    3_600 * SECOND: ("h", "hr", "hrs", "hour", "hours"),
    60 * SECOND: ("m", "min", "mins", "minute", "minutes"),
    SECOND: ("s", "sec", "secs", "second", "seconds"),
    1_000: ("ms", "millisecond", "milliseconds"),
    1: ("us", "microsecond", "microseconds"),
}
_UNITS = {word: micros for micros, words in _UNIT_NAMES.items() for word in words}
_NUMBER = r"[0-9]{1,30}(?:\.[0-9]{1,30})?"
_PART = re.compile(rf"({_NUMBER}) *([A-Za-z]+)[ ,]*")


def to_micros(duration: object) -> int:
    """The duration in microseconds. It may be zero, but not negative."""
    micros = signed_micros(duration)
    if micros < 0:
        raise RuleError(f"the duration {brief(duration)} is negative: give zero or more")
    return micros


def signed_micros(duration: object) -> int:
    if isinstance(duration, timedelta):
        micros = duration // MICROSECOND
    elif isinstance(duration, str):
        micros = _parse(duration)
    elif isinstance(duration, Real | Decimal) and not isinstance(duration, bool):
        micros = _from_seconds(duration)
    else:
        raise _unreadable(duration)
    if abs(micros) > _LONGEST:
        raise RuleError(
            f"the duration {brief(duration)} is longer than {limits.DURATION_YEARS:,} years: "
            "shorten it, or leave the window out"
        )
    return micros


def _from_seconds(seconds: Real | Decimal) -> int:
    if isinstance(seconds, Integral):
        return int(seconds) * SECOND
    if not math.isfinite(seconds):
        raise _unreadable(seconds)
    return round(Fraction(seconds if isinstance(seconds, Decimal) else float(seconds)) * SECOND)


def _parse(text: str) -> int:
    rest = text.strip()
    sign = -1 if rest.startswith("-") else 1
    rest = rest.removeprefix("-")
    if re.fullmatch(_NUMBER, rest):
        return sign * round(Fraction(rest) * SECOND)
    if not rest or len(rest) > limits.NAME_LENGTH or _PART.sub("", rest):
        raise _unreadable(text)
    total = Fraction()
    for number, unit in _PART.findall(rest):
        # Elsewhere "1M" is often a month, so it is not read as a minute.
        if unit == "M" or unit.lower() not in _UNITS:
            raise RuleError(
                f"{text!r} has the unknown unit {unit!r}: use us, ms, s, m, h, d or w "
                "(months and years vary in length, so give them in days)"
            )
        total += Fraction(number) * _UNITS[unit.lower()]
    return sign * round(total)


def _unreadable(duration: object) -> RuleError:
    return RuleError(
        f"{brief(duration)} is not a duration: give a timedelta, a number of seconds, "
        "or text such as '500ms', '1h30m' or '5 minutes'"
    )
