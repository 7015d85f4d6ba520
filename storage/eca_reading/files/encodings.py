"""A file's text, whatever it was saved as."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from eca_reading.files.batch import BLOCK
from eca_reading.files.sources import Source
from eca_storage.errors import FileError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_WORD_OF_BYTES = re.compile("[\udc80-\udcff]{5}")


def find_encoding(source: Source, given: str | None) -> str:
    if given is not None:
        try:
            "".encode(given)
        except LookupError:
            raise FileError(f"{given!r} is not an encoding; try utf-8 or cp1252") from None
        return "utf-8-sig" if codecs.lookup(given).name == "utf-8" else given
    head = source.head(4096)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > len(head) / 4:
            return encoding
    if len(re.findall(rb"[\x00-\x08\x0e-\x1a]", head)) > max(3, len(head) / 50):
        raise FileError(f"{source.name}: is not CSV, JSON or Parquet")
    return "utf-8" if _is_utf8(source) else _single_byte(source)


@contextmanager
def open_text(source: Source, encoding: str) -> Iterator[TextIO]:
    """Every kind of line end reads as a line feed."""
    with source.open() as stream:
        try:
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError as error:
            raise FileError(
                f"{source.name}: is not {encoding} throughout "
                f"({getattr(error, 'reason', error)}); name its encoding with --encoding"
            ) from None


def _is_utf8(source: Source) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with source.open() as stream:
        try:
            while block := stream.read(BLOCK):
                decoder.decode(block)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return False
    return True


def _single_byte(source: Source) -> str:
    """Windows-1252, if the bytes that are not UTF-8 look like the accents of a Western language."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    stray = proper = 0
    stray_line = line = 1
    is_western = True
    with source.open() as stream:
        while block := stream.read(BLOCK):
            text = decoder.decode(block)
            if not text.isascii():
                escaped = len(_ESCAPED_BYTE.findall(text))
                if not stray and (first := _ESCAPED_BYTE.search(text)):
                    stray_line = line + text.count("\n", 0, first.start())
                stray += escaped
                proper += len(text) - len(text.encode("ascii", "ignore")) - escaped
                is_western = is_western and not (escaped and _WORD_OF_BYTES.search(text))
            line += block.count(b"\n")
    # A few pairs of Windows-1252 characters happen to be valid UTF-8.
    if is_western and proper * 100 <= stray:
        return "cp1252"
    raise FileError(
        f"{source.name}, line {stray_line if stray else line}: is not UTF-8, and the file does not "
        "look like Windows-1252 either; name its encoding with --encoding"
    )
