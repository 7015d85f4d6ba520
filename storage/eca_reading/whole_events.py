"""Rows of a table that `from_table` has accepted, as the Python data that users see."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from eca_detectors.plan import EventSchema, Plan
from eca_reading import columns, envelopes
from eca_reading.fields import Shape, shapes_of
from eca_reading.json_text import natural
from eca_reading.options import TableOptions
from eca_reading.raw_table import OLD, RawTable
from eca_reading.stored_json import parse_object

Whole = tuple[dict[str, Any], dict[str, Any] | None]
"""An event's data, and its old row."""

_Column = tuple[str, list[Any], bool]
_UNDECLARED = Shape(EventSchema(""))


def whole_events(
    raw: pa.Table, types: Sequence[str], plan: Plan, reading: TableOptions
) -> Iterator[Whole]:
    known = shapes_of(plan)
    shapes = [known.get(type_, _UNDECLARED) for type_ in types]
    if envelopes.holds_envelopes(raw, plan, reading):
        return _from_envelopes(raw, shapes)
    table = RawTable(raw, reading)
    if any(shape.has_old for shape in shapes):
        table.expand_old()
    return _Rows(table).read(shapes)


def _from_envelopes(raw: pa.Table, shapes: list[Shape]) -> Iterator[Whole]:
    texts = envelopes.json_text(raw["data"]).to_pylist()
    has_old = "old" in raw.column_names
    olds = envelopes.json_text(raw["old"]).to_pylist() if has_old else [None] * len(raw)
    for shape, text, old in zip(shapes, texts, olds, strict=True):
        data, spelling = parse_object(text)
        old_row = shape.decoded_json(parse_object(old)[0], spelling) if shape.has_old else None
        yield shape.decoded_json(data, spelling), old_row


class _Rows:
    def __init__(self, table: RawTable) -> None:
        self._table = table
        self._cells: dict[str, list[Any]] = {}

    def read(self, shapes: list[Shape]) -> Iterator[Whole]:
        layouts = {shape: self._layout(shape) for shape in set(shapes)}
        spelling = self._table.reading.spelling
        for row, shape in enumerate(shapes):
            # The columns serve all types, so an empty cell is a field only where one is declared.
            data, old = (
                {
                    key: held[row]
                    for key, held, declared in side
                    if declared or held[row] is not None
                }
                for side in layouts[shape]
            )
            old_row = shape.decoded(old, spelling) if shape.has_old else None
            yield shape.decoded(data, spelling), old_row

    def _layout(self, shape: Shape) -> list[list[_Column]]:
        sides = []
        for old, names in zip((False, True), self._table.data_columns(shape.declared), strict=True):
            declared_as = {self._table.header.find(name, old): name for name in shape.declared}
            sides.append([self._column(name, declared_as.get(name), old) for name in names])
        return sides

    def _column(self, name: str, declared_as: str | None, old: bool) -> _Column:
        if name not in self._cells:
            self._cells[name] = columns.python_values(self._table.column(name).combine_chunks())
        held = self._cells[name]
        if declared_as is not None:
            return declared_as, held, True
        is_json = columns.is_json(self._table.table.schema.field(name).type)
        return name[len(OLD) * old :], natural(held) if is_json else held, False
