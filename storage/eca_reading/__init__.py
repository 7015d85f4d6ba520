"""Reads outside data into the detectors' event tables, with one meaning for every route.

The routes are `from_table` (typed or text columns), `from_rows` (Python data) and `from_history`
(stored JSON). All the declared fields of an event type must fit; of a row change, those that are
read.
"""

from eca_reading.columns import as_event_time, json_column
from eca_reading.envelopes import is_export, may_be_envelopes
from eca_reading.errors import ConversionError, shown
from eca_reading.fields import shapes_of
from eca_reading.history import Rejected, from_history
from eca_reading.importing import to_history
from eca_reading.json_text import canonical_json, parse_json, write_json
from eca_reading.options import EPOCH_UNITS, TableOptions, TextFormat
from eca_reading.raw_table import Header
from eca_reading.rejections import alike_in_rejections, fields_checked
from eca_reading.rows import from_rows, records_of
from eca_reading.stored_json import decode_json, encode_json
from eca_reading.tables import columns_needed, from_table
from eca_reading.unifying import unify
from eca_reading.values import MAX_SEQ, event_time, to_cell
from eca_reading.whole_events import whole_events

__all__ = [
    "EPOCH_UNITS",
    "MAX_SEQ",
    "ConversionError",
    "Header",
    "Rejected",
    "TableOptions",
    "TextFormat",
    "alike_in_rejections",
    "as_event_time",
    "canonical_json",
    "columns_needed",
    "decode_json",
    "encode_json",
    "event_time",
    "fields_checked",
    "from_history",
    "from_rows",
    "from_table",
    "is_export",
    "json_column",
    "may_be_envelopes",
    "parse_json",
    "records_of",
    "shapes_of",
    "shown",
    "to_cell",
    "to_history",
    "unify",
    "whole_events",
    "write_json",
]
