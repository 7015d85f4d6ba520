"""A part of the input, which one task reads, and the reading of it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import pyarrow as pa

from eca_detectors.errors import EventError
from eca_detectors.plan import Plan
from eca_reading.data_column import may_have_data_column
from eca_reading.errors import RowLocator
from eca_reading.files import parquet_reader
from eca_reading.files.csv_reader import CsvDialect, CsvReader
from eca_reading.files.input_file import InputFile, TextBlock
from eca_reading.files.json_reader import JsonReader
from eca_reading.import_rows import NO_RULES, to_history
from eca_reading.input_table import Header
from eca_reading.options import TableOptions
from eca_reading.tables import columns_needed, from_table


@dataclass(frozen=True)
class FilePart:
    """A text file, or a range of a Parquet file's row groups, with all that reading it takes.

    `offset` counts the rows before it in the whole input, and `file_offset` those in its file.
    """

    file: InputFile
    options: TableOptions
    format: Literal["csv", "json", "parquet"]
    columns: tuple[str, ...] = ()
    rows: int = 0
    offset: int = 0
    file_offset: int = 0
    encoding: str = "utf-8"
    dialect: CsvDialect | None = None
    row_groups: range = range(0)

    @property
    def header(self) -> Header:
        return Header(self.columns, self.options)

    @property
    def has_seqs(self) -> bool:
        """Whether the rows have seqs of their own, as those of an export do."""
        return bool(self.options.seq_column) or (
            "seq" in self.columns and may_have_data_column(self.columns, NO_RULES, self.options)
        )

    def after(self, rows: int) -> Self:
        """The part, numbered as if so many more rows came before it."""
        return replace(self, offset=self.offset + rows)

    def read_events(self, plan: Plan) -> Iterator[pa.Table]:
        """Event tables, in the order of the rows. Only the columns that the plan needs are read."""
        for raw, first, locate in self.batches(columns_needed(self.columns, plan, self.options)):
            yield from_table(raw, plan, self.options, first_seq=first, locate=locate)

    def read_whole(self, plan: Plan) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each event table with the rows that it came from, for looking up whole events."""
        for raw, first, locate in self.batches(None):
            yield from_table(raw, plan, self.options, first_seq=first, locate=locate), raw

    def read_history(self) -> Iterator[pa.Table]:
        """Tables of type, time, seq, data and old, as `from_history` takes them."""
        for raw, first, locate in self.batches(None):
            yield to_history(raw, self.options, first, locate)

    def batches(
        self, columns: Collection[str] | None
    ) -> Iterator[tuple[pa.Table, int, RowLocator]]:
        """Tables of the named columns (or all), each with its first seq and its row locator.

        Rows that were added since the file was inspected are left unread, so that no seq shifts.
        """
        done, folders = 0, dict(self.file.partition)
        for table, line_of in self.blocks(columns):
            for name in self.columns:
                if (columns is None or name in columns) and name not in table.column_names:
                    filler = pa.scalar(folders.get(name), pa.string())
                    table = table.append_column(name, pa.repeat(filler, len(table)))
            if columns is not None:
                table = table.select([i for i, n in enumerate(table.column_names) if n in columns])
            table = table.slice(0, self.rows - done)
            yield table, self.offset + done + 1, partial(self._locate, done, line_of)
            done += len(table)
            if done == self.rows:
                return
        raise EventError(f"{self.file.name}: has changed while it was being read")

    def blocks(
        self, columns: Collection[str] | None
    ) -> Iterator[TextBlock | tuple[pa.Table, None]]:
        """The rows as the format's reader gives them."""
        if self.format == "parquet":
            with parquet_reader.open_parquet(self.file) as file:
                for table in parquet_reader.read_tables(file, self.row_groups, columns):
                    yield table, None
            return
        with self.file.open_text(self.encoding) as text:
            if self.dialect is None:
                yield from JsonReader(self.file.name, columns).read(text)
            else:
                yield from CsvReader(self.file.name, self.dialect, columns).read(text)

    def _locate(self, before: int, line_of: Callable[[int], int] | None, row: int) -> str:
        line = "" if line_of is None else f" (line {line_of(row)})"
        return f"{self.file.name}, row {self.file_offset + before + row + 1}{line}"
