"""Detection over a complete history."""

from typing import Any, Unpack

import pyarrow as pa
import pyarrow.compute as pc

from eca.compiler import compile_plan
from eca.detection import arrivals
from eca.detection.arrivals import InputOptions
from eca.detection.results import DEFAULT_LIMITS, matches_of, stopped
from eca.events import Time, time_to_micros
from eca.language.patterns import Pattern
from eca.matches import Matches
from eca.rules import Rules
from eca_detectors.engine import Engine, Limits
from eca_detectors.output import Output
from eca_detectors.set_aside import warn_of


def detect(
    pattern_or_rules: Pattern | Rules,
    events: Any,
    until: Time | None = None,
    strategy: str = "auto",
    threads: int | None = None,
    *,
    max_state: int = DEFAULT_LIMITS.max_state,
    max_matches: int = DEFAULT_LIMITS.max_matches,
    max_work: int = DEFAULT_LIMITS.max_work,
    **options: Unpack[InputOptions],
) -> Matches:
    """The matches in a complete history, in time order. No condition or action is run.

    `events` is an iterable of `Event`, an Arrow, pandas or Polars table, or the path of a file, a
    folder or a glob (or a list of paths), in any order. At their end all deadlines pass; with
    `until`, later events are ignored and the clock stops there.
    """
    how = arrivals.checked_options(options)
    stop = None if until is None else time_to_micros(until)
    plan = compile_plan(pattern_or_rules)
    limits = Limits(max_state, max_matches, max_work)
    engine = Engine(plan, strategy=strategy, threads=threads, limits=limits)
    arrived = arrivals.read(events, plan, how, 0)
    output = replay(engine, arrived.table, stop)
    warn_of(output.set_aside, stacklevel=2)
    matches = matches_of(output, arrived.store(plan))
    if engine.failures:
        raise stopped(engine.failures, matches)
    return matches


def replay(engine: Engine, events: pa.Table, until: int | None) -> Output:
    if until is not None:
        events = events.filter(pc.less_equal(events["time"], until))
    during = engine.push(events, sorts=True)
    return Output.concat([during, engine.close() if until is None else engine.advance(until)])
