"""Numbers a DataFrame's rows in their order, and checks seqs that rows already have."""

from itertools import accumulate

from pyspark import StorageLevel
from pyspark.sql import DataFrame, functions

from eca_detectors.errors import EventError

NUMBER = "number"

_ROW_BITS = 33  # monotonically_increasing_id is the partition, and then the row within it.


class NumberedFrame:
    """A DataFrame with a last column `NUMBER`, which counts from 1, and its number of rows."""

    def __init__(self, frame: DataFrame) -> None:
        # Run twice, a query may split and order its rows in two ways. So it is run once, and kept
        # on the executors until nothing refers to it.
        marked = frame.withColumn(NUMBER, functions.monotonically_increasing_id())
        kept = marked.localCheckpoint(eager=True, storageLevel=StorageLevel.DISK_ONLY)
        partition = functions.shiftright(NUMBER, _ROW_BITS).cast("int")
        sizes = {row[0]: row[1] for row in kept.groupBy(partition).count().collect()}
        before = [0, *accumulate(sizes.get(n, 0) for n in range(max(sizes, default=0) + 1))]
        starts = functions.from_json(functions.lit(str(before)), "array<bigint>")
        row = functions.col(NUMBER).bitwiseAND(2**_ROW_BITS - 1)
        self.frame = kept.withColumn(NUMBER, functions.get(starts, partition) + row + 1)
        self.rows = before[-1]


def require_distinct_seqs(frame: DataFrame) -> None:
    for seq, count in frame.groupBy("seq").count().where("count > 1").take(1):
        raise EventError(f"{count} rows have the same seq, {seq}; each event needs its own")
