"""What a plan asks of each event type, worked out once, and one event read by it."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from eca_detectors.plan import EventSchema, Input, Kind, Plan
from eca_reading import values
from eca_reading.errors import ConversionError
from eca_reading.json_text import natural, parse_json, write_json
from eca_reading.options import PLAIN, Names, TextFormat

Data = Mapping[str, Any]


@dataclass(frozen=True)
class Field:
    """A field that must fit its kind, with the inputs that read it and their columns."""

    name: str
    kind: Kind
    old: bool
    of_change: bool
    inputs: tuple[tuple[str, Input], ...] = ()

    def checked(self, value: Any, spelling: TextFormat | None) -> Any:
        """Its cell; for JSON, the parsed value."""
        if self.kind is Kind.JSON:
            return self._json(value, spelling)
        if self.of_change and spelling is None:
            if self.kind is Kind.TEXT and not isinstance(value, str | None):
                return write_json(value)  # a composite, say, or a type with a cast to json
            if isinstance(value, datetime):
                spelling = PLAIN  # `timestamp` columns have no zone
        return values.to_cell(value, self.kind, spelling)

    def cell(self, checked: Any, input_: Input) -> Any:
        return values.read_json(checked, input_) if self.kind is Kind.JSON else checked

    def _json(self, value: Any, spelling: TextFormat | None) -> Any:
        if spelling and isinstance(value, str):
            try:
                value = parse_json(value) if value.strip() else None
            except ConversionError:
                if not self.of_change:
                    raise
        if not (self.of_change or isinstance(value, Mapping | list | tuple | None)):
            raise ConversionError(value, "is not a dict or a list")
        return value


class Shape:
    """An event type as intake sees it."""

    def __init__(self, schema: EventSchema, inputs: tuple[Input, ...] = ()) -> None:
        self.schema = schema
        of_change = schema.change is not None
        self.has_old = schema.change is not None and schema.change.operation == "update"
        self.declared = {name: Field(name, kind, False, of_change) for name, kind in schema.fields}
        # A row change answers only for the columns that rules read: its table may have changed.
        readers: dict[tuple[str, bool], list[Input]] = (
            {} if of_change else {(name, False): [] for name in self.declared}
        )
        for input_ in inputs:
            readers.setdefault((input_.field or "", input_.old), []).append(input_)
        self.fields = tuple(
            Field(
                name, self.declared[name].kind, old, of_change, tuple((i.column, i) for i in read)
            )
            for (name, old), read in readers.items()
        )

    def cells(self, data: Data, old: Data | None, spelling: TextFormat | None = None) -> Data:
        """The event's cells by column. Raises ConversionError."""
        if spelling and spelling.loose:
            data, old = self.renamed(data), old and self.renamed(old)
        cells = {}
        for field in self.fields:
            value = (old or {}).get(field.name) if field.old else data.get(field.name)
            try:
                if field.kind is Kind.JSON and spelling is None and not field.of_change:
                    value = _as_stored(value)
                checked = field.checked(value, spelling)
                for column, input_ in field.inputs:
                    cells[column] = field.cell(checked, input_)
            except ConversionError as error:
                raise error.of_field(field.name, field.old) from None
        return cells

    def decoded(self, data: Data, spelling: TextFormat | None = None) -> dict[str, Any]:
        """The data with each declared field as its type's Python value. The rest stays as it is."""
        if spelling and spelling.loose:
            data = self.renamed(data)
        decoded = dict(data)
        for name, value in data.items():
            if (field := self.declared.get(name)) is not None:
                try:
                    checked = field.checked(value, spelling)
                    decoded[name] = values.to_python(value, checked, field.kind, spelling)
                except ConversionError:
                    pass  # a column that no rule reads, retyped since
        return decoded

    def decoded_json(self, data: Data, spelling: TextFormat | None = None) -> dict[str, Any]:
        decoded = self.decoded(data, spelling)
        return {
            name: value if name in self.declared else natural(value)
            for name, value in decoded.items()
        }

    def renamed(self, data: Data) -> Data:
        """With the declared names in place of their variants."""
        if self.declared.keys() <= data.keys():
            return data
        names = Names(data.keys() - self.declared.keys(), loose=True)
        declared_as = {names.find(name): name for name in self.declared if name not in data}
        return {declared_as.get(key, key): value for key, value in data.items()}


def _as_stored(value: Any) -> Any:
    """So that Python data means what it would after `emit` had written it as JSON."""
    return parse_json(write_json(value)) if isinstance(value, Mapping | list | tuple) else value


_shapes: dict[int, dict[str, Shape]] = {}


def shapes_of(plan: Plan) -> dict[str, Shape]:
    """Kept by the plan's identity, as hashing a large plan takes longer than a small push."""
    if (shapes := _shapes.get(id(plan))) is None:
        inputs = plan.inputs()
        shapes = {schema.type: Shape(schema, inputs[schema.type]) for schema in plan.schemas}
        _shapes[id(plan)] = shapes
        weakref.finalize(plan, _shapes.pop, id(plan), None)
    return shapes
