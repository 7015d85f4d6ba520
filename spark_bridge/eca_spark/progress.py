"""Reports the progress of Spark's running jobs, for a progress bar."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

Listener = Callable[[int, int], None]
"""Takes the number of tasks that are done, and of all."""

_INTERVAL = 0.2  # seconds


@contextmanager
def report_progress(spark: SparkSession, listener: Listener) -> Iterator[None]:
    """Calls `listener` while the block runs. A classic session is polled; Connect calls back."""
    if hasattr(spark, "_jsc"):
        done = threading.Event()
        thread = threading.Thread(target=_poll, args=(spark, listener, done), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        return

    def handle(stages: Any, **_: Any) -> None:
        if stages:
            listener(sum(s.num_completed_tasks for s in stages), sum(s.num_tasks for s in stages))

    handler: Any = handle
    spark.registerProgressHandler(handler)
    try:
        yield
    finally:
        spark.removeProgressHandler(handler)


def _poll(spark: SparkSession, listener: Listener, done: threading.Event) -> None:
    tracker = spark.sparkContext.statusTracker()
    with suppress(Py4JError, OSError):  # Whoever runs the job learns that the JVM has gone.
        while not done.wait(_INTERVAL):
            stages = [
                s for each in tracker.getActiveStageIds() if (s := tracker.getStageInfo(each))
            ]
            if stages:
                listener(sum(s.numCompletedTasks for s in stages), sum(s.numTasks for s in stages))
