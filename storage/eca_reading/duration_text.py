"""Durations in ISO 8601, as Postgres writes an interval: `P1DT2H30M`, `P-1Y2MT-0.5S`."""

import re
from fractions import Fraction

from eca_detectors.plan import INFINITE_TIME
from eca_detectors.units import DAY, SECOND
from eca_reading.errors import ConversionError

_DATE, _TIME = (
    "".join(rf"(?:(-?[0-9]{{1,20}}(?:\.[0-9]{{1,20}})?){unit})?" for unit in units)
    for units in ("YMWD", "HMS")
)
_ISO = re.compile(f"P(?!$){_DATE}(?:T(?!$){_TIME})?")
# A year is 365 days and a month 30, as psycopg has it when it makes a timedelta.
_UNITS = (365 * DAY, 30 * DAY, 7 * DAY, DAY, 3600 * SECOND, 60 * SECOND, SECOND)
_INFINITIES = {"infinity": INFINITE_TIME, "-infinity": -INFINITE_TIME}


def parse_duration(text: str) -> int | None:
    """In microseconds; None if the text has another form."""
    if not (found := _ISO.fullmatch(text)):
        return _INFINITIES.get(text)
    parts = zip(found.groups(), _UNITS, strict=True)
    micros = round(sum(Fraction(number) * unit for number, unit in parts if number))
    if abs(micros) >= INFINITE_TIME:
        raise ConversionError(text, "is too long a duration")
    return micros
