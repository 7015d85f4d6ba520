"""Units of time. A duration is whole microseconds, and a time is microseconds since the epoch."""

from datetime import UTC, date, datetime, timedelta

SECOND = 1_000_000
DAY = 86_400 * SECOND

FOREVER = 2**62
"""A duration without end, and a time after all others."""

# For converting to and from Python's types.
MICROSECOND = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# These very objects stand for infinity; an equal time made elsewhere is an ordinary one.
EARLIEST = datetime.min.replace(tzinfo=UTC)
LATEST = datetime.max.replace(tzinfo=UTC)
FIRST_DAY = EARLIEST.date()
LAST_DAY = LATEST.date()

MIN_TIME = (EARLIEST - EPOCH) // MICROSECOND
MAX_TIME = (LATEST - EPOCH) // MICROSECOND

_WRITTEN = {"d": DAY, "h": 3_600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 1_000, "us": 1}


def from_micros(micros: int) -> str:
    """A duration as a rule may spell it, such as "1h30m"."""
    text, rest = "-" * (micros < 0), abs(micros)
    for unit, length in _WRITTEN.items():
        count, rest = divmod(rest, length)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def or_forever(duration: int | None) -> int:
    return FOREVER if duration is None else duration


def total(*durations: int) -> int:
    """A sum that stops at FOREVER."""
    return min(sum(durations), FOREVER)


def to_datetime(micros: int) -> datetime:
    if micros < MIN_TIME:
        return EARLIEST
    return LATEST if micros > MAX_TIME else EPOCH + MICROSECOND * micros


def to_date(micros: int) -> date:
    if micros < MIN_TIME:
        return FIRST_DAY
    return LAST_DAY if micros > MAX_TIME else to_datetime(micros).date()
