"""A sandbox's tables: models, and descriptions of those that rules give by name."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import sqlalchemy

from eca.language.leaves import EventType
from eca.language.tables import Table, table_of
from eca.rules import Exclusion
from eca.testing.rows import MemoryTable
from eca_detectors.errors import RuleError
from eca_detectors.plan import Kind
from eca_storage.tables import TableName

TableDescriptions = Mapping[str, Mapping[str, Any]] | sqlalchemy.MetaData | Iterable[Any]
"""Each table's columns and their Python types, by its name; or a MetaData; or models and Tables."""


class MemoryTables:
    def __init__(self, described: TableDescriptions, exclusions: list[Exclusion]) -> None:
        self.read: Mapping[TableName, set[str]] = {}  # The columns that rules read.
        self._exclusions = exclusions
        self._known: dict[TableName, tuple[Table, sqlalchemy.Table | None]] = {}
        self._rows: dict[TableName, MemoryTable] = {}
        if isinstance(described, Mapping):
            for name, columns in described.items():
                kinds = dict(EventType(name, **columns).schema.fields)
                table = replace(table_of(name), columns=kinds)
                self._known[_name(table.schema, table.name)] = table, None
        elif isinstance(described, sqlalchemy.MetaData):
            self.register(described.tables.values())
        else:
            self.register(described)

    def register(self, models: Iterable[Any]) -> None:
        for model in models:
            if (table := table_of(model)).columns is None:
                raise RuleError(f"tables= needs the columns too: {_example(table.name)}")
            inspected = sqlalchemy.inspect(model)
            declared = getattr(inspected, "local_table", inspected)
            self._known.setdefault(_name(table.schema, table.name), (table, declared))

    def catalog(self, schema: str | None, table: str) -> tuple[str, str, Mapping[str, Kind]]:
        name = self._resolve(schema, table)
        return name.schema, name.table, self._known[name][0].columns or {}

    def rows(self, table: Any) -> MemoryTable:
        if not isinstance(table, str):
            self.register([table])
        given = table_of(table)
        name = self._resolve(given.schema, given.name)
        if name not in self._rows:
            own = (e for e in self._exclusions if e.table == name.table)
            excluded = {c for e in own if e.schema in (None, name.schema) for c in e.columns}
            self._rows[name] = MemoryTable(*self._known[name], self.read.get(name, ()), excluded)
        return self._rows[name]

    def _resolve(self, schema: str | None, table: str) -> TableName:
        if (name := _name(schema, table)) not in self._known:
            given = table if schema is None else f"{schema}.{table}"
            raise RuleError(
                f"the sandbox does not know the columns of {given!r}: give it {_example(given)}, "
                "or tables=Base.metadata"
            )
        return name


def _name(schema: str | None, table: str) -> TableName:
    return TableName(schema or "public", table)


def _example(table: str) -> str:
    return f"tables={{{table!r}: {{'id': int, ...}}}}"
