"""The engine beside other ways to answer the standard workloads, on one thread each."""

import polars

from benchmarks import page
from benchmarks.harness import Contender, Ratio, markdown_table, race, rate, ratio_table
from benchmarks.peers import duckdb_joins, fused, polars_joins, python_loop
from benchmarks.suites import Settings, engine
from benchmarks.workloads import WORKLOADS, Workload

ENGINE, FUSED, LOOP, POLARS, DUCKDB = "eca", "Fused kernel", "Python loop", "Polars", "DuckDB"
PEERS = {FUSED: fused, LOOP: python_loop, POLARS: polars_joins, DUCKDB: duckdb_joins}

# The workload, the peers of which the fastest counts, and the engine's aim against that one.
AIMS = [
    ("r5", [LOOP], 5),
    ("r5", [POLARS, DUCKDB], 2),
    ("seq3", [LOOP], 2),
    ("seq3", [POLARS], 1),
    ("chronicle", [LOOP], 4),
    ("chronicle", [FUSED], 0.3),
]


def versions() -> list[str]:
    return page.versions("Polars", "DuckDB")


def contenders(workload: Workload) -> dict[str, Contender]:
    peers = {
        name: Contender(getattr(module, workload.name)(workload))
        for name, module in PEERS.items()
        if hasattr(module, workload.name)
    }
    return {ENGINE: engine(workload), **peers}


def run(settings: Settings) -> list[str]:
    if polars.thread_pool_size() != 1:
        raise RuntimeError("Polars must start with POLARS_MAX_THREADS=1")
    rates = {}
    for workload in map(settings.sized, WORKLOADS):
        seconds = race(contenders(workload), workload.answer, settings.rounds)
        rates[workload.name] = {name: workload.events / each for name, each in seconds.items()}
    return tables(rates, AIMS)


def tables(
    rates: dict[str, dict[str, float]], aims: list[tuple[str, list[str], float]]
) -> list[str]:
    names = dict.fromkeys(name for each in rates.values() for name in each)
    rows = [
        [name, *(rate(each[name], 1) if name in each else "" for each in rates.values())]
        for name in names
    ]
    ratios = [
        Ratio(
            f"{workload} against {'the faster of ' * (len(peers) > 1)}{' and '.join(peers)}",
            rates[workload][ENGINE] / max(rates[workload][peer] for peer in peers),
            aim,
        )
        for workload, peers, aim in aims
    ]
    return [markdown_table(["Events a second", *rates], rows), ratio_table(ratios)]
