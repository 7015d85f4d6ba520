"""Numbers as people write them: with a decimal point or comma, and thousands set apart."""

import re
from decimal import Decimal

from eca_reading.errors import ConversionError
from eca_reading.options import TextFormat


def _shape(mark: str, group: str) -> str:
    gap = f"[{group}' \u00a0\u202f\u2019]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}}"
    return rf"[+\-\u2212]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d{{1,6}})?"


SHAPES = {
    mark: _shape(mark, group).replace(r"\u2212", "\u2212")
    for mark, group in ((".", ","), (",", "."))
}
"""For each decimal mark, the numbers written with it, for `re` and RE2 alike."""

_COMPILED = {mark: re.compile(shape, re.ASCII) for mark, shape in SHAPES.items()}
_SPECIAL = re.compile(r"[+-]?(?:nan|inf|infinity)", re.IGNORECASE)


def parse_number(text: str, spelling: TextFormat) -> Decimal | None:
    """None if the text is no number."""
    if _SPECIAL.fullmatch(text):
        return Decimal(text)
    marks = spelling.decimal or ".,"
    readings = {_read(text, mark) for mark in marks if _COMPILED[mark].fullmatch(text)}
    if len(readings) > 1:
        low, high = sorted(readings)
        flag = spelling.option("decimal")
        raise ConversionError(text, f"could be {low} or {high}; give the decimal mark with {flag}")
    if readings and not spelling.loose and not re.fullmatch(r"[\d+\-eE.,]*", text):
        return None
    if not spelling.loose and spelling.decimal == "." and "," in text:
        return None  # nothing has shown that the comma sets thousands apart
    return readings.pop() if readings else None


def _read(text: str, mark: str) -> Decimal:
    digits = re.sub(rf"[^\d{mark}eE+-]", "", text.replace("\u2212", "-"))
    return Decimal(digits.replace(mark, "."))
