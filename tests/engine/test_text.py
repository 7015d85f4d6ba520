"""Text of every length in the pool, and long columns of UUIDs."""

import random
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from eca import EventError, EventType, detect
from eca_detectors.values.pool import Pool


@pytest.mark.parametrize("type_", [pa.string(), pa.large_string()])
def test_equal_texts_and_only_those_have_equal_handles(type_):
    rng, pool = random.Random(0), Pool()
    texts = ["".join(rng.choices("a\0é", k=rng.randrange(20))) for _ in range(5000)] + [None]
    column = pa.array(["skipped", *texts], type_)[1:]
    handles = pool.intern_text(column)
    assert len(set(handles.tolist())) == len(set(texts))
    pool.collect([handles[::2]])
    assert np.array_equal(pool.intern_text(column)[::2], handles[::2])
    assert pool.text(handles[::2]).to_pylist() == texts[::2]


@pytest.mark.parametrize("indices", [pa.int8(), pa.uint64()])
def test_a_dictionary_keeps_its_meaning_between_slices_and_collections(indices):
    pool, texts = Pool(), ["a", None, "bb", "", "a", "ccc"] * 5
    column = pa.array(texts).dictionary_encode().cast(pa.dictionary(indices, pa.string()))
    for start in range(0, len(texts), 4):
        handles = pool.intern_text(column[start : start + 4])
        assert pool.text(handles).to_pylist() == texts[start : start + 4]
        if start % 8:
            pool.collect([])
            pool.intern_text(pa.array(["takes", "the", "handles", "freed"]))
    assert pool.text(pool.intern_text(column, np.array([5, 1, 2]))).to_pylist() == [
        "ccc",
        None,
        "bb",
    ]


def uuid_keys(column):
    events = pa.table({"type": ["u"] * len(column), "time": range(len(column)), "id": column})
    return detect(EventType("u", id=UUID).by("id"), events).to_arrow()["key"].to_pylist()


def test_long_columns_of_uuids():
    rng = random.Random(0)
    ids = [UUID(int=rng.getrandbits(128)) for _ in range(5000)]
    texts = [str(each) for each in ids]
    expected = [[text] for text in texts]
    assert uuid_keys(pa.array([each.bytes for each in ids], pa.uuid())) == expected
    assert (
        uuid_keys(pa.array([each.bytes for each in ids] * 2, pa.binary(16))[7:])
        == (expected * 2)[7:]
    )
    assert uuid_keys(pa.array([each.bytes for each in ids], pa.large_binary())) == expected
    assert uuid_keys(texts) == expected
    assert uuid_keys([*texts[:-1], texts[-1].upper()]) == expected
    with pytest.raises(EventError, match=r"row 5,?000"):
        uuid_keys([*texts[:-1], texts[-1][:-1] + "g"])
