"""How an error names the event that an operator was working on."""

from eca_detectors.plan import Kind
from eca_detectors.set_aside import seq_name
from eca_detectors.values.keys import detached, key_parts, key_text
from eca_detectors.values.layout import Layout
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import DEADLINE, KEY, SEQ, Words

_LONGEST_PART = 200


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
