"""Runs the benchmark suites and prints their tables. docs/benchmarks.md has the method."""

import argparse
import importlib
import os
import time

from benchmarks.suites import Settings

SUITES = ("peers", "threads")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--quick", action="store_true", help="a tenth of the events, one round")
    arguments = parser.parse_args()
    os.environ["POLARS_MAX_THREADS"] = "1"  # read once, when Polars is imported
    for name in arguments.suites or SUITES:
        began = time.perf_counter()
        report = importlib.import_module(f"benchmarks.suites.{name}").run(Settings(arguments.quick))
        print(f"## {name} ({time.perf_counter() - began:.0f} s)\n\n{report.text}\n", flush=True)


if __name__ == "__main__":
    main()
