"""Single times, between Python's types and microseconds since the epoch."""

import math
import warnings
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

from eca_detectors.plan import INFINITE_TIME
from eca_detectors.units import (
    DAY,
    EARLIEST,
    EPOCH,
    FIRST_DAY,
    LAST_DAY,
    LATEST,
    MAX_TIME,
    MICROSECOND,
    MIN_TIME,
)
from eca_reading.errors import ConversionError
from eca_reading.options import EPOCH_UNITS, SPREADSHEET, TextFormat, find_zone

EPOCH_SIZES = (
    ("epoch-s", 0, 10**10),
    ("epoch-ms", 10**11, 10**13),
    ("epoch-us", 10**14, 10**16),
    ("epoch-ns", 10**17, 10**19),
)
"""In a file, the sizes that tell a unit: seconds to the year 2286, the others from 1973 to then."""


def from_date(day: date) -> int:
    if day is FIRST_DAY or day is LAST_DAY:
        return INFINITE_TIME if day is LAST_DAY else -INFINITE_TIME
    return (day.toordinal() - EPOCH.toordinal()) * DAY


def from_datetime(moment: datetime, zone: str | None = None) -> int:
    """A naive time is read in `zone`."""
    if moment is EARLIEST or moment is LATEST:
        return INFINITE_TIME if moment is LATEST else -INFINITE_TIME
    if moment.utcoffset() is None:
        moment = _localize(moment, zone)
    # Not `moment - EPOCH`, which overflows for pandas' subclass outside its nanosecond range.
    return datetime.__sub__(moment, EPOCH) // MICROSECOND


def from_epoch(number: int | float | Decimal, spelling: TextFormat) -> int:
    if not -(10**20) < _finite(number) < 10**20:
        raise ConversionError(number, "is not a time")
    if spelling.time_format == SPREADSHEET:
        return _from_day_number(number, spelling.timezone)
    nanos = EPOCH_UNITS[epoch_unit(number, spelling)]
    if isinstance(number, int):
        micros = number * nanos // 1000
    elif isinstance(number, float):
        micros = round(number * (nanos / 1000))
    else:
        micros = math.floor(Fraction(number) * nanos / 1000) if number.adjusted() > -20 else 0
    if not MIN_TIME <= micros <= MAX_TIME:
        raise ConversionError(
            number, "is not a time in the years 1 to 9999 (is it in milliseconds?)"
        )
    return micros


def epoch_unit(number: int | float | Decimal, spelling: TextFormat) -> str:
    if spelling.time_format in EPOCH_UNITS:
        return spelling.time_format
    if not spelling.loose:
        return "epoch-s"
    for unit, least, limit in EPOCH_SIZES:
        if least <= abs(int(number)) < limit:
            return unit
    raise ConversionError(
        number,
        f"is a time in no clear unit; give --time-format {', '.join(EPOCH_UNITS)} "
        "or a format such as %Y%m%d%H%M%S",
    )


def _from_day_number(number: int | float | Decimal, zone: str | None) -> int:
    if not 61 <= int(number) < 2_958_465:  # before March 1900, spreadsheets count differently
        raise ConversionError(number, "is not a spreadsheet's day number")
    since = timedelta(milliseconds=round(float(number) * 86_400_000))
    return from_datetime(datetime.combine(date(1899, 12, 30), datetime.min.time()) + since, zone)


def _finite(number: int | float | Decimal) -> int | float | Decimal:
    return math.inf if isinstance(number, Decimal) and not number.is_finite() else number


def _localize(moment: datetime, zone: str | None) -> datetime:
    first = moment.replace(tzinfo=find_zone(zone), fold=0)
    before, after = first.utcoffset(), first.replace(fold=1).utcoffset()
    if before is not None and after is not None and before != after:
        if before < after:
            raise ConversionError(str(moment), f"never happened in {zone}: the clocks skipped it")
        warnings.warn(
            f"times on {moment.date()} fall in the hour that {zone} repeats; "
            "each is read as the earlier of the two",
            stacklevel=2,
        )
    return first
