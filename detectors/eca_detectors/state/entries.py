"""A store's rows as an Arrow array of entries, which holds values instead of words and handles.

An entry has `time`, `seq`, `key`, and a column for each name, field and mark. Values are as in an
event table, a mark is a struct of `time` and `seq`, and a tuple is a list of entries.
"""

import json

import pyarrow as pa

from eca_detectors.plan import Call, Constant, Input, Op, Read
from eca_detectors.plan.format import canonical_hash
from eca_detectors.values.columns import from_words, to_words
from eca_detectors.values.groups import intern_groups, members_of
from eca_detectors.values.keys import attached, detached
from eca_detectors.values.layout import Bound, Computed, Field, Group, Layout, Mark, Slot
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import KEY, NULL, SEQ, TIME, Rows, Words, blank


def to_entries(rows: Rows, layout: Layout, pool: Pool) -> pa.Array:
    columns = {
        **_position(rows[:, TIME : SEQ + 1]),
        "key": detached(rows[:, KEY], layout.key_kinds, pool),
    }
    for slot in layout.slots:
        words = rows[:, layout.span(slot)]
        if isinstance(slot, Field | Computed):
            column = from_words(words, slot.kind, pool)
        elif isinstance(slot, Group):
            offsets, members = members_of(words[:, 0], slot, pool)
            column = pa.LargeListArray.from_arrays(offsets, to_entries(members, slot.members, pool))
        elif isinstance(slot, Mark):
            column = _struct(_position(words))
        else:
            column = pa.array(words[:, 0].copy(), mask=words[:, 0] == NULL)
        columns[_column_name(slot)] = column
    return _struct(columns)


def to_rows(entries: pa.Array, layout: Layout, pool: Pool, *, fill: bool = False) -> Rows:
    """A missing column is a KeyError, except that with `fill` a missing field is null."""
    rows = blank(len(entries), layout.width)
    rows[:, TIME], rows[:, SEQ] = entries.field("time"), entries.field("seq")
    rows[:, KEY] = attached(entries.field("key"), layout.key_kinds, pool)
    for slot in layout.slots:
        name, words = _column_name(slot), rows[:, layout.span(slot)]
        if fill and isinstance(slot, Field) and entries.type.get_field_index(name) < 0:
            words[:] = NULL
            continue
        column = entries.field(name)
        if isinstance(slot, Field | Computed):
            words[:] = to_words(column, slot.kind, pool)
        elif isinstance(slot, Group):
            members = to_rows(column.values, slot.members, pool, fill=fill)
            words[:, 0] = intern_groups(column.offsets.to_numpy(), members, pool)
        elif isinstance(slot, Mark):
            words[:, 0], words[:, 1] = column.field("time"), column.field("seq")
        else:
            words[:, 0] = column.fill_null(NULL)
    return rows


def _column_name(slot: Slot) -> str:
    match slot:
        case Bound(name) | Group(name):
            return json.dumps(["name", name])
        case Field(name, Input() as input_):
            return json.dumps(["field", name, input_.column])
        case Field(name, Call(Op.MATCHES, _, (Read(input=input_), Constant(value=regex)))):
            return json.dumps(["field", name, input_.column, regex])  # As format 1 names it.
        case Field(name, call):
            return json.dumps(["field", name, canonical_hash(call)])
        case Mark(label) | Computed(str(label)):
            return json.dumps(["own", label])
        case _:
            raise TypeError(f"state cannot hold {slot}")


def _position(words: Words) -> dict[str, pa.Array]:
    return {"time": pa.array(words[:, 0].copy()), "seq": pa.array(words[:, 1].copy())}


def _struct(columns: dict[str, pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(list(columns.values()), names=list(columns))
