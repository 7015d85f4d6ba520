"""The standard workloads, written by hand for other tools.

A peer module has a function named after each workload that it can express. The function loads the
events, which is not timed, and returns the `Run` that is.
"""

from collections.abc import Callable

from benchmarks.workloads import Answer

Run = Callable[[], Answer]
