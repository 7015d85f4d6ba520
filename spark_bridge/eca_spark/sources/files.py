"""Event files, which executors read with the code that `detect` uses."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from eca_detectors.plan import Plan
from eca_reading import event_files
from eca_reading.event_files import Part
from eca_spark.sources.base import Scan, task_count
from eca_spark.sources.row_groups import narrowed
from eca_spark.tasks import spread
from eca_storage.history import Selection

_TASK_ROWS = 2_000_000


class FileSource:
    def __init__(self, spark: SparkSession, plan: Plan, parts: Sequence[Part]) -> None:
        self._spark, self._plan, self._parts = spark, plan, parts

    def scan(self, selection: Selection) -> Scan:
        parts = [kept for part in self._parts for kept in narrowed(part, selection)]
        frame, read = spread(self._spark, bundles(self._spark, parts), partial(_read, self._plan))
        return Scan(frame, read, sum(part.piece.rows for part in parts))


def bundles(spark: SparkSession, parts: Sequence[Part]) -> list[list[Part]]:
    """Neighbours together, so that a folder of small files does not take a task for each."""
    rows = sum(part.piece.rows for part in parts)
    tasks, before = task_count(spark, rows, _TASK_ROWS), 0
    bundled: dict[int, list[Part]] = {}
    for part in parts:
        middle = before + part.piece.rows // 2
        bundled.setdefault(middle * tasks // max(rows, 1), []).append(part)
        before += part.piece.rows
    return list(bundled.values())


def _read(plan: Plan, parts: list[Part]) -> Iterator[pa.Table]:
    for part in parts:
        yield from event_files.read_events(part, plan)
