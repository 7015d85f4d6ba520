import math
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from eca_detectors.errors import EventError
from eca_detectors.plan import INFINITE_TIME, Input, Kind
from eca_reading import decode_json, encode_json, fields, from_history
from tests.reading.plans import cells, plan_of, schema

ID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
USUAL = {
    Kind.INT: "1",
    Kind.FLOAT: "1.5",
    Kind.DECIMAL: "1.50",
    Kind.BOOL: "true",
    Kind.TEXT: '"a"',
    Kind.UUID: f'"{ID}"',
    Kind.TIME: '"2024-03-01T10:00:00+00:00"',
    Kind.DATE: '"2024-03-01"',
}
ODD = [
    *USUAL.values(),
    *[
        "null",
        "2.0",
        "-0.0",
        "1e2",
        "9007199254740993",
        "9223372036854775808",
        "1e39",
        "1e-39",
    ],
    *["0." + "6" * 40, "-12." + "5" * 39, "0." + "1" * 38 + "00", "0." + "0" * 70 + "9"],
    *["1e400", "NaN", "9" * 39, "9" * 38 + "." + "9" * 38, "0." + "0" * 38 + "1", "1" + "0" * 80],
    *[
        '"NaN"',
        '"-Infinity"',
        '"infinity"',
        '""',
        '" "',
        '"5"',
        '"1e60"',
        '"1.5 "',
        '"0x1"',
        '"1_0"',
    ],
    *[r'"a\u0000b"', r'"\udc00"', r'"\ud83d\ude00"', '"2024-03-01T10:00:00.5"', '"2024-02-30"'],
    *["[1,\n2]", '{"a": 1}', '1, "x": 2', "[" * 100_000 + "]" * 100_000],
]


def history(texts, type_="E", old=None):
    count = len(texts)
    return pa.table(
        {
            "type": [type_] * count if isinstance(type_, str) else type_,
            "time": pa.array(range(count), pa.int64()),
            "seq": pa.array(range(1, count + 1), pa.int64()),
            "data": pa.array(texts, pa.string()),
            "old": pa.array(old or [None] * count, pa.string()),
        }
    )


@pytest.mark.parametrize("type_", ["E", "t.insert"])
@pytest.mark.parametrize("kind", USUAL)
def test_a_row_means_the_same_alone_and_in_bulk(kind, type_):
    plan = plan_of(schema(type_, x=kind))
    usual = [f'{{"x": {USUAL[kind]}}}'] * 50
    for odd in ODD:
        text = f'{{"x": {odd}}}'
        alone, rejected_alone = from_history(history([text], type_), plan)
        bulk, rejected = from_history(history([*usual, text], type_), plan)
        assert repr(cells(bulk, "x", kind)[50:]) == repr(cells(alone, "x", kind)), odd[:50]
        assert [r.cause for r in rejected] == [r.cause for r in rejected_alone]


def test_a_bad_row_is_set_aside_and_its_neighbours_stay_in_bulk(monkeypatch):
    singly = []
    cells_of = fields.TypeReader.cells
    monkeypatch.setattr(fields.TypeReader, "cells", lambda *a: singly.append(a) or cells_of(*a))
    texts = [f'{{"x": {i}}}' for i in range(5000)]
    texts[1234] = '{"x": "many"}'
    types = ["E", "other"] * 2500
    events, rejected = from_history(history(texts, types), plan_of(schema("E", x=Kind.INT)))
    assert [(r.seq, r.type, r.cause) for r in rejected] == [
        (1235, "E", "field 'x': 'many' is not an int")
    ]
    read = dict(zip(events["seq"].to_pylist(), cells(events, "x", Kind.INT), strict=True))
    assert len(read) == 4999
    assert all(read[i + 1] == i for i in range(0, 5000, 2) if i != 1234)
    assert len(singly) < 100


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("declared", [{}, {"x": Kind.INT}])
def test_data_must_be_an_object(declared, count):
    texts = ["{}"] * count + ["[1]", "null", None, "3"]
    _, rejected = from_history(history(texts), plan_of(schema("E", **declared)))
    assert [r.seq - count for r in rejected] == [1, 4]


@pytest.mark.parametrize("count", [1, 100])
def test_a_row_change_survives_changes_to_its_table(count):
    update = schema("t.update", id=Kind.INT, gone=Kind.INT, retyped=Kind.INT, pair=Kind.TEXT)
    reads = [Input("id", Kind.INT, old=True), Input("gone", Kind.INT), Input("pair", Kind.TEXT)]
    text = '{"id": 2, "retyped": "now text", "added": 1.25, "pair": {"a": 1.0}}'
    rows = history([text] * count, "t.update", ['{"id": 9007199254740993}'] * count)
    events, rejected = from_history(rows, plan_of(update, reads=reads))
    assert rejected == []
    assert [events[i.column][-1].as_py() for i in reads] == [2**53 + 1, None, '{"a":1.0}']
    assert decode_json(text, update) == {
        "id": 2,
        "retyped": "now text",
        "added": 1.25,
        "pair": '{"a":1.0}',
    }


def test_a_large_row_arrives_whole():
    text = "é" * 1_000_000
    events, _ = from_history(
        history(['{"x": "a"}'] * 99 + [f'{{"x": "{text}"}}']), plan_of(schema("E", x=Kind.TEXT))
    )
    assert cells(events, "x", Kind.TEXT)[-1] == text


def test_no_rows_give_no_events():
    events, rejected = from_history(history([], pa.array([], pa.string())), plan_of(schema("E")))
    assert (len(events), rejected) == (0, [])


def test_python_values_round_trip_through_json():
    kinds = {kind.value: kind for kind in [*USUAL, Kind.JSON]}
    data = {
        "int": 2**53 + 1,
        "float": -math.inf,
        "decimal": Decimal("0.100000000000000000010"),
        "bool": False,
        "text": 'a\0"é',
        "uuid": UUID(ID),
        "time": datetime(2024, 3, 1, 1, 2, 3, 4, tzinfo=UTC),
        "date": date(1, 1, 1),
        "json": {"a": [0.1, Decimal("0.10000000000000000001"), None]},
        "undeclared": 0.1,
    }
    decoded = decode_json(encode_json(data, schema("E", **kinds)), schema("E", **kinds))
    assert repr(decoded) == repr(data)


def test_infinite_times_stay_infinite():
    event = schema("E", due=Kind.TIME)
    text = encode_json(decode_json('{"due": "infinity"}', event), event)
    assert cells(from_history(history([text]), plan_of(event))[0], "due", Kind.TIME) == [
        INFINITE_TIME
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": "5"}, "event 'E', field 'x': '5' is not an int"),
        ({"j": "text"}, "not a dict or a list"),
        ({"other": object()}, "field 'other'.*cannot be written as JSON"),
        ([1], "not a mapping"),
    ],
)
def test_encoding_refuses_what_does_not_fit(data, message):
    with pytest.raises(EventError, match=message):
        encode_json(data, schema("E", x=Kind.INT, j=Kind.JSON))
