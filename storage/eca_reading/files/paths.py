"""From files, folders, globs and zip archives to the sources that they hold, in order of name."""

import glob
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from urllib.parse import unquote

from eca_reading.files.sources import Source, reporting
from eca_storage.errors import FileError

_EVENT_FILE = re.compile(
    r"\.(zip|(csv|tsv|tab|json|jsonl|ndjson|parquet|parq|pq)(\.(gz|bz2|xz))?)$", re.IGNORECASE
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_sources(paths: Iterable[str | os.PathLike[str]]) -> list[Source]:
    files: dict[Path, Source] = {}
    for given in paths:
        for path, root in _expand(os.fspath(given)):
            source = Source(str(path), str(path.absolute()), None, _partition(path, root))
            files.setdefault(path.resolve(), source)
    if not files:
        raise FileError("no file was given")
    ordered = sorted(files.values(), key=lambda source: PurePath(source.path).parts)
    return [member for source in ordered for member in _unpack(source)]


def _expand(given: str) -> Iterator[tuple[Path, Path]]:
    """Each file, with the folder that the user named."""
    path = Path(given).expanduser()
    if "://" in given and not path.exists():
        raise FileError("only local files can be read, not URLs; copy or mount the data first")
    with reporting(given):
        if given and path.exists():
            root, found = path if path.is_dir() else path.parent, [path]
        else:
            root = next((p for p in path.parents if not glob.has_magic(str(p))), path.parent)
            matched = map(Path, glob.glob(str(path), recursive=True) if given else [])  # noqa: PTH207
            found = [each for each in matched if not _is_hidden(each.name)]
        if not found:
            raise FileError(f"{given}: no such file" + " matches" * glob.has_magic(given))
        for each in found:
            if each.is_dir():
                yield from ((each / name, root) for name in _chosen(str(each), _walk(each)))
            elif each.is_file():
                yield each, root
            else:
                raise FileError(f"{each}: is read more than once, so it must be a file, not a pipe")


def _walk(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise error

    names, seen = [], {folder.resolve()}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = {Path(parent, name).resolve(): name for name in folders if not _is_hidden(name)}
        folders[:] = [name for path, name in real.items() if path not in seen]
        seen.update(real)
        names += [str(Path(parent, name).relative_to(folder)) for name in files]
    return names


def _is_hidden(name: str) -> bool:
    """As Spark's `_SUCCESS` and macOS's `__MACOSX` are."""
    return name.startswith((".", "_")) and "=" not in name


def _chosen(container: str, names: list[str]) -> list[str]:
    visible = sorted(name for name in names if not any(map(_is_hidden, PurePath(name).parts)))
    if not visible:
        raise FileError(f"{container}: holds no files")
    chosen = [name for name in visible if _EVENT_FILE.search(name)] or visible
    if others := sorted(set(visible) - set(chosen)):
        listed = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
        warnings.warn(f"{container}: passed over, by their extension: {listed}", stacklevel=2)
    return chosen


def _partition(path: Path, root: Path) -> tuple[tuple[str, str | None], ...]:
    pairs = (part.partition("=") for part in path.relative_to(root).parts[:-1])
    return tuple(
        (unquote(key), None if value == _HIVE_NULL else unquote(value))
        for key, equals, value in pairs
        if equals
    )


def _unpack(source: Source) -> list[Source]:
    with reporting(source.name), Path(source.path).open("rb") as file:
        if file.read(4) not in (b"PK\x03\x04", b"PK\x05\x06"):
            return [source]
        with zipfile.ZipFile(file) as archive:
            names = [info.filename for info in archive.infolist() if not info.is_dir()]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise FileError(f"{source.name}: is a workbook or document; save its sheet as CSV")
    if len(set(names)) < len(names):
        raise FileError(f"{source.name}: holds several files of one name")
    return [
        replace(
            source,
            name=f"{source.name}/{name}",
            member=name,
            partition=source.partition + _partition(Path(name.lstrip("/")), Path()),
        )
        for name in _chosen(source.name, names)
    ]
