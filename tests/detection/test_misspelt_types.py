import json

import pytest

from eca import EventType, detect

TYPES = ["order", "ORDER", "order.", "\uff4frder", "orders", "--"]
TEXTS = {
    "csv": "type,time\n" + "".join(f"{name},1700000000\n" for name in TYPES),
    "jsonl": "\n".join(json.dumps({"type": t, "time": 1700000000, "data": {}}) for t in TYPES),
}


@pytest.mark.parametrize("suffix", TEXTS)
def test_rows_whose_type_is_nearly_a_rules_are_pointed_out(tmp_path, suffix):
    path = tmp_path / f"events.{suffix}"
    path.write_text(TEXTS[suffix], encoding="utf-8")
    with pytest.warns(UserWarning, match="take no part") as caught:
        assert len(detect(EventType("order"), path)) == 1
    assert [str(warning.message) for warning in caught] == [
        f"rows of type {name!r} take no part, since the rules spell it 'order'"
        for name in TYPES[1:4]
    ]
