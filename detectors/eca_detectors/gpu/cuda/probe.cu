// One step of a probe, as in operators/step.py: count, (prefix sum,) fill.
//
// A thread takes an arrival, which is a terminator or a partial sequence. If those are too few to
// fill the device, each one's candidates are cut into `slices`, and a thread takes one slice.
// Results are placed by arrival, then slice, then candidate, which is the order that the CPU gives.

struct Share {
    const word* arrival;
    word slice, slices;
    word slot;  // its place in `counts` and `firsts`
};

// Neighbouring threads take the same slice of neighbouring arrivals, and so read nearby rows.
__device__ inline Share share_of(word threads, const word* rows, word width, word slices) {
    word arrivals = threads / slices;
    word at = thread_number() % arrivals, slice = thread_number() / arrivals;
    return {rows + at * width, slice, slices, at * slices + slice};
}

__device__ inline Target upper_bound(const Criteria& criteria, const word* arrival) {
    word seq = criteria.edge == BEFORE_TIME ? NULL_WORD
        : criteria.edge == UP_TO_TIME ? DEADLINE + 1
        : arrival[criteria.upper + 1] + (criteria.edge == UP_TO_POSITION);
    return {arrival, criteria.indexed, arrival[criteria.upper] + criteria.delay, seq};
}

__device__ inline Target lower_bound(const Criteria& criteria, const word* arrival, word upper) {
    word time = larger(upper - criteria.gap, arrival[TIME] - criteria.within);
    if (criteria.lower == UNBOUNDED || arrival[criteria.lower] < time) {
        return {arrival, criteria.indexed, time, NULL_WORD};
    }
    word seq = arrival[criteria.lower + 1] + criteria.lower_excluded;
    return {arrival, criteria.indexed, arrival[criteria.lower], seq};
}

// Which of an arrival's rows in range a share tests, counted in the order of testing.
__device__ inline Range slice_of(
    const Share& share, const StoreView& store, const Target& from, const Target& to
) {
    if (share.slices == 1) return {0, LARGEST_WORD};
    word total = 0;
    for (word number = 0; number < segment_count(store); ++number) {
        Range range = rows_between(store, segment_of(store, number), from, to);
        total += range.high - range.low;
    }
    return {total * share.slice / share.slices, total * (share.slice + 1) / share.slices};
}

__device__ inline bool share_events(const Criteria& criteria, const word* one, const word* other) {
    for (word mine = 0; mine < criteria.bindings.count; mine += BINDING_WORDS) {
        word seq = one[criteria.bindings[mine]];
        for (word theirs = 0; theirs < criteria.candidate_bindings.count; theirs += BINDING_WORDS) {
            if (seq != NULL_WORD && seq == other[criteria.candidate_bindings[theirs]]) return true;
        }
    }
    return false;
}

// Gives `take` the share's candidates until it returns false, and counts the rows that it examines.
// Returns whether a test gave up.
template <class Take>
__device__ inline bool for_each_candidate(
    const Criteria& criteria, const word* program, const StoreView& store, const Share& share,
    word& examined, Take take
) {
    word registers[MAX_REGISTERS * REGISTER_WORDS];
    Machine machine = {program, share.arrival, registers, false};
    Target to = upper_bound(criteria, share.arrival);
    Target from = lower_bound(criteria, share.arrival, to.time);
    Range slice = slice_of(share, store, from, to);
    word earliest_start = share.arrival[TIME] - criteria.within, segments = segment_count(store);
    for (word turn = 0, seen = 0; turn < segments && seen < slice.high; ++turn) {
        const SegmentView& segment = segment_in_turn(store, turn, criteria.backward);
        Range range = rows_between(store, segment, from, to);
        word stop = smaller(range.high - range.low, slice.high - seen);
        for (word at = larger(slice.low - seen, 0); at < stop; ++at) {
            const word* row = row_of(store, segment, range.in_turn(at, criteria.backward));
            ++examined;
            bool is_candidate = passes(machine, row)
                && row[criteria.candidate_start] >= earliest_start
                && !share_events(criteria, share.arrival, row);
            if (is_candidate && !take(row)) return machine.gave_up;
        }
        seen += range.high - range.low;
    }
    return machine.gave_up;
}

// Without a candidate, the words that it would have given are null.
__device__ inline void write_result(
    const Criteria& criteria, word* out, const word* arrival, const word* candidate
) {
    for (word at = 0; at < criteria.sources.count; ++at) {
        word source = criteria.sources[at];
        out[at] = source > NO_SOURCE ? arrival[source]
            : source < NO_SOURCE && candidate ? candidate[NO_SOURCE - 1 - source]
            : NULL_WORD;
    }
    if (criteria.result_start == UNBOUNDED) return;
    const word *start = candidate + criteria.candidate_start, *own = arrival + criteria.start;
    if (precedes(start[TIME], start[SEQ], own[TIME], own[SEQ])) {
        copy_words(out + criteria.result_start, start, 2);
    }
}

// Counts each share's candidates, up to one unless the step takes each, and notes the first.
extern "C" __global__ void count_candidates(
    word threads, const Criteria* criteria, const word* program, const StoreView* store,
    const word* rows, word width, word slices, word* counts, word* firsts, word* work,
    word* gave_up
) {
    if (thread_number() >= threads) return;
    Share share = share_of(threads, rows, width, slices);
    word count = 0, first = 0, examined = share.slice == 0;  // Finding the range counts as one.
    auto note = [&](const word* candidate) {
        if (!count++) first = (word)candidate;
        return criteria->pick == EACH;
    };
    if (for_each_candidate(*criteria, program, *store, share, examined, note)) *gave_up = 1;
    counts[share.slot] = count, firsts[share.slot] = first, work[share.slot] = examined;
}

// For a step that takes one candidate: leaves an arrival's result, if any, to its first slice.
extern "C" __global__ void choose_candidate(
    word threads, word role, word slices, word* counts, word* firsts
) {
    if (thread_number() >= threads) return;
    word own = thread_number() * slices, chosen = 0;
    for (word slot = own; slot < own + slices; ++slot) {
        if (!chosen) chosen = firsts[slot];
        counts[slot] = 0;
    }
    counts[own] = (role & (chosen ? BIND : FORBID)) != 0, firsts[own] = chosen;
}

// Writes the results numbered from `begin` up to `end`. `ends` is the prefix sum of the counts.
extern "C" __global__ void fill_results(
    word threads, const Criteria* criteria, const word* program, const StoreView* store,
    const word* rows, word width, word slices, const word* ends, const word* firsts,
    word begin, word end, word* out
) {
    if (thread_number() >= threads) return;
    Share share = share_of(threads, rows, width, slices);
    word next = share.slot ? ends[share.slot - 1] : 0, stop = smaller(ends[share.slot], end);
    if (stop <= larger(next, begin)) return;
    auto write = [&](const word* candidate) {
        word place = (next - begin) * criteria->sources.count;
        if (next >= begin) write_result(*criteria, out + place, share.arrival, candidate);
        return ++next < stop;
    };
    if (stop - next == 1) {
        write((const word*)firsts[share.slot]);
    } else {
        word examined = 0;
        for_each_candidate(*criteria, program, *store, share, examined, write);
    }
}
