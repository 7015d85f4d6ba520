"""The plan: rules as plain, typed data, which is all that an executor needs.

A plan says what to detect and nothing about how. Times, dates and durations are whole
microseconds. Equal nodes compare equal, which is how rules come to share them. Plans are stored
(see `plan_format`), so a new field needs a default, and no name or meaning here may change.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from eca_detectors.frozen import frozen

INFINITE_TIME = 2**61
"""Stands for `infinity` in a time or date field, and negated for `-infinity`."""

DECIMAL_DIGITS = 38
"""A decimal has at most this many digits before the point, and as many after it."""

SELF = ""
"""The name under which a leaf's own tests read its event."""


class Kind(StrEnum):
    BOOL = "bool"
    INT = "int"
    FLOAT = "float"
    DECIMAL = "decimal"
    TEXT = "text"
    UUID = "uuid"
    TIME = "time"
    DATE = "date"
    DURATION = "duration"
    JSON = "json"


@frozen
class Input:
    """A value read from an event: a field, or the event's time if `field` is None.

    A JSON field, or what lies at `path` in it, may be read as BOOL, FLOAT, DECIMAL or TEXT, and is
    null where it holds something else. Read as JSON, it is canonical text.
    """

    field: str | None
    kind: Kind
    old: bool = False
    path: tuple[str | int, ...] = ()

    @cached_property
    def column(self) -> str:
        """Its column in an event table."""
        return json.dumps([self.kind, self.old, self.field, *self.path])


EVENT_TIME = Input(None, Kind.TIME)


# Expressions


class Op(StrEnum):
    """Null in gives null out, except as in SQL for AND, OR, IS_NULL, DISTINCT and COALESCE.

    INT, FLOAT and DECIMAL mix freely, as do TIME and DATE, and TEXT and UUID. Arithmetic first
    converts numbers to the kind of its result. ADD, SUBTRACT, NEGATE and ABS also take times and
    durations.
    """

    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
    DIVIDE = "divide"  # gives FLOAT or DECIMAL
    NEGATE = "negate"
    ABS = "abs"
    TO_SECONDS = "to_seconds"  # DURATION to FLOAT
    FROM_SECONDS = "from_seconds"  # a number to DURATION or TIME
    EQUAL = "equal"
    NOT_EQUAL = "not_equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"
    AND = "and"
    OR = "or"
    NOT = "not"
    IS_NULL = "is_null"
    DISTINCT = "distinct"
    COALESCE = "coalesce"  # two operands
    IN = "in"  # the value, then constants of its own kind, none of them null
    STARTS_WITH = "starts_with"
    ENDS_WITH = "ends_with"
    CONTAINS = "contains"
    MATCHES = "matches"  # a Read, then a constant RE2 expression, searched for anywhere


@dataclass(frozen=True)
class Constant:
    """An int for BOOL, INT, TIME, DATE and DURATION; else text (of a FLOAT, its `repr`)."""

    kind: Kind
    value: int | str | None


@dataclass(frozen=True)
class Read:
    """An input of the event bound to `name`; in a Scan, with `previous`, of the last one taken."""

    name: str
    input: Input
    previous: bool = False

    @property
    def kind(self) -> Kind:
        return self.input.kind


@frozen
class Call:
    op: Op
    kind: Kind
    operands: tuple[Expression, ...]


class Function(StrEnum):
    COUNT = "count"
    SUM = "sum"
    AVG = "avg"
    MIN = "min"
    MAX = "max"


@dataclass(frozen=True)
class Period:
    """Periods of `length` from the epoch, or a calendar's "day", "week" or "month" in `zone`."""

    length: int | None = None
    unit: str | None = None
    zone: str = "UTC"


@frozen
class Window:
    """All occurrences of `leaf` back to `within`, or to the start of the current `period`."""

    leaf: Leaf
    within: int | None = None
    period: Period | None = None
    upto: str | None = None


@frozen
class Aggregate:
    """Over the events bound to a name, or over a window. Without `input`, it counts events.

    COUNT gives INT; AVG gives DECIMAL of decimals and else FLOAT; the others keep their kind.
    """

    function: Function
    kind: Kind
    over: str | Window
    input: Input | None = None
    distinct: bool = False


