"""The event that an operator is working on, which has a budget, and which an error names."""

from eca_detectors.native.jit import inlined
from eca_detectors.plan import Kind
from eca_detectors.set_aside import seq_name
from eca_detectors.values.keys import detached, key_parts, key_text
from eca_detectors.values.layout import Layout
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import DEADLINE, KEY, SEQ, Rows, Words

_LONGEST_PART = 200


@inlined
def is_same_event(rows: Rows, one: int, other: int) -> bool:
    """Whether one event has completed both rows, under one key. Each deadline stands alone."""
    is_same = rows[one, SEQ] == rows[other, SEQ] and rows[one, KEY] == rows[other, KEY]
    return bool(is_same and rows[one, SEQ] != DEADLINE)


def event_name(row: Words, layout: Layout, pool: Pool) -> str:
    """The event that completed a row, and its key, as the subject of a sentence."""
    seq, kinds = int(row[SEQ]), layout.key_kinds
    event = "a deadline" if seq == DEADLINE else seq_name(seq)
    if not kinds:
        return event
    text = key_text(detached(row[KEY : KEY + 1], kinds, pool), kinds)
    parts = [part[0].as_py()[:_LONGEST_PART] for part in key_parts(text, kinds)]
    shown = [
        repr(part) if kind is Kind.TEXT else part for part, kind in zip(parts, kinds, strict=True)
    ]
    return f"{event}, of the key {', '.join(shown)},"
