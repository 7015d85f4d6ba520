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


def uuid_keys(column):
    events = pa.table({"type": ["u"] * len(column), "time": range(len(column)), "id": column})
    return detect(EventType("u", id=UUID).by("id"), events).to_arrow()["key"].to_pylist()


def test_long_columns_of_uuids():
    rng = random.Random(0)
    ids = [UUID(int=rng.getrandbits(128)) for _ in range(5000)]
    texts = [str(each) for each in ids]
    expected = [[text] for text in texts]
    assert uuid_keys(pa.array([each.bytes for each in ids], pa.uuid())) == expected
    assert uuid_keys(texts) == expected
    assert uuid_keys([*texts[:-1], texts[-1].upper()]) == expected
    with pytest.raises(EventError, match=r"row 5,?000"):
        uuid_keys([*texts[:-1], texts[-1][:-1] + "g"])
