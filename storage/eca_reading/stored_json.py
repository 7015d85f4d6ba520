"""One event's data as the history stores it.

An imported event keeps its file's text, since no rules are at hand to say what `007` is. Its data
then has one more key, `$spelling`, which says how to read that text once rules declare its fields.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode

from eca_detectors.errors import EventError
from eca_detectors.plan import EventSchema
from eca_detectors.units import EARLIEST, FIRST_DAY, LAST_DAY, LATEST
from eca_reading.errors import ConversionError
from eca_reading.fields import Shape
from eca_reading.json_text import natural, parse_json, write_json
from eca_reading.options import TextFormat

SPELLING_KEY = "$spelling"
_VERSION = "1"


def decode_json(text: str | None, schema: EventSchema | None) -> dict[str, Any]:
    """A whole event's data as exact Python values. What does not fit stays as JSON has it."""
    try:
        data, spelling = parse_object(text)
    except ConversionError as error:
        raise error.at("an event's data") from None
    return dict(natural(data)) if schema is None else _shape(schema).decoded_json(data, spelling)


def encode_json(data: Mapping[str, Any], schema: EventSchema | None) -> str:
    """The JSON that `emit` stores. Raises EventError if the data does not fit the schema."""
    try:
        if not isinstance(data, Mapping):
            raise ConversionError(data, "is not a mapping from field names to values")
        if schema is not None:
            _shape(schema).cells(data, None)
            data = _shape(schema).decoded(data)
        return "{" + ",".join(_member(name, value) for name, value in data.items()) + "}"
    except ConversionError as error:
        raise error.at("event" if schema is None else f"event {schema.type!r}") from None


def parse_object(text: str | None) -> tuple[dict[str, Any], TextFormat | None]:
    data = parse_json(text) if text else None
    if data is None:
        return {}, None
    if not isinstance(data, dict):
        raise ConversionError(text, "is not a JSON object")
    note = data.pop(SPELLING_KEY, None)
    return data, None if note is None else read_note(str(note))


def write_note(spelling: TextFormat, columns_hash: int) -> str:
    """Rows with equal notes have the same keys, which lets them be read in bulk."""
    settled = {
        name: json.dumps(value) if isinstance(value, bool) else value
        for name, value in asdict(spelling).items()
        if value is not None and name != "loose"
    }
    return urlencode({"v": _VERSION, "keys": f"{columns_hash:x}", **settled})


@lru_cache(maxsize=256)
def read_note(note: str) -> TextFormat:
    settled = dict(parse_qsl(note))
    if settled.get("v") != _VERSION:
        raise ConversionError(note, "is not a spelling that this version of eca knows").of_field(
            SPELLING_KEY
        )
    try:
        return TextFormat(
            settled.get("time_format"),
            settled.get("timezone"),
            {"true": True, "false": False}.get(settled.get("day_first", "")),
            settled.get("decimal"),
            loose=True,
        )
    except EventError as error:
        raise ConversionError(note, f"cannot be used: {error}").of_field(SPELLING_KEY) from None


@lru_cache(maxsize=1024)
def _shape(schema: EventSchema) -> Shape:
    return Shape(schema)


def _member(name: object, value: object) -> str:
    if not isinstance(name, str) or name == SPELLING_KEY:
        raise ConversionError(name, "cannot name a field")
    if value is LATEST or value is LAST_DAY:
        value = "infinity"
    elif value is EARLIEST or value is FIRST_DAY:
        value = "-infinity"
    try:
        return f"{write_json(name)}:{write_json(value)}"
    except ConversionError as error:
        raise error.of_field(name) from None
