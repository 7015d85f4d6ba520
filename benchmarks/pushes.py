"""Times pushes of single events into a detector whose windows are already full."""

import time

from benchmarks.families import Family
from benchmarks.harness import check
from benchmarks.workloads import type_name
from eca import Detector, Event


class SinglePushes:
    """Fills the windows with all but the last `spare` events, then pushes those one by one."""

    def __init__(self, family: Family, spare: int) -> None:
        self._family = family
        self._pushed = family.events - spare
        self._detector = Detector(family.workload.pattern, threads=1)
        self._detector.push(family.workload.table.slice(0, self._pushed))
        self._so_far = family.r5_answer(self._pushed)

    def seconds(self, count: int) -> list[float]:
        """The time of each of the next `count` pushes, whose matches are checked."""
        start, self._pushed = self._pushed, self._pushed + count
        columns = self._family.workload.columns
        rows = (columns[name][start : self._pushed].tolist() for name in ("type", "time", "k", "x"))
        found, checksum = self._so_far
        seconds = []
        for kind, at, key, value in zip(*rows, strict=True):
            event = Event(type_name(kind), at, {"k": key, "x": value})
            began = time.perf_counter()
            matches = self._detector.push(event)
            seconds.append(time.perf_counter() - began)
            found += len(matches)
            checksum += sum(match["s0"] for match in matches)
        self._so_far = self._family.r5_answer(self._pushed)
        check("single pushes", (found, checksum), self._so_far)
        return seconds
