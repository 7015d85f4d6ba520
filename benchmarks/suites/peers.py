"""The engine beside other ways to answer the standard workloads, on one thread each."""

import polars

from benchmarks import page
from benchmarks.harness import Contender, Results, markdown_table, race, rate, times
from benchmarks.peers import duckdb_joins, fused, polars_joins, python_loop
from benchmarks.suites import Settings, engine
from benchmarks.workloads import WORKLOADS, Workload

ENGINE, FUSED, LOOP, POLARS, DUCKDB = "eca", "Fused kernel", "Python loop", "Polars", "DuckDB"
PEERS = {FUSED: fused, LOOP: python_loop, POLARS: polars_joins, DUCKDB: duckdb_joins}


def contenders(workload: Workload) -> dict[str, Contender]:
    peers = {
        name: Contender(getattr(module, workload.name)(workload))
        for name, module in PEERS.items()
        if hasattr(module, workload.name)
    }
    return {ENGINE: engine(workload), **peers}


def run(settings: Settings) -> Results:
    if polars.thread_pool_size() != 1:
        raise RuntimeError("Polars must start with POLARS_MAX_THREADS=1")
    rates = {}
    for workload in map(settings.sized, WORKLOADS):
        seconds = race(contenders(workload), workload.answer, settings.rounds)
        rates[workload.name] = {name: workload.events / each for name, each in seconds.items()}
    return Results(tables(rates), software=page.versions("Polars", "DuckDB"))


def tables(rates: dict[str, dict[str, float]]) -> list[str]:
    """Each contender's events a second on each workload, and the engine's speed over theirs."""
    speeds, gains = [], []
    for name in dict.fromkeys(name for each in rates.values() for name in each):
        cells = [(each[ENGINE], each.get(name)) for each in rates.values()]
        speeds.append([name, *(rate(own, 1) if own else "" for _, own in cells)])
        if name != ENGINE:
            gains.append([name, *(times(ours / own) if own else "" for ours, own in cells)])
    return [
        markdown_table(["Events a second", *rates], speeds),
        markdown_table(["eca's speed against", *rates], gains),
    ]
