"""The values that SQLAlchemy or Postgres would give to columns that a write leaves out."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any

import sqlalchemy
from sqlalchemy.dialects import postgresql

from eca.language.column_kinds import kind_of
from eca_detectors.plan import Kind

UNKNOWN: Any = object()
"""Stands for a default that only a database could compute."""

_NOW = {"now()", "current_timestamp", "clock_timestamp()", "transaction_timestamp()"}
_LITERAL = re.compile(r"'((?:[^']|'')*)'(?:::[\w ]+)?|(-?[\d.]+|true|false)", re.IGNORECASE)
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def on_insert(column: sqlalchemy.Column[Any], now: datetime) -> Any:
    return _value(column.default or column.server_default, kind_of(column.type), now)


def on_update(column: sqlalchemy.Column[Any], now: datetime, old: Any) -> Any:
    default = column.onupdate or column.server_onupdate
    return old if default is None else _value(default, kind_of(column.type), now)


def _value(default: Any, kind: Kind, now: datetime) -> Any:
    if default is None:
        return None
    given = getattr(default, "arg", UNKNOWN)
    if isinstance(given, sqlalchemy.ClauseElement):
        dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
        return _from_sql(str(given.compile(dialect=dialect)), kind, now)
    if getattr(default, "is_callable", False):
        # A function that gives a time would read the real clock, not the sandbox's.
        return UNKNOWN if kind in (Kind.TIME, Kind.DATE) else _called(given)
    from_server = isinstance(default, sqlalchemy.DefaultClause)
    return _from_text(given, kind) if from_server else given


def _called(function: Any) -> Any:
    try:
        return function(None)
    except AttributeError:  # It wants the context of a real statement.
        return UNKNOWN


def _from_sql(sql: str, kind: Kind, now: datetime) -> Any:
    if sql.lower() in _NOW and kind is Kind.TIME:
        return now
    if not (literal := _LITERAL.fullmatch(sql)):
        return UNKNOWN
    return _from_text(literal[2] or literal[1].replace("''", "'"), kind)


def _from_text(text: str, kind: Kind) -> Any:
    if kind is Kind.BOOL:
        return _TRUTHS.get(text.lower(), UNKNOWN)
    read: Any = {Kind.TEXT: str, Kind.INT: int, Kind.FLOAT: float, Kind.DECIMAL: Decimal}.get(kind)
    try:
        return read(text) if read else UNKNOWN
    except (ValueError, ArithmeticError):
        return UNKNOWN
