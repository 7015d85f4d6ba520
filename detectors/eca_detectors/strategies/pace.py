"""The heartbeat's rate: how many events a section holds.

Too few, and Python's cost of a step outweighs the kernel's. Too many, and the rows between
operators overflow the caches, and threads wait for the first and the last section. What an event
costs cannot be known beforehand, so the rate follows the time that steps have taken: their
thread's own time, since on a busy machine smaller sections would only make matters worse.
"""

_STEP_SECONDS = 0.004
_DEVICE_SECONDS = 0.02  # a step on a GPU costs many launches and copies, however few its rows
_MOST_ROWS = 1 << 18
SMALLEST, _FIRST, _LARGEST = 16, 1024, 1 << 20
_LARGEST_CHANGE = 16.0
_SECTIONS_EACH, _SHORTEST_PART = 3, 4


class Pace:
    def __init__(self, event_types: int = 1) -> None:
        self.size = min(_FIRST * max(event_types, 1), _LARGEST)
        self.on_device: set[object] = set()  # the operators that are on a GPU

    def spread(self, events: int, threads: int) -> tuple[int, int]:
        """How many threads that many events can keep busy, and the largest section for them.

        Threads need several sections each, or some stand idle at both ends; but starting them costs
        more than a short one gains.
        """
        least = max(self.size // _SHORTEST_PART, 1)
        threads = min(threads, events // least or 1)
        return threads, max(events // (threads * _SECTIONS_EACH), least) if threads > 1 else events

    def observe(self, events: int, seconds: float, steps: int, rows: int) -> None:
        """Of one section: its steps' time together, and the most rows that one of them gave."""
        wanted = max(steps, 1) * _STEP_SECONDS + min(len(self.on_device), steps) * _DEVICE_SECONDS
        factor = min(wanted / max(seconds, 1e-9), _MOST_ROWS / max(rows, 1))
        factor = min(max(factor, 1 / _LARGEST_CHANGE), _LARGEST_CHANGE)
        size = min(max(int(events * factor), SMALLEST), _LARGEST)
        # One that was cut short has more overhead for each event, so it is no reason to shrink.
        self.size = max(size, self.size) if 2 * events < self.size and factor > 1 else size
