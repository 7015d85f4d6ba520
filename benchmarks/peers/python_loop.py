"""A plain Python loop for each query, over lists of ints, with dicts and deques."""

from collections import defaultdict, deque

from benchmarks.peers import Run
from benchmarks.workloads import A, Answer, B, C, D, Workload


def _lists(workload: Workload, *names: str) -> list[list[int]]:
    return [workload.columns[name].tolist() for name in names]


def r5(workload: Workload) -> Run:
    columns = _lists(workload, "type", "k", "x", "time")

    def run(window: int = workload.window) -> Answer:
        waiting: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        last_b: dict[int, tuple[int, int] | None] = {}
        sums: dict[int, int] = defaultdict(int)
        count = checksum = 0
        for kind, key, value, time in zip(*columns, strict=True):
            if kind == A:
                waiting[key].append((time, value))
                sums[key] += value
            elif kind == B:
                queue = waiting[key]
                while queue and time - queue[0][0] > window:
                    sums[key] -= queue.popleft()[1]
                last_b[key] = (time, sums[key]) if queue else None
            elif (b := last_b.get(key)) and time - b[0] <= window:
                count += 1
                checksum += b[1]
        return count, checksum

    return run


def seq3(workload: Workload) -> Run:
    kinds, keys = _lists(workload, "type", "k")

    def run(window: int = workload.window) -> Answer:
        a_times: dict[int, deque[int]] = defaultdict(deque)
        b_times: dict[int, deque[int]] = defaultdict(deque)
        count = checksum = 0
        for time, kind in enumerate(kinds):
            if kind > D:
                continue
            key = keys[time]
            if kind == A:
                a_times[key].append(time)
            elif kind == B:
                b_times[key].append(time)
            elif kind == C:
                b_times[key].clear()
            elif seconds := b_times[key]:
                firsts = a_times[key]
                while firsts and time - firsts[0] > window:
                    firsts.popleft()
                while seconds and time - seconds[0] > window:
                    seconds.popleft()
                for b in seconds:
                    for a in firsts:
                        if a > b:
                            break
                        count += 1
                        checksum += time - a
        return count, checksum

    return run


def chronicle(workload: Workload) -> Run:
    columns = _lists(workload, "type", "k", "time")

    def run(window: int = workload.window) -> Answer:
        waiting: dict[int, deque[int]] = defaultdict(deque)
        count = checksum = 0
        for kind, key, time in zip(*columns, strict=True):
            queue = waiting[key]
            if kind == A:
                queue.append(time)
                continue
            while queue:
                span = time - queue.popleft()
                if span <= window:
                    count += 1
                    checksum += span
                    break
        return count, checksum

    return run
