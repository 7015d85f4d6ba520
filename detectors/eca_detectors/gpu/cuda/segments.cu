// Searches, sorts and merges the rows of gpu/segments.py.
//
// Rows are ordered by their bucket (the key and the indexed words), and then by position. Sorting and
// merging need no barrier, since each thread finds the place of its own row by binary search.

// A position in the bucket of `row`, which has the bucket's indexed words at the offsets `indexed`.
struct Target {
    const word* row;
    const List& indexed;
    word time, seq;
};

struct Range {
    word low, high;

    __device__ word in_turn(word turn, bool backward) const {
        return backward ? high - 1 - turn : low + turn;
    }
};

__device__ inline const SegmentView& segment_of(const StoreView& store, word number) {
    return ((const SegmentView*)&store.segments[0])[number];
}

__device__ inline word segment_count(const StoreView& store) {
    return store.segments.count / (word)(sizeof(SegmentView) / sizeof(word));
}

__device__ inline const SegmentView& segment_in_turn(const StoreView& store, word turn, bool backward) {
    return segment_of(store, Range{0, segment_count(store)}.in_turn(turn, backward));
}

__device__ inline const word* row_of(const StoreView& store, const SegmentView& segment, word number) {
    return (const word*)segment.rows + number * store.width;
}

__device__ inline bool lies_before(const word* row, const List& indexed, const Target& target) {
    if (row[KEY] != target.row[KEY]) return row[KEY] < target.row[KEY];
    for (word at = 0; at < indexed.count; ++at) {
        word own = row[indexed[at]], wanted = target.row[target.indexed[at]];
        if (own != wanted) return own < wanted;
    }
    return precedes(row[TIME], row[SEQ], target.time, target.seq);
}

// How many of the sorted rows lie before the target.
__device__ inline word rank_of(
    const Target& target, const StoreView& store, const word* rows, word count
) {
    word low = 0, high = count;
    while (low < high) {
        word middle = (low + high) >> 1;
        bool is_before = lies_before(rows + middle * store.width, store.indexed, target);
        if (is_before) low = middle + 1; else high = middle;
    }
    return low;
}

// A segment's rows from one target up to, and without, another in the same bucket.
__device__ inline Range rows_between(
    const StoreView& store, const SegmentView& segment, const Target& from, const Target& to
) {
    if (segment.newest < from.time || segment.oldest > to.time) return {0, 0};
    const word* rows = row_of(store, segment, 0);
    word high = rank_of(to, store, rows, segment.size);
    return {rank_of(from, store, rows, high), high};
}

// How many of other sorted rows go before a row. On a tie, the older goes first.
__device__ inline word going_before(
    const word* row, const StoreView& store, const word* others, word count, bool are_older
) {
    return rank_of({row, store.indexed, row[TIME], row[SEQ] + are_older}, store, others, count);
}

// Merges every SORT_FAN_IN sorted blocks of `block` rows. A thread takes a row.
extern "C" __global__ void merge_blocks(
    word threads, const StoreView* store, const word* rows, word block, word* out
) {
    word at = thread_number(), width = store->width;
    if (at >= threads) return;
    const word* row = rows + at * width;
    word own = at - at % block, first = at - at % (block * SORT_FAN_IN);
    word end = smaller(first + block * SORT_FAN_IN, threads), place = first + at - own;
    for (word other = first; other < end; other += block) {
        if (other == own) continue;
        word count = smaller(block, end - other);
        place += going_before(row, *store, rows + other * width, count, other < own);
    }
    copy_words(out + place * width, row, width);
}

// A thread takes a row of either.
extern "C" __global__ void merge_segments(
    word threads, const StoreView* store, const word* older, word older_count, const word* newer,
    word* out
) {
    word at = thread_number(), width = store->width;
    if (at >= threads) return;
    bool is_newer = at >= older_count;
    word own = is_newer ? at - older_count : at;
    const word* row = (is_newer ? newer : older) + own * width;
    word before = is_newer ? going_before(row, *store, older, older_count, true)
                           : going_before(row, *store, newer, threads - older_count, false);
    copy_words(out + (own + before) * width, row, width);
}
