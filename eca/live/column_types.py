"""Whether a column, as it is typed now, can be read as the kind that a rule takes it for."""

import re

from eca_detectors.plan import Kind
from eca_storage.tables import ColumnType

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