Expression = Constant | Read | Call | Aggregate
Terms = tuple[Expression, ...]


# Nodes


class Context(StrEnum):
    ALL = "all"
    RECENT = "recent"
    CHRONICLE = "chronicle"
    CONTINUOUS = "continuous"
    CUMULATIVE = "cumulative"


class Pick(StrEnum):
    EACH = "each"
    FIRST = "first"
    LAST = "last"


@frozen
class Accept:
    """Events of one type that pass `where`, which reads them as `SELF`."""

    type: str
    where: Terms = ()


@frozen
class Leaf:
    """Binds `name` to each accepted event. `key_kinds` are those common to the rule's leaves."""

    name: str
    accepts: tuple[Accept, ...]
    key: tuple[Input, ...] = ()
    key_kinds: tuple[Kind, ...] = ()


@dataclass(frozen=True)
class Ticks:
    """`Every`: binds `name` to each time of a `cron` schedule, or each multiple of `interval`."""

    name: str
    cron: str | None = None
    interval: int | None = None
    zone: str = "UTC"


@frozen
class Union:
    """`Or`. A name that holds a tuple in one operand holds one in all."""

    operands: tuple[Node, ...]


@frozen
class Join:
    """`Before` if `ordered`, else `And`. `pick` and `gap` come from a chooser on the left."""

    left: Node
    right: Node
    ordered: bool
    context: Context = Context.ALL
    within: int | None = None
    where: Terms = ()
    pick: Pick = Pick.EACH
    gap: int | None = None


@dataclass(frozen=True)
class Step:
    """A step of a `Sequence`, with the terms of which it is the leftmost step mentioned."""

    node: Node
    where: Terms = ()
    pick: Pick = Pick.EACH
    gap: int | None = None


@dataclass(frozen=True)
class Absence:
    """`Not` in a `Sequence`, with the terms that mention it."""

    leaf: Leaf
    where: Terms = ()
    within: int | None = None


@frozen
class Sequence:
    steps: tuple[Step | Absence, ...]
    within: int | None = None


@frozen
class Choose:
    """`First` or `Last` per key and period, or per key in the whole history."""

    operand: Node
    pick: Pick
    period: Period | None = None


@dataclass(frozen=True)
class ScanStep:
    """One leaf, or those of an `AllOf`; and the leaves of the `Not`s that follow it."""

    leaves: tuple[Leaf, ...]
    repeated: bool = False  # binds a tuple
    least: int = 1
    most: int | None = 1
    each: bool = False
    forbidden: tuple[Leaf, ...] = ()


@frozen
class Scan:
    """Its windows last for the time `within`, or for `count` events of the stream."""

    steps: tuple[ScanStep, ...]
    within: int | None = None
    count: int | None = None
    every: int | None = None
    where: Terms = ()
    consume: tuple[str, ...] = ()
    contiguous: bool = False


@frozen
class Once:
    operand: Node
    cooldown: int | None = None
    until: Leaf | None = None


@frozen
class Timer:
    """`At`. `when` is a TIME or DATE, and holds no aggregate."""

    operand: Node
    when: Expression
    unless: Leaf | None = None


@frozen
class Having:
    operand: Node
    terms: Terms


Node = Leaf | Ticks | Union | Join | Sequence | Choose | Scan | Once | Timer | Having


# Rules


@dataclass(frozen=True)
class Change:
    """What a row-change event type captures: "insert", "update", "delete" or "truncate"."""

    schema: str
    table: str
    operation: str


@dataclass(frozen=True)
class EventSchema:
    """An event type's declared fields; for a row change, all the columns of its table."""

    type: str
    fields: tuple[tuple[str, Kind], ...] = ()
    change: Change | None = None


@dataclass(frozen=True)
class RulePlan:
    name: str
    root: Node
    values: tuple[tuple[str, Expression], ...] = ()


@dataclass(frozen=True)
class Plan:
    """Rules, and one schema for each event type that they name."""

    rules: tuple[RulePlan, ...]
    schemas: tuple[EventSchema, ...]
