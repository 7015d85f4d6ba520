"""Turns outside data into event tables, with one meaning for every route.

An **event table** has `type` (string or dictionary), `time` (int64 microseconds), `seq` (int64,
above 0), and a column `input.column` for each input of the plan. Types that read an equal input
share its column, whose cells in rows of other types mean nothing. A missing column is all null.

| Kind | Cells |
| --- | --- |
| BOOL, INT, FLOAT | bool, int64, float64 |
| TIME, DATE, DURATION | int64 microseconds |
| TEXT, UUID, JSON, DECIMAL | text, or a dictionary of it; one text for all equal values |

The routes are `from_table` (typed or text columns), `from_rows` (Python data) and `from_json` (the
history). All the declared fields of an event type must fit; of a row change, those that are read.
"""

from eca_detectors.intake.history import Rejected, from_json
from eca_detectors.intake.importing import to_history
from eca_detectors.intake.json_text import canonical_json
from eca_detectors.intake.reading import Reading, Spelling
from eca_detectors.intake.rejections import alike_in_rejections, fields_checked
from eca_detectors.intake.rows import from_rows
from eca_detectors.intake.stored_json import decode_json, encode_json
from eca_detectors.intake.tables import columns_needed, from_table
from eca_detectors.intake.unifying import unify

__all__ = [
    "Reading",
    "Rejected",
    "Spelling",
    "alike_in_rejections",
    "canonical_json",
    "columns_needed",
    "decode_json",
    "encode_json",
    "fields_checked",
    "from_json",
    "from_rows",
    "from_table",
    "to_history",
    "unify",
]
