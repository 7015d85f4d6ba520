"""Converts pandas, Polars and other tables to Arrow tables, without importing their libraries."""

import math
import sys
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.errors import EventError
from eca_reading.columns import json_column
from eca_reading.errors import ConversionError


def as_table(source: Any) -> pa.Table | None:
    """The source as an Arrow table, or None if it is no kind of table."""
    pandas = sys.modules.get("pandas")
    if isinstance(source, pa.Table):
        table = source
    elif pandas is not None and isinstance(source, pandas.DataFrame):
        table = _from_pandas(source, pandas)
    elif type(source).__module__.startswith("polars.") and hasattr(source, "lazy"):
        table = source.lazy().collect().to_arrow()
    elif hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
    else:
        return None
    # Arrow cannot take rows from views or runs.
    for index, field in enumerate(table.schema):
        if pa.types.is_string_view(field.type) or pa.types.is_binary_view(field.type):
            plain = pa.large_string() if pa.types.is_string_view(field.type) else pa.large_binary()
            table = table.set_column(index, field.name, table.column(index).cast(plain))
        elif pa.types.is_run_end_encoded(field.type):
            table = table.set_column(index, field.name, pc.run_end_decode(table.column(index)))
    return table


def _from_pandas(frame: Any, pandas: Any) -> pa.Table:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    named = [(name, frame.index.get_level_values(name)) for name in levels] + list(frame.items())
    columns = [_column(str(name), series, pandas) for name, series in named]
    return pa.Table.from_arrays(columns, [str(name) for name, _ in named])


def _column(name: str, series: Any, pandas: Any) -> pa.Array:
    """Mixed objects become JSON, since Arrow would make ints floats and give dicts more keys."""
    inferred = pandas.api.types.infer_dtype(series) if series.dtype == object else ""
    if not inferred.startswith(("mixed", "integer-na")) and not _mixes_zones(inferred, series):
        try:
            # Events are looked up later, and must not show what is written to the frame by then.
            return pa.array(series if inferred else series.copy(), from_pandas=True)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    nulls = (None, pandas.NA, pandas.NaT)
    values = [
        None if any(v is null for null in nulls) or (isinstance(v, float) and math.isnan(v)) else v
        for v in series.tolist()
    ]
    try:
        return json_column(values)
    except ConversionError as error:
        raise EventError(f"column {name!r}: {error}") from None


def _mixes_zones(inferred: str, series: Any) -> bool:
    return inferred == "datetime" and len({v.tzinfo is None for v in series.dropna()}) > 1
