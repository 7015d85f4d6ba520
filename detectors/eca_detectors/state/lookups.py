"""Looks up a block of rows in `Runs`, one stage at a time.

Taken singly, a lookup is a chain of loads that ends in a branch which cannot be predicted, so the
processor overlaps nothing. A stage is a short loop without such a branch: it writes every entry,
and counts only those that go on. While it works, what the next stage reads is fetched.
"""

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import choose, highest_bit, stack_array
from eca_detectors.state.directory import (
    RunsView,
    home,
    locate_from,
    prefetch_entry,
    prefetch_run,
    with_word,
)
from eca_detectors.values.rows import KEY, SEQ, TIME, Rows, Words, precedes, search_from

BLOCK = 128  # few enough for their runs to stay in the nearest cache

# An entry: a row of the input, its run's slot, and a range in that run. Then a position to search
# for, and where it was found.
AT, SLOT, LOW, HIGH, SOUGHT_TIME, SOUGHT_SEQ, PLACE, _LAST = range(8)
RUN_KEY = PLACE

new_block = stack_array(BLOCK, 8)

_LONG_RUN = 63


@inlined
def home_slots(runs: RunsView, rows: Rows, first: int, index: Words, block: Words) -> int:
    """Lists RUN_KEY and the first SLOT to try for the rows from `first`. Returns their number."""
    size = min(BLOCK, len(rows) - first)
    for entry in range(size):
        block[entry, RUN_KEY] = rows[first + entry, KEY]
    for word in range(len(index)):
        for entry in range(size):
            value = rows[first + entry, index[word]]
            block[entry, RUN_KEY] = with_word(block[entry, RUN_KEY], value)
    for entry in range(size):
        block[entry, SLOT] = slot = home(runs, block[entry, RUN_KEY])
        prefetch_entry(runs, slot)
    return size


@inlined
def whole_runs(
    runs: RunsView, rows: Rows, first: int, index: Words, keeps_empty: bool, block: Words
) -> int:
    """Lists the runs of the rows from `first`, and returns their number."""
    count = 0
    for entry in range(home_slots(runs, rows, first, index, block)):
        slot, begin, end = locate_from(runs, block[entry, RUN_KEY], block[entry, SLOT])
        prefetch_run(runs.rows, begin, end)
        block[count, AT], block[count, SLOT] = first + entry, slot
        block[count, LOW], block[count, HIGH] = begin, end
        count += (begin < end) | keeps_empty
    return count


@inlined
def search_each(rows: Rows, block: Words, count: int, hint: int) -> int:
    """Sets each PLACE as `search` would. Takes and returns a hint, for the long ranges."""
    lengths = 0
    for entry in range(count):
        low, high = block[entry, LOW], block[entry, HIGH]
        if high - low > _LONG_RUN:
            time, seq = block[entry, SOUGHT_TIME], block[entry, SOUGHT_SEQ]
            low = high = hint = search_from(rows, low, high, time, seq, hint)
        block[entry, PLACE], block[entry, _LAST] = low, high - 1
        lengths |= high - low
    step = 1 << highest_bit(lengths) if lengths else 0
    while step:
        for entry in range(count):
            row = block[entry, PLACE] + step - 1
            is_inside = row <= block[entry, _LAST]
            row = choose(is_inside, row, 0)
            time, seq = block[entry, SOUGHT_TIME], block[entry, SOUGHT_SEQ]
            is_before = is_inside & precedes(rows[row, TIME], rows[row, SEQ], time, seq)
            block[entry, PLACE] += choose(is_before, step, 0)
        step >>= 1
    return hint
