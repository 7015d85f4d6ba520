"""Generated stock quotes, and the three queries of Mayer et al. as rules and as plain Python.

Of 3,000 symbols, the one of rank r trades in proportion to 1 / (r + 100). Prices are uniform, and
the share of quotes that rise drifts with the market's mood. Every window has 8,000 quotes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from eca import AllOf, Events, EventType, Repeat, Scan

WINDOW, SLIDE = 8000, 1000
SYMBOLS, LEADERS = 3000, 16
NEAR = 0.1

Quote = EventType("quote", symbol=int, open=float, close=float)
Row = tuple[int, float, float]
Run = Callable[[Sequence[Row], list[bool], range], list[int] | None]
"""Given the quotes, which are consumed, and a window: the quotes of its match."""


@dataclass
class Quotes:
    count: int

    @cached_property
    def table(self) -> pa.Table:
        rng, time = np.random.default_rng(1), np.arange(self.count)
        weights = 1 / (np.arange(SYMBOLS) + 100)
        mood = np.interp(time, time[::WINDOW], rng.normal(0, 0.5, len(time[::WINDOW])))
        close = rng.uniform(0, 100, self.count)
        columns = {
            "type": pa.repeat("quote", self.count).dictionary_encode(),
            "time": time,
            "symbol": rng.choice(SYMBOLS, self.count, p=weights / weights.sum()),
            "open": close - rng.normal(mood) / 100,
            "close": close,
        }
        return pa.table(columns)

    @cached_property
    def rows(self) -> list[Row]:
        columns = (self.table[name].to_pylist() for name in ("symbol", "open", "close"))
        return list(zip(*columns, strict=True))


@dataclass(frozen=True)
class Query:
    name: str
    pattern: Any
    run: Run
    slides: bool

    def in_python(self, rows: Sequence[Row]) -> tuple[list[list[int]], int]:
        """Window by window. Returns the matches, and how many windows were run."""
        consumed, matches, windows = [False] * len(rows), [], 0
        for start in range(0, len(rows), SLIDE) if self.slides else _leads(rows):
            if self.slides or not consumed[start]:
                windows += 1
                if taken := self.run(rows, consumed, range(start, min(start + WINDOW, len(rows)))):
                    matches.append(taken)
                    for at in taken:
                        consumed[at] = True
        return matches, windows


def q1(size: int, near: bool = False) -> Query:
    """A leader rises, and then so many quotes do; with `near`, only those close to its price."""
    rising = Quote.where(Quote["close"] > Quote["open"])
    lead, rise = rising.where(Quote["symbol"] < LEADERS).named("lead"), rising.named("rise")
    pattern = Scan(lead, Repeat(rise, size), within=Events(WINDOW), consume=True)
    if near:
        pattern = pattern.where(abs(rise["close"] - lead["close"]) < NEAR)
    run = partial(_rises, size, NEAR if near else None)
    return Query(f"Q1{' near' * near}, {size} rises", pattern, run, slides=False)


def q2(lower: float) -> Query:
    """The price goes from below `lower` to above 100 - `lower` and back, three times."""
    price = Quote["close"]
    extremes = Quote.where(price < lower), Quote.where(price > 100 - lower)
    between = Quote.where(price > lower, price < 100 - lower)
    steps = [
        Repeat(between.named(name)) if n % 2 else extremes[n // 2 % 2].named(name)
        for n, name in enumerate("ABCDEFGHIJKLM")
    ]
    pattern = Scan(*steps, within=Events(WINDOW), every=Events(SLIDE), consume=True)
    return Query(f"Q2, limit {lower:g}", pattern, partial(_swings, lower), slides=True)


def q3(size: int) -> Query:
    """Symbol 0, and then each of the next `size` symbols in any order."""
    first, *others = (Quote.where(symbol=n).named(f"s{n}") for n in range(size + 1))
    pattern = Scan(first, AllOf(*others), within=Events(WINDOW), every=Events(SLIDE), consume=True)
    return Query(f"Q3, {size} symbols", pattern, partial(_symbols, size), slides=True)


def _leads(rows: Sequence[Row]) -> Iterable[int]:
    return (
        n for n, (symbol, open_, close) in enumerate(rows) if symbol < LEADERS and close > open_
    )


def _rises(
    size: int, near: float | None, rows: Sequence[Row], consumed: list[bool], window: range
) -> list[int] | None:
    taken, lead = [window[0]], rows[window[0]][2]
    for at in window[1:]:
        _, open_, close = rows[at]
        if not consumed[at] and close > open_ and (near is None or abs(close - lead) < near):
            taken.append(at)
            if len(taken) > size:
                return taken
    return None


def _swings(
    lower: float, rows: Sequence[Row], consumed: list[bool], window: range
) -> list[int] | None:
    taken: list[int] = []
    upper, extremes, may_turn = 100 - lower, 0, True
    for at in window:
        if consumed[at]:
            continue
        close = rows[at][2]
        if may_turn and (close > upper if extremes % 2 else close < lower):
            taken.append(at)
            extremes, may_turn = extremes + 1, False
            if extremes == 7:
                return taken
        elif extremes and lower < close < upper:
            taken.append(at)
            may_turn = True
    return None


def _symbols(
    size: int, rows: Sequence[Row], consumed: list[bool], window: range
) -> list[int] | None:
    taken, missing = [], {0}
    for at in window:
        if not consumed[at] and (symbol := rows[at][0]) in missing:
            taken.append(at)
            missing.remove(symbol)
            if symbol == 0:
                missing = set(range(1, size + 1))
            if not missing:
                return taken
    return None
