"""One field's column, checked, as the columns of the inputs that read it."""

from typing import Any

import pyarrow as pa

from eca_detectors.event_table import CELL_TYPES
from eca_detectors.plan import Kind
from eca_reading import columns
from eca_reading.fields import Field
from eca_reading.options import TextFormat


def read_field(
    column: pa.ChunkedArray, field: Field, spelling: TextFormat
) -> dict[str, pa.ChunkedArray]:
    if field.kind is not Kind.JSON:
        cells = columns.each_chunk(column, lambda c: columns.as_kind(c, field.kind, spelling))
        return {name: cells for name, _ in field.inputs}
    typed = None if columns.is_json(column.type) and field.of_change else spelling

    def cells_of(value: Any) -> list[Any]:
        checked = field.checked(value, typed)
        return [field.cell(checked, input_) for _, input_ in field.inputs]

    rows = columns.each_value(column.combine_chunks(), cells_of)
    return {
        name: pa.chunked_array([[row[index] for row in rows]], CELL_TYPES[input_.kind])
        for index, (name, input_) in enumerate(field.inputs)
    }
