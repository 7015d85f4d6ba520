"""The first pass over the input: finds each file's format and columns, and counts its rows."""

import difflib
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

from eca_detectors.errors import EventError
from eca_detectors.plan import Plan
from eca_reading.data_column import may_have_data_column
from eca_reading.errors import ConversionError, option_hint
from eca_reading.fields import type_readers
from eca_reading.files import parquet_reader
from eca_reading.files.csv_reader import find_dialect
from eca_reading.files.format_sniffer import FormatSniffer
from eca_reading.files.input_file import MAX_COLUMNS, InputFile
from eca_reading.files.parts import FilePart
from eca_reading.files.paths import find_files
from eca_reading.input_checks import TYPES_LISTED, warn_of_absent_types
from eca_reading.input_table import InputTable
from eca_reading.options import FileOptions, TableOptions, fold_name
from eca_reading.tables import columns_needed, type_names

_HEAD = 1 << 20
_SAMPLE_ROWS = 4096
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)


def inspect_files(
    paths: Iterable[str | os.PathLike[str]], given: FileOptions, plan: Plan | None = None
) -> list[FilePart]:
    """The input's parts. Given a plan, also warn of its types and fields that the files lack."""
    options = given.table_options(of_file=True)
    sniffers = {file: FormatSniffer(file.name, options) for file in find_files(paths)}
    found: list[FilePart] = []
    for file, sniffer in sniffers.items():
        if file.head(4) == b"PAR1":
            found += _inspect_parquet(file, options, sniffer)
            continue
        encoding = file.find_encoding(given.encoding)
        found += _inspect_text(file, options, sniffer, encoding)
        if encoding == "cp1252" and not given.encoding:  # Any other code page looks the same.
            warnings.warn(
                f"{file.name} is not UTF-8, and is read as Windows-1252; name its encoding with "
                f"{option_hint('encoding', 'cp1252, or another')}",
                stacklevel=2,
            )
    informative = [sniffer for sniffer in sniffers.values() if sniffer.is_informative]
    parts, offset = [], 0
    for part in found:
        delimiter = part.dialect.delimiter if part.dialect else None
        own = replace(options, text_format=sniffers[part.file].text_format(delimiter, informative))
        folders = [key for key, _ in part.file.partition if key not in part.columns]
        parts.append(replace(part, options=own, offset=offset, columns=(*part.columns, *folders)))
        offset += part.rows
        _check_header(parts[-1], plan)
    if plan is not None and plan.schemas:
        _warn_of_absent_types(parts, plan)
        _warn_of_absent_fields(parts, plan)
    return parts


def _inspect_parquet(
    file: InputFile, options: TableOptions, sniffer: FormatSniffer
) -> Iterator[FilePart]:
    with parquet_reader.open_parquet(file) as parquet:
        schema, all_groups = parquet.schema_arrow, range(parquet.num_row_groups)
        texts = [f.name for f in schema if "string" in str(f.type) and not f.type.num_fields]
        if texts and parquet.metadata.num_rows:
            for table in parquet_reader.read_tables(parquet, all_groups, texts, _SAMPLE_ROWS):
                if not sniffer.sniff(table):
                    break
        names, before = tuple(schema.names), 0
        for groups, rows in parquet_reader.row_group_ranges(parquet):
            yield FilePart(file, options, "parquet", names, rows, 0, before, row_groups=groups)
            before += rows


def _inspect_text(
    file: InputFile, options: TableOptions, sniffer: FormatSniffer, encoding: str
) -> list[FilePart]:
    def is_time(name: str) -> bool:
        return fold_name(name) == fold_name(options.time_column or "time")

    with file.open_text(encoding) as text:
        head = text.read(_HEAD)
    if re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', head) or (
        _JSON_NAME.search(file.name) and head.strip()
    ):
        part = FilePart(file, options, "json", encoding=encoding)
    elif len(re.findall(r"[\x00-\x08\x0e-\x1a]", start := head[:4096])) > max(3, len(start) / 50):
        raise EventError(f"{file.name}: is not CSV, JSON or Parquet")
    elif dialect := find_dialect(file.name, head, is_time):
        part = FilePart(file, options, "csv", dialect.columns, encoding=encoding, dialect=dialect)
        if not any(map(is_time, (*dialect.columns, *dict(file.partition)))):
            return [part]  # `_check_header` will say which column is missing
    elif len(head) == _HEAD:
        raise EventError(f"{file.name}: has no header row near its start")
    else:
        warnings.warn(f"{file.name} is empty", stacklevel=2)
        return []
    rows, keys = 0, dict.fromkeys(part.columns)
    for table, _ in part.blocks(part.columns):
        rows += len(table)
        keys |= dict.fromkeys(table.column_names)
        if len(keys) > MAX_COLUMNS:
            raise EventError(f"{file.name}: has more than {MAX_COLUMNS:,} different keys")
        sniffer.sniff(table)
    return [replace(part, rows=rows, columns=part.columns or tuple(keys))] if rows else []


def _check_header(part: FilePart, plan: Plan | None) -> None:
    try:
        header = part.header
        if not (header.type or part.options.event_type or (plan and len(plan.schemas) == 1)):
            otherwise = f", or give all rows one type with {option_hint('event_type')}"
            header.require("type", "type_column", otherwise)
        if plan is not None:
            columns_needed(part.columns, plan, part.options)
    except EventError as error:
        raise EventError(f"{part.file.name}: {error}") from None


def _warn_of_absent_types(parts: list[FilePart], plan: Plan) -> None:
    named = type_readers(plan).keys()
    seen: set[str] = set()
    for part in parts:
        header = part.header
        for table, _, locate in part.batches([header.time, header.type or header.time]):
            options = replace(part.options, seq_column=None)
            try:
                found = type_names(InputTable(table, options).types(named))
            except ConversionError as error:
                raise error.at(locate(error.row)) from None
            if not named.isdisjoint(found):
                return
            seen = set(sorted(seen | found)[: TYPES_LISTED + 1])
    warn_of_absent_types(named, seen)


def _warn_of_absent_fields(parts: list[FilePart], plan: Plan) -> None:
    read = {f.name for reader in type_readers(plan).values() for f in reader.fields if f.inputs}
    layouts = {part.columns: part for part in reversed(parts)}
    for columns, part in layouts.items():
        if may_have_data_column(columns, plan, part.options):
            return
        header = part.header
        read = {name for name in read if header.find(name) is None}
    for name in sorted(read) if parts else ():
        nearest = difflib.get_close_matches(name, parts[0].columns, n=1)
        hint = f" (is it {nearest[0]!r}?)" if nearest else ""
        warnings.warn(f"no file has a column {name!r}{hint}, so it is always null", stacklevel=3)
