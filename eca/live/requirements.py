"""The tables and columns that rules read, and whether the database still has them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from eca_detectors.errors import RuleError
from eca_detectors.plan import Kind, Plan
from eca_detectors.plan import format as plan_format
from eca_storage import tables
from eca_storage.database import Connection
from eca_storage.stored_rules import Definition
from eca_storage.tables import Columns, ColumnType, TableName

RequiredColumns = dict[TableName, set[str]]

_loads = lru_cache(maxsize=4096)(plan_format.loads)  # Each deploy makes the leader load all plans.


def required_columns(plan: Plan) -> RequiredColumns:
    inputs = plan.inputs()
    needs: RequiredColumns = {}
    for schema in plan.schemas:
        if change := schema.change:
            columns = needs.setdefault(TableName(change.schema, change.table), set())
            columns.update(input_.field for input_ in inputs[schema.type] if input_.field)
    return needs


def _retyped(
    plan: Plan, needs: RequiredColumns, present: dict[TableName, Columns]
) -> Iterator[str]:
    """The rule waits for the cure, instead of rejecting every value that does not fit."""
    for schema in plan.schemas:
        if change := schema.change:
            table = TableName(change.schema, change.table)
            for name, kind in schema.fields:
                column = present.get(table, {}).get(name)
                if column and name in needs[table] and not can_read(column, kind):
                    yield f"it reads {table}.{name} as {kind}, but it is {column.name}"


class PlanSet:
    """Stored definitions, read: each rule's plan and needs, by its name."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self.by_rule: dict[str, Plan] = {}
        self.unreadable: dict[str, str] = {}
        for name, text in {each.name: each.plan for each in definitions}.items():
            try:
                self.by_rule[name] = _loads(text)
            except RuleError as error:
                self.unreadable[name] = str(error)
        self.needs = {name: required_columns(plan) for name, plan in self.by_rule.items()}
        self._tables = {table for needs in self.needs.values() for table in needs}
        self._present: dict[TableName, Columns] | None = None
        self._lacking: dict[str, str] = {}

    def unmet(self, connection: Connection) -> dict[str, str]:
        """For each rule that cannot be run on the tables as they are now, what it lacks."""
        present = tables.columns(connection, self._tables)
        if present != self._present:  # The leader asks in every round.
            self._present, self._lacking = present, self._compare(present)
        return dict(self._lacking)

    def problems(self, connection: Connection) -> dict[str, str]:
        """The rules that must wait at their place until the cause has gone."""
        return self.unmet(connection) | self.unreadable

    def _compare(self, present: dict[TableName, Columns]) -> dict[str, str]:
        lacking = {}
        for rule, needs in self.needs.items():
            if retyped := next(_retyped(self.by_rule[rule], needs, present), None):
                lacking[rule] = retyped
            for table, columns in needs.items():
                if table not in present:
                    lacking[rule] = f"it watches the table {table}, which does not exist"
                elif missing := sorted(columns.difference(present[table])):
                    lacking[rule] = f"it reads the column {missing[0]!r}, which {table} lacks"
        return lacking


_FRACTIONS = (Kind.FLOAT, Kind.DECIMAL)
# By output function. `to_json` writes every other type as text.
_READ_AS: dict[str, tuple[Kind, ...]] = {
    "boolout": (Kind.BOOL,),
    **dict.fromkeys(("int2out", "int4out", "int8out"), (Kind.INT, *_FRACTIONS)),
    **dict.fromkeys(("float4out", "float8out", "numeric_out"), _FRACTIONS),
    **dict.fromkeys(("timestamp_out", "timestamptz_out"), (Kind.TIME, Kind.TEXT)),
    "date_out": (Kind.DATE, Kind.TIME, Kind.TEXT),
    "interval_out": (Kind.DURATION, Kind.TEXT),
    "uuid_out": (Kind.UUID, Kind.TEXT),
    **dict.fromkeys(("json_out", "jsonb_out", "array_out", "record_out"), ()),
}
# Models often declare these kinds for such columns.
_STAND_INS = {
    Kind.INT: re.compile(r"numeric\(\d+,0\)"),
    Kind.UUID: re.compile(r"character( varying)?\(3[26]\)"),
}


def can_read(column: ColumnType, kind: Kind) -> bool:
    if kind is Kind.JSON or kind in _READ_AS.get(column.output, (Kind.TEXT,)):
        return True
    return kind in _STAND_INS and _STAND_INS[kind].fullmatch(column.name) is not None
