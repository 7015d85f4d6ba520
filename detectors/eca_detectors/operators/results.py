"""Forms results from pairs of an arrival and a candidate, one word of all of them at a time."""

from eca_detectors.native.jit import inlined
from eca_detectors.native.memory import choose, stack_array
from eca_detectors.operators.candidates import UNBOUNDED, Criteria
from eca_detectors.state.lookups import BLOCK
from eca_detectors.values.rows import NO_SOURCE, NULL, Rows, Words, precedes

MOST_PAIRS = BLOCK  # room for one pair from each of its arrivals
ARRIVED, FOUND = range(2)

new_pairs = stack_array(MOST_PAIRS, 2)


@inlined
def write_results(
    criteria: Criteria, rows: Rows, run: Rows, pairs: Words, count: int, out: Rows, first: int
) -> None:
    """Without a candidate (0), the words that it would have given are NULL."""
    for word in range(len(criteria.sources)):
        source = criteria.sources[word]
        if source > NO_SOURCE:
            for pair in range(count):
                out[first + pair, word] = rows[pairs[pair, ARRIVED], source]
        elif source < NO_SOURCE:
            for pair in range(count):
                out[first + pair, word] = run[pairs[pair, FOUND], NO_SOURCE - 1 - source]
        else:
            for pair in range(count):
                out[first + pair, word] = NULL
    if criteria.result_start != UNBOUNDED:
        for pair in range(count):
            at, found = pairs[pair, ARRIVED], pairs[pair, FOUND]
            time, seq = (
                run[found, criteria.candidate_start],
                run[found, criteria.candidate_start + 1],
            )
            own_time, own_seq = rows[at, criteria.start], rows[at, criteria.start + 1]
            is_earlier = precedes(time, seq, own_time, own_seq)
            out[first + pair, criteria.result_start] = min(time, own_time)
            out[first + pair, criteria.result_start + 1] = choose(is_earlier, seq, own_seq)
