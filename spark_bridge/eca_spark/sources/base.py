"""What every source offers."""

from dataclasses import dataclass
from typing import Protocol

from pyspark.sql import DataFrame, SparkSession

from eca_spark.tasks import Work, parallelism
from eca_storage.history import Selection

_FEWEST_ROWS = 50_000


@dataclass(frozen=True)
class Scan:
    """`read` turns a partition of `frame` into event tables, within the task that uses them."""

    frame: DataFrame
    read: Work
    rows: int  # at most


class Source(Protocol):
    def scan(self, selection: Selection) -> Scan:
        """At least the selected events, and the same ones each time that it is run."""


class SetAsideWarning(UserWarning):
    """Stored events do not fit their types.

    Its arguments are how many, why one does not, and `eca_runner.uneven_rejections` of them.
    """


def task_count(spark: SparkSession, rows: int, most_rows: int) -> int:
    """Enough for every core, unless a task would cost more to start than its rows to read."""
    worthwhile = rows // _FEWEST_ROWS
    return max(-(-rows // most_rows), min(worthwhile, parallelism(spark)) if worthwhile > 1 else 1)
