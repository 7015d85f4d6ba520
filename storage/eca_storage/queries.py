"""Loads the named queries of the files in `sql/`. Each begins at a line `-- name: ...`."""

import json
import re
from collections.abc import Iterable
from importlib.resources import files
from typing import NamedTuple


def load(topic: str) -> dict[str, bytes]:
    text = (files("eca_storage") / "sql" / f"{topic}.sql").read_text(encoding="utf-8")
    _, *parts = re.split(r"^-- name: (\w+)$", text, flags=re.M)
    return {
        name: re.sub(r"^ *--.*\n", "", body, flags=re.M).strip().encode()
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }


def records(rows: Iterable[NamedTuple]) -> str:
    """Encodes rows as one JSON parameter, for `json_to_recordset`."""
    return json.dumps([row._asdict() for row in rows])
