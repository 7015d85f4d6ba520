"""Finds the period in which a time lies: of a fixed length, or a calendar day, week or month."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from eca_detectors.plan import Period
from eca_detectors.units import DAY, EPOCH, MICROSECOND
from eca_detectors.values.arrays import distinct
from eca_detectors.values.rows import Words

_FIRST_DAY, _LAST_DAY = date(1, 1, 8).toordinal(), date(9999, 12, 24).toordinal()
_NEVER = 2**61


def period_bounds(period: Period, times: Words) -> tuple[Words, Words]:
    """The start of each time's period, and that of the next."""
    if period.length is not None:
        starts = times - times % period.length
        return starts, starts + period.length
    # Python is asked once for each day that occurs, not for each time.
    zone, edges = ZoneInfo(period.zone), {-_NEVER, _NEVER}
    for day in distinct(distinct(times // DAY)[:, np.newaxis] + np.arange(-1, 2)).tolist():
        ordinal = min(max(day + EPOCH.toordinal(), _FIRST_DAY), _LAST_DAY)
        for first in _first_days(period.unit, date.fromordinal(ordinal)):
            edges.add((datetime.combine(first, time(), zone) - EPOCH) // MICROSECOND)
    bounds = np.array(sorted(edges))
    following = np.searchsorted(bounds, times, side="right")
    return bounds[following - 1], bounds[following]


def _first_days(unit: str | None, day: date) -> list[date]:
    """The first day of the period that holds `day`, and that of the next period."""
    if unit == "month":
        year, month = divmod(day.year * 12 + day.month, 12)
        return [day.replace(day=1), *([date(year, month + 1, 1)] if year <= 9999 else [])]
    if unit == "week":
        monday = day - timedelta(days=day.weekday())
        return [monday, monday + timedelta(days=7)]
    return [day, day + timedelta(days=1)]
