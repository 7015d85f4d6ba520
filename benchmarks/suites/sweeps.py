"""The engine against automata (AIP), on the parameter sweeps of Cugola and Margara, for tuning.

Each sweep changes one parameter of r5, with `Last` steps and with `Each` steps. In the last sweep
an event concerns a tenth of the rules.

As published, AIP has no index on keys, so its cost grows with the window, and much of the engine's
gain comes from its index. AIP gets each rule's events already filtered, while the engine's time
includes compiling the rules and routing the events.
"""

from dataclasses import replace
from functools import cache

from benchmarks.families import Family
from benchmarks.harness import Contender, Results, markdown_table, race, times
from benchmarks.peers import aip
from benchmarks.suites import Settings, engine

EVENTS = 200_000
SWEEPS = {
    "Sequence length": [{"length": length} for length in (2, 3, 4, 5)],
    "Window": [{"window": window} for window in (1_000, 10_000, 100_000)],
    "Key values": [{"keys": keys} for keys in (25_000, 50_000, 100_000)],
    "Aggregates": [{"aggregates": aggregates} for aggregates in (0, 1, 3)],
    "Rules": [{"rules": rules, "groups": 10} for rules in (10, 50, 100)],
}


def run(settings: Settings) -> Results:
    @cache  # most sweeps pass through the base case
    def cells(family: Family) -> list[str]:
        family = replace(family)  # so that the cache does not keep its events
        contenders = {"AIP": Contender(aip.load(family)), "eca": engine(family.workload)}
        seconds = race(contenders, rounds=settings.rounds)
        costs = [f"{each / family.events * 1e9:,.0f}" for each in seconds.values()]
        return [*costs, times(seconds["AIP"] / seconds["eca"])]

    rows = []
    for sweep, points in SWEEPS.items():
        for point in points:
            family = Family(settings.count(EVENTS), **point)
            label = f"{sweep}: {next(iter(point.values())):,}"
            rows.append([label, *cells(family), *cells(replace(family, each=True))])
    columns = [f"`{policy}`: {of}" for policy in ("Last", "Each") for of in ("AIP", "eca", "gain")]
    return Results(diagnostics=[markdown_table(["Nanoseconds an event", *columns], rows)])
