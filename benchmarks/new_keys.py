"""r5 over a stream whose keys keep changing: `python -m benchmarks.new_keys EVENTS`.

It prints the answer, the seconds spent in pushes, and the peak memory of its process, as JSON.
"""

import json
import re
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.workloads import R5, table_of
from eca import Detector

BATCH = 100_000
EVENTS_A_KEY = 8
KEYS_IN_USE = 10_000


def batches(events: int) -> Iterator[dict[str, np.ndarray]]:
    random = np.random.default_rng(1)
    for start in range(0, events, BATCH):
        times = np.arange(start, min(start + BATCH, events))
        yield {
            "type": random.integers(0, R5.types, len(times)),
            "k": times // EVENTS_A_KEY + random.integers(0, KEYS_IN_USE, len(times)),
            "x": random.integers(1, 50_001, len(times)),
            "time": times,
        }


def peak_bytes() -> int:
    # On Linux, getrusage would also count the process that started this one.
    status = Path("/proc/self/status")
    if status.exists():
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status.read_text())[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def stream(events: int) -> dict[str, float]:
    detector = Detector(R5.pattern, threads=1)
    count = checksum = seconds = 0
    for columns in batches(events):
        table = table_of(columns, R5.types)
        began = time.perf_counter()
        matches = detector.push(table)
        seconds += time.perf_counter() - began
        found, total = R5.answer_of(matches)
        count, checksum = count + found, checksum + total
    return {"count": count, "checksum": checksum, "seconds": seconds, "peak": peak_bytes()}


if __name__ == "__main__":
    stream(3 * BATCH)  # loads the kernels
    print(json.dumps(stream(int(sys.argv[1]))))
