"""Single times and dates as Postgres, programs and people write them."""

import calendar
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from eca_detectors.plan import INFINITE_TIME
from eca_detectors.units import DAY
from eca_reading import times
from eca_reading.errors import ConversionError
from eca_reading.number_text import parse_number
from eca_reading.options import TextFormat

EITHER_ORDER = r"(?P<first>\d\d?)[./-] ?(?P<second>\d\d?)[./-] ?(?P<year>\d{4}|\d\d)\b"
"""A date that does not say which of day and month comes first; for `re` and RE2 alike."""

_DATES = (
    r"(?P<year>\d{4,6})[./-](?P<month>\d\d?)[./-](?P<day>\d\d?)",
    EITHER_ORDER,
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=T)",
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[ /-]?(?P<name>[a-z]{3,9})\.?[ ,/-]*(?P<year>\d{4}|\d\d)",
    r"(?P<name>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:(?:T|,? |:| at )(?P<hour>\d\d?)(?::|(?<=T\d\d))(?P<minute>\d\d)"
    r"(?::?(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))?)? ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<offset>\d\d(?::?\d\d){0,2}))?)?(?P<bc> BC)?"
)
_FORMS = [re.compile(_WEEKDAY + date + _CLOCK, re.IGNORECASE | re.ASCII) for date in _DATES]
_MONTHS = "january february march april may june july august september october november december"
_INFINITIES = {"infinity": INFINITE_TIME, "-infinity": -INFINITE_TIME}
_CYCLE_YEARS = 400  # after which the calendar repeats
_CYCLE = (_CYCLE_YEARS * 365 + calendar.leapdays(0, _CYCLE_YEARS)) * DAY


def parse_time(text: str, spelling: TextFormat, *, only_format: bool = False) -> int:
    """A time format applies where it fits, since a file's other times may well be ISO."""
    if pattern := spelling.pattern:
        try:
            return times.from_datetime(datetime.strptime(text, pattern), spelling.timezone)  # noqa: DTZ007
        except (ValueError, re.error):
            if only_format:
                raise ConversionError(text, f"is not a time of the format {pattern!r}") from None
    if text.lower() in _INFINITIES:
        return _INFINITIES[text.lower()]
    spaced = " ".join(text.split())
    for form in _FORMS:
        if found := form.fullmatch(spaced):
            try:
                return _from_parts(text, found.groupdict(), spelling)
            except (ValueError, OverflowError) as error:
                raise ConversionError(text, f"is not a time ({error})") from None
    if (number := parse_number(text, spelling)) is not None:
        return times.from_epoch(number, spelling)
    raise ConversionError(
        text, f"is not a time in a known format; see {spelling.option('time_format')}"
    )


def _from_parts(text: str, parts: dict[str, str], spelling: TextFormat) -> int:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as strptime has it
    if year == 0:
        raise ValueError("there is no year 0")
    if parts["bc"]:
        year = 1 - year
    cycles = 0 if 1 <= year <= 9999 else (year - 2000) // _CYCLE_YEARS
    month, day = _month_and_day(text, parts, spelling)
    moment = datetime(
        year - cycles * _CYCLE_YEARS,
        month,
        day,
        _hour(parts),
        int(parts["minute"] or 0),
        int(parts["seconds"] or 0),
        int((parts["fraction"] or "")[:6].ljust(6, "0")),
        _zone(parts),
    )
    return min(times.from_datetime(moment, spelling.timezone) + cycles * _CYCLE, INFINITE_TIME)


def _month_and_day(text: str, parts: dict[str, str], spelling: TextFormat) -> tuple[int, int]:
    if "name" in parts:
        for month, name in enumerate(_MONTHS.split(), 1):
            if name.startswith(parts["name"].lower()):
                return month, int(parts["day"])
        raise ValueError(f"{parts['name']} is not a month in English")
    if "month" in parts:
        return int(parts["month"]), int(parts["day"])
    first, second = int(parts["first"]), int(parts["second"])
    day_first = spelling.puts_day_first
    if day_first is None:
        if first != second and (max(first, second) <= 12 or not spelling.loose):
            flag = spelling.option("time_format")
            raise ConversionError(
                text,
                f"is ambiguous: nothing shows whether day or month comes first; "
                f"give {flag} day-first, month-first or a format such as '%d/%m/%Y %H:%M'",
            )
        day_first = first > second
    if (second if day_first else first) > 12:
        raise ValueError(f"the {'day' if day_first else 'month'} comes first here")
    return (second, first) if day_first else (first, second)


def _hour(parts: dict[str, str]) -> int:
    hour = int(parts["hour"] or 0)
    if not parts["half"]:
        return hour
    if not 1 <= hour <= 12:
        raise ValueError("with AM or PM the hour must be in 1..12")
    return hour % 12 + (12 if parts["half"] in "pP" else 0)


def _zone(parts: dict[str, str]) -> tzinfo | None:
    if not parts["offset"]:
        return UTC if parts["utc"] else None
    digits = parts["offset"].replace(":", "").ljust(6, "0")
    hours, minutes, seconds = int(digits[:2]), int(digits[2:4]), int(digits[4:])
    if max(minutes, seconds) > 59:
        raise ValueError("its offset is out of range")
    size = timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return timezone(-size if parts["sign"] == "-" else size)
