"""Phrases that messages and reports share."""

from collections.abc import Collection
from difflib import get_close_matches
from itertools import pairwise

from eca_detectors.units import DAY, SECOND, from_micros

_UNITS = (DAY, 3_600 * SECOND, 60 * SECOND, SECOND, 1_000)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Collection[str]) -> str:
    """As in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def sentence(text: str) -> str:
    """With a full stop, unless it ends in a quoted message that has its own mark."""
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."


def rounded_duration(micros: int) -> str:
    """A measured duration, without the digits that nobody reads: "1h 5m", "2.3s" or "40ms"."""
    shown = _rounded_down(micros)
    if SECOND <= shown < 60 * SECOND:
        return f"{shown / SECOND:g}s"
    rest = next((shown % unit for unit in _UNITS if shown >= unit), 0)
    return f"{from_micros(shown - rest)} {from_micros(rest)}" if rest else from_micros(shown)


def lateness(delay: int, slack: int) -> str:
    """Why an event was late. Rounding must not make it seem to have come in time."""
    allowed = from_micros(slack)
    if _rounded_down(delay) > slack:
        return f"it came {rounded_duration(delay)} after its time, and the slack is {allowed}"
    return f"it missed the slack of {allowed} by {rounded_duration(delay - slack)}"


def suggestion(wanted: str, known: Collection[str]) -> str:
    """What to append to an error about an unknown name; empty if no known one is like it."""
    near = get_close_matches(wanted, known)
    return f" (did you mean {' or '.join(map(repr, near))}?)" if near else ""


def _rounded_down(micros: int) -> int:
    steps = [*pairwise(_UNITS[:-1]), (SECOND, SECOND // 10), (1_000, 1_000)]
    return micros - micros % next((step for unit, step in steps if micros >= unit), 1)
