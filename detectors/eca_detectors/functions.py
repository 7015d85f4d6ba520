"""The registry of scalar functions: each one's types, Arrow or interpreter form, and SQL form.

The compiler, the engine, `forbid` and `explain` all read a function from here. Operators such as
`+` and `<` are not listed, since their types depend on their operands'.
"""

import functools
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eca_detectors import opcodes
from eca_detectors.plan import Kind, Op


@dataclass(frozen=True)
class ScalarFunction:
    """It gives null if any argument is null, and has either `arrow` or `opcode`."""

    method: str
    """Its name as a method of `eca.Expression`."""
    parameters: tuple[Kind, ...]
    result: Kind
    sql: str | Callable[[], str]
    """A template with one `{}` for each argument, or a function that makes it.

    Values are as in `eca.hooks.row_values`: text, for one, has the collation "C".
    """
    arrow: Callable[..., Any] | None = None
    """Computes it as events come in, from `pyarrow.compute` and the arguments' columns.

    A constant comes as a Python value. All the other arguments must be of one event.
    """
    opcode: int | None = None
    """Only for a function that must also run on pairs of events."""
    infix: str | None = None
    """How `explain` writes it, if between its arguments."""
    regex: int | None = None
    """Which argument is a constant RE2 expression."""
    needs_unicode: bool = False
    """Whether the SQL form is right only in a UTF-8 database."""


@functools.cache
def _lower_sql() -> str:
    """Postgres's own `lower` depends on the locale, so Arrow's mapping is spelt out."""
    import pyarrow.compute as pc

    # Only the first two planes have letters with a case.
    every = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))
    pairs = zip(every, pc.utf8_lower(every).as_py(), strict=True)
    # `translate` searches its list for each character, so the commonest come first.
    same = string.ascii_lowercase + string.digits + " .@-_"
    upper, lower = map("".join, zip(*(pair for pair in pairs if pair[0] != pair[1]), strict=True))
    return f"translate({{}}, '{same}{upper}', '{same}{lower}')"


_TWO_TEXTS = (Kind.TEXT, Kind.TEXT)

FUNCTIONS = {
    Op.STARTS_WITH: ScalarFunction(
        "startswith",
        _TWO_TEXTS,
        Kind.BOOL,
        sql="starts_with({}, {})",
        opcode=opcodes.STARTS_WITH,
        infix="starts with",
    ),
    Op.ENDS_WITH: ScalarFunction(
        "endswith",
        _TWO_TEXTS,
        Kind.BOOL,
        sql="starts_with(reverse({}), reverse({}))",
        opcode=opcodes.ENDS_WITH,
        infix="ends with",
    ),
    Op.CONTAINS: ScalarFunction(
        "contains",
        _TWO_TEXTS,
        Kind.BOOL,
        sql="(strpos({}, {}) > 0)",
        opcode=opcodes.CONTAINS,
        infix="contains",
    ),
    Op.MATCHES: ScalarFunction(
        "matches",
        _TWO_TEXTS,
        Kind.BOOL,
        sql="({} ~ {})",
        arrow=lambda pc, text, regex: pc.match_substring_regex(text, regex),
        infix="matches",
        regex=1,
        needs_unicode=True,
    ),
    Op.LOWER: ScalarFunction(
        "lower",
        (Kind.TEXT,),
        Kind.TEXT,
        sql=_lower_sql,
        arrow=lambda pc, text: pc.utf8_lower(text),
        needs_unicode=True,
    ),
}


def runs_in_arrow(op: Op) -> bool:
    return op in FUNCTIONS and FUNCTIONS[op].arrow is not None
