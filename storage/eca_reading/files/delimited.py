"""CSV and its kin, as columns of text. An empty cell is null, and an empty row is no row.

Blocks of whole rows go to Arrow's reader. It takes an unclosed quote for the start of one long
value and says nothing, so quoting is checked here, while the blocks are cut.
"""

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from eca_reading.files.batch import BLOCK, MAX_RECORD, Rows
from eca_reading.files.dialect import Dialect
from eca_storage.errors import FileError


class DelimitedReader:
    def __init__(self, name: str, dialect: Dialect) -> None:
        self._name = name
        self._dialect = dialect
        self._width = len(dialect.columns)
        mark, pad = re.escape(dialect.delimiter), " *+" if dialect.padded else ""
        # A quote opens a value only at its start, so that 5" needs no escaping.
        quoted, bare = r'"((?:[^"]++|"")*+)" *+', rf'(?!")([^{mark}\n]*+)'
        self._cell = re.compile(rf"{pad}(?:{quoted}|{bare})([{mark}\n])")
        cell = rf'{pad}(?:"(?:[^"]++|"")*+" *+|(?!")[^{mark}\n]*+)'
        self._whole_rows = re.compile(rf'(?:[^"\n]*+\n|{cell}(?:{mark}{cell})*+\n)*+')
        self._all_whole = rf'\A(?:(?:"(?:[^"]|"")*" *|[^"{mark}\n][^{mark}\n]*)?[{mark}\n])*\z'

    def read(self, file: TextIO, columns: Collection[str] | None) -> Iterator[Rows]:
        names = self._dialect.columns
        wanted = [i for i, name in enumerate(names) if columns is None or name in columns] or [0]
        for block, line in self._blocks(file):
            table = self._parse(block, line, wanted)
            if len(table):
                table = table.rename_columns([names[i] for i in wanted])
                yield table, partial(self._line_of, block, line)

    def _blocks(self, file: TextIO) -> Iterator[tuple[str, int]]:
        for _ in range(self._dialect.header_end):
            file.readline()
        line, rest = self._dialect.header_end + 1, ""
        while True:
            more = file.read(max(BLOCK, len(rest)))
            text = rest + (more or "\n")
            end = self._end_of_rows(text)
            block, rest = text[:end], text[end:]
            if block.strip():
                yield block, line
            line += block.count("\n")
            if rest and (not more or len(rest) > MAX_RECORD):
                problem = "a quoted value is not closed, or text follows its closing quote"
                if more:
                    problem += f", or the row is longer than {MAX_RECORD >> 20} MB"
                raise FileError(f"{self._name}, line {line}: {problem}")
            if not more:
                return

    def _end_of_rows(self, text: str) -> int:
        end = text.rfind("\n") + 1
        if '"' not in text:
            return end
        # RE2 is several times faster, but can only say whether all the rows are whole.
        lines = pa.array([text[:end]], pa.large_string())
        if not self._dialect.padded and pc.match_substring_regex(lines, self._all_whole).true_count:
            return end
        rows = self._whole_rows.match(text)
        return rows.end() if rows else 0

    def _parse(self, block: str, line: int, wanted: list[int]) -> pa.Table:
        if not self._dialect.padded:
            try:
                table = self._parse_with_arrow(block, wanted)
                if _blank_rows(table) is None:
                    return table
                table = self._parse_with_arrow(block, list(range(self._width)))
                blank = _blank_rows(table)
                return (table if blank is None else table.filter(pc.invert(blank))).select(wanted)
            except pa.ArrowInvalid:
                pass  # a row of another width, which may be blank
        rows = [row for row, _ in self._rows(block, line)]
        columns = [pa.array([row[i] or None for row in rows], pa.string()) for i in wanted]
        return pa.Table.from_arrays(columns, [str(i) for i in wanted])

    def _parse_with_arrow(self, block: str, wanted: list[int]) -> pa.Table:
        data, names = block.encode(), [str(i) for i in range(self._width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=self._dialect.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                include_columns=[names[i] for i in wanted],
            ),
        )
        return table.combine_chunks()

    def _rows(self, block: str, line: int) -> Iterator[tuple[list[str], int]]:
        """The slow way, with line numbers. The csv module would refuse cells over 128 KB."""
        row: list[str] = []
        start = 0
        for cell in self._cell.finditer(block):
            row.append(cell[2] if cell[1] is None else cell[1].replace('""', '"'))
            if cell[3] == "\n":
                if any(map(str.strip, row)):
                    yield self._checked(row, line), line
                line += block.count("\n", start, cell.end())
                row, start = [], cell.end()

    def _checked(self, row: list[str], line: int) -> list[str]:
        columns = self._dialect.columns
        missing_names = [
            n for i, n in enumerate(columns) if i >= len(row) and n != f"column {i + 1}"
        ]
        if missing_names or any(map(str.strip, row[self._width :])):
            cells = f"{len(row)} cell{'s' * (len(row) > 1)}"
            raise FileError(
                f"{self._name}, line {line}: the row has {cells}, but the header "
                f"(line {self._dialect.header_end}) has {self._width}; it begins {row[0][:40]!r}"
            )
        return row + [""] * (self._width - len(row))

    def _line_of(self, block: str, line: int, row: int) -> int:
        return next(islice(self._rows(block, line), row, None))[1]


def _blank_rows(table: pa.Table) -> pa.ChunkedArray | None:
    blank = None
    for column in table.columns:
        here = pc.utf8_is_space(column).fill_null(True)
        blank = here if blank is None else pc.and_(blank, here)
        if not pc.any(blank).as_py():
            return None
    return blank
