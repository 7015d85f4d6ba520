"""Times, values and bound events, as an answer writes them."""

from collections.abc import Iterable, Mapping

from eca.events import micros_to_time
from eca.explain.formulas import formula
from eca_detectors.intake.times import MAX_TIME
from eca_detectors.plan import Constant, Expression, Kind
from eca_detectors.records import Cell, tick_time

Bindings = Mapping[str, int | tuple[int, ...]]

_SEQS_SHOWN = 6
_VALUE_LENGTH = 80


def moment(micros: int) -> str:
    """In UTC, to the millisecond."""
    time = micros_to_time(min(micros, MAX_TIME)).replace(tzinfo=None)
    return time.isoformat(" ", "milliseconds").removesuffix(".000")


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def seqs_of(bound: int | tuple[int, ...]) -> tuple[int, ...]:
    return bound if isinstance(bound, tuple) else (bound,)


def events(seqs: Iterable[int]) -> str:
    listed = [f"#{seq}" if seq > 0 else f"at {moment(tick_time(seq))}" for seq in seqs]
    if len(listed) > _SEQS_SHOWN:
        return f"{listed[0]} … {listed[-1]} ({len(listed):,} events)"
    return " ".join(listed)


def bindings(bound: Bindings) -> str:
    return ", ".join(f"{name} {events(seqs_of(seqs))}" for name, seqs in bound.items())


def with_values(term: Expression, values: Mapping[Expression, tuple[Kind, Cell]]) -> str:
    """A term, and what it read: `total > 100 (total is 40)`."""
    read = [f"{formula(part)} is {_value(*typed)}" for part, typed in values.items()]
    return formula(term) + (f" ({', '.join(read)})" if read else "")


def _value(kind: Kind, cell: Cell) -> str:
    constant = Constant(kind, repr(cell) if isinstance(cell, float) else cell)
    return shortened(formula(constant), _VALUE_LENGTH)
