"""A file, or a member of an archive, and its bytes."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from eca_storage.errors import FileError

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY&SY": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


@dataclass(frozen=True)
class Source:
    """`name` is for messages. `partition` holds the `key=value` folders above the file."""

    name: str
    path: str
    member: str | None = None
    partition: tuple[tuple[str, str | None], ...] = ()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Decompressed. Whatever shows the file to be damaged becomes a FileError."""
        with reporting(self.name), ExitStack() as stack:
            stream: Any = stack.enter_context(Path(self.path).open("rb"))
            if self.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                try:
                    stream = stack.enter_context(archive.open(self.member))
                except RuntimeError as error:  # encrypted, or packed by an unknown method
                    raise FileError(f"{self.name}: cannot be unpacked: {error}") from None
            head = stream.peek(16)
            for magic, decompress in _DECOMPRESSORS.items():
                if head.startswith(magic):
                    stream = stack.enter_context(decompress(stream))
            yield stream

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)


@contextmanager
def reporting(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"{name}: cannot be read: {cause}") from None
