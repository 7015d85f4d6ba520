"""Looks up a block of rows in a `BucketStore` together, one stage at a time.

A single lookup is a chain of loads that ends in an unpredictable branch, so the processor overlaps
nothing. A stage is a short loop over the block without such a branch: it writes every entry, and
counts only those that go on. Meanwhile it prefetches what the next stage reads.
"""

from eca_detectors.native.intrinsics import choose, highest_bit
from eca_detectors.native.jit import inlined, stack_array
from eca_detectors.state import directory
from eca_detectors.state.directory import BucketView
from eca_detectors.values.order import precedes, search_from
from eca_detectors.values.rows import KEY, SEQ, TIME, Rows, Words

BLOCK = 128  # few enough for their buckets to stay in the nearest cache

# An entry of a block: an input row, its bucket's slot in the directory, a range in that bucket, a
# position to search for, and the row at which it was found.
AT, SLOT, LOW, HIGH, TARGET_TIME, TARGET_SEQ, PLACE, _LAST = range(8)
BUCKET_KEY = PLACE

new_block = stack_array(BLOCK, 8)

_LONG_BUCKET = 63


@inlined
def home_slots(store: BucketView, rows: Rows, first: int, index: Words, block: Words) -> int:
    """Sets BUCKET_KEY and the first SLOT to try for the rows from `first`. Returns their number."""
    size = min(BLOCK, len(rows) - first)
    for entry in range(size):
        block[entry, BUCKET_KEY] = rows[first + entry, KEY]
    for word in range(len(index)):
        for entry in range(size):
            value = rows[first + entry, index[word]]
            block[entry, BUCKET_KEY] = directory.mix_word(block[entry, BUCKET_KEY], value)
    for entry in range(size):
        block[entry, SLOT] = slot = directory.home_slot(store, block[entry, BUCKET_KEY])
        directory.prefetch_entry(store, slot)
    return size


@inlined
def find_buckets(
    store: BucketView, rows: Rows, first: int, index: Words, keeps_empty: bool, block: Words
) -> int:
    """Sets LOW and HIGH to the bucket of each row from `first`. Returns the number of entries."""
    count = 0
    for entry in range(home_slots(store, rows, first, index, block)):
        slot, begin, end = directory.locate_from(
            store, block[entry, BUCKET_KEY], block[entry, SLOT]
        )
        directory.prefetch_bucket(store.rows, begin, end)
        block[count, AT], block[count, SLOT] = first + entry, slot
        block[count, LOW], block[count, HIGH] = begin, end
        count += (begin < end) | keeps_empty
    return count


@inlined
def search_each(rows: Rows, block: Words, count: int, hint: int) -> int:
    """Binary-searches each entry's range, into PLACE. Long ranges use and update the hint."""
    lengths = 0
    for entry in range(count):
        low, high = block[entry, LOW], block[entry, HIGH]
        if high - low > _LONG_BUCKET:
            time, seq = block[entry, TARGET_TIME], block[entry, TARGET_SEQ]
            low = high = hint = search_from(rows, low, high, time, seq, hint)
        block[entry, PLACE], block[entry, _LAST] = low, high - 1
        lengths |= high - low
    step = 1 << highest_bit(lengths) if lengths else 0
    while step:
        for entry in range(count):
            row = block[entry, PLACE] + step - 1
            is_inside = row <= block[entry, _LAST]
            row = choose(is_inside, row, 0)
            time, seq = block[entry, TARGET_TIME], block[entry, TARGET_SEQ]
            is_before = is_inside & precedes(rows[row, TIME], rows[row, SEQ], time, seq)
            block[entry, PLACE] += choose(is_before, step, 0)
        step >>= 1
    return hint
