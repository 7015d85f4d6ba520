"""Finds the event types and fields behind each leaf, and checks that declarations agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from eca.language.changes import ChangeLeaf, Truncate
from eca.language.leaves import EventType, Leaf
from eca.language.tables import Labels, change_type
from eca_detectors import plan
from eca_detectors.errors import RuleError
from eca_detectors.plan import EventSchema, Kind

Catalog = Callable[[str | None, str], tuple[str, str, Mapping[str, Kind]]]
"""From a table's schema, if given, and its name: its schema, name and columns in the database."""


@dataclass(frozen=True, eq=False)
class LeafSchema:
    """What one leaf reads. `title` is how messages call it."""

    title: str
    types: tuple[str, ...]
    fields: Mapping[str, Kind]
    has_old: bool = False
    labels: Labels = field(default_factory=dict)


class SchemaRegistry:
    """Gathers one schema for each event type. Declarations of a type may differ but not clash."""

    def __init__(self, catalog: Catalog | None) -> None:
        self._catalog = catalog
        self._tables: dict[tuple[str | None, str], tuple[str, str, Mapping[str, Kind]]] = {}
        self._types: dict[str, tuple[dict[str, Kind], plan.Change | None]] = {}

    def of(self, leaf: Leaf) -> LeafSchema:
        if isinstance(leaf, ChangeLeaf):
            return self._of_change(leaf)
        if not isinstance(leaf, EventType):
            return LeafSchema("Every", (), {})
        fields = dict(leaf.schema.fields)
        self._declare(leaf.name, fields, None)
        return LeafSchema(f"the event type {leaf.name!r}", (leaf.name,), fields)

    def all(self) -> tuple[EventSchema, ...]:
        return tuple(
            EventSchema(type_, tuple(fields.items()), change)
            for type_, (fields, change) in self._types.items()
        )

    def _of_change(self, leaf: ChangeLeaf) -> LeafSchema:
        schema, table, columns = self._table(leaf)
        title = f"the table {table!r}"
        if isinstance(leaf, Truncate):
            title, columns = f"a truncation of {table!r}", {}
        types = tuple(change_type(schema, table, operation) for operation in leaf.operations)
        for type_, operation in zip(types, leaf.operations, strict=True):
            self._declare(type_, columns, plan.Change(schema, table, operation))
        return LeafSchema(title, types, columns, "update" in leaf.operations, leaf.table.labels)

    def _table(self, leaf: ChangeLeaf) -> tuple[str, str, Mapping[str, Kind]]:
        table = leaf.table
        if table.columns is not None or (isinstance(leaf, Truncate) and self._catalog is None):
            return table.schema or "public", table.name, table.columns or {}
        if self._catalog is None:
            raise RuleError(
                f"the table {table.code} is given by name, and there is no database to read its "
                "columns from: give its SQLAlchemy model or Table instead"
            )
        if (table.schema, table.name) not in self._tables:
            self._tables[table.schema, table.name] = self._catalog(table.schema, table.name)
        return self._tables[table.schema, table.name]

    def _declare(self, type_: str, fields: Mapping[str, Kind], change: plan.Change | None) -> None:
        known, known_change = self._types.setdefault(type_, ({}, change))
        if change != known_change:
            raise RuleError(
                f"{type_!r} is the type of a table's changes, and of other events too: "
                "give the EventType another name"
            )
        for name, kind in fields.items():
            if known.setdefault(name, kind) is not kind:
                raise RuleError(
                    f"field {name!r} of {type_!r} is declared both as {known[name]} and as "
                    f"{kind}: declare the type once, and share it"
                )
