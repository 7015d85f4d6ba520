"""Event files as Arrow tables: CSV, TSV, JSON lines, JSON arrays and Parquet.

    pieces = survey(paths, is_key=...)            # once, on the driver
    for batch in read(piece, columns):            # anywhere, for each piece
        batch.table, batch.first_seq, batch.place(row)

`survey` expands folders, globs and archives, settles each file's format, encoding, dialect and
columns, and counts its rows. A `Piece` is a text file or a range of a Parquet file's row groups. It
is plain data, and knows how many rows lie before it, so that `first_seq` is a place in the whole
input. `read` streams a piece in bounded memory.

Cells come as the file has them: text from CSV, and from JSON whatever type all of a column's values
share, or else JSON text. What they mean is for the rules' declared types to decide:
`eca_reading.event_files` joins this package to `eca_detectors.intake`, and is what callers use.
"""

from eca_reading.files.batch import Batch
from eca_reading.files.pieces import Piece, Watch, read, survey
from eca_reading.files.sources import Source

__all__ = ["Batch", "Piece", "Source", "Watch", "read", "survey"]
