"""`Scan` on the queries of Mayer et al.: against plain Python, and with speculation."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

import eca
from benchmarks import page
from benchmarks.harness import Contender, Results, check, markdown_table, race, rate, times
from benchmarks.quotes import Query, Quotes, q1, q2, q3
from benchmarks.suites import Settings
from eca_detectors.operators.scan.operator import Scanner
from eca_detectors.operators.scan.speculation.markov import MarkovModel
from eca_detectors.operators.scan.speculation.speculator import SpeculationStats

PAPER_QUOTES, NEAR_QUOTES = 500_000, 100_000
VERSIONS = (2, 4, 8, 16, 32)
MODELS = {"Markov": None, "0%": 0.0, "50%": 0.5, "100%": 1.0}


@dataclass(frozen=True)
class Measurement:
    query: Query
    quotes: Quotes
    is_scan_bound: bool
    completion: float
    answer: tuple[int, int]
    seconds: dict[str, float]


def cases(settings: Settings) -> Iterator[tuple[Query, Quotes, bool]]:
    """Sizes at which about 100%, 50% and 10% of the windows match.

    The index answers the paper's queries a block at a time. Only a term between two events, as in
    "Q1 near", must be tested on each quote of each window, which makes the scan the main cost.
    """
    paper, near = Quotes(settings.count(PAPER_QUOTES)), Quotes(settings.count(NEAR_QUOTES))
    for query in (*map(q1, (40, 2000, 3100)), *map(q2, (1, 0.3, 0.09)), *map(q3, (10, 250, 430))):
        yield query, paper, False
    for size in 2, 8, 13:
        yield q1(size, near=True), near, True


def answer_of(matches: Any) -> tuple[int, int]:
    """How many, and the sum of the seqs that they bind."""
    chunks = matches.to_arrow()["bindings"].chunks
    return len(matches), sum(pc.sum(chunk.items.flatten()).as_py() or 0 for chunk in chunks)


def measure(query: Query, quotes: Quotes, is_scan_bound: bool, rounds: int) -> Measurement:
    def engine(strategy: str, threads: int) -> Contender:
        return Contender(
            lambda: eca.detect(query.pattern, quotes.table, strategy=strategy, threads=threads),
            answer_of,
        )

    def python_answer(found: tuple[list[list[int]], int]) -> tuple[int, int]:
        return len(found[0]), sum(sum(taken) + len(taken) for taken in found[0])

    found = matches, windows = query.in_python(quotes.rows)
    contenders = {
        "Python": Contender(lambda: query.in_python(quotes.rows), python_answer),
        "sequential": engine("sequential", 1),
        "speculative": engine("speculative", 2),
        "auto": engine("auto", 2),
    }
    answer = python_answer(found)
    seconds = race(contenders, answer, rounds)
    return Measurement(query, quotes, is_scan_bound, len(matches) / windows, answer, seconds)


def counts_of(result: Measurement, versions: int, fixed: float | None) -> SpeculationStats:
    detector = eca.Detector(result.query.pattern, strategy="speculative", threads=versions)
    (scanner,) = (each for each in detector._engine._graph.operators if isinstance(each, Scanner))
    assert scanner.speculator is not None
    scanner.speculator.model = MarkovModel(fixed)
    parts = answer_of(detector.push(result.quotes.table)), answer_of(detector.close())
    check(result.query.name, tuple(map(sum, zip(*parts, strict=True))), result.answer)
    return scanner.speculator.counts


def speeds(results: list[Measurement]) -> str:
    def row(result: Measurement) -> list[str]:
        python, alone, *others = result.seconds.values()
        rates = [rate(result.quotes.count, seconds) for seconds in (python, alone)]
        gains = [times(alone / seconds) for seconds in others]
        completion = f"{result.completion:.0%}"
        return [result.query.name, completion, *rates, times(python / alone), *gains]

    header = ["Quotes a second", "Completed", "Python", "eca", "Gain", "`speculative`", "`auto`"]
    return markdown_table(header, map(row, results))


def useful_work(results: list[Measurement]) -> str:
    """The share of speculative work that belonged to confirmed windows, with k versions at once.

    It is counted, not timed, so it needs no k cores. It varies a little with the input's sections.
    """

    def row(result: Measurement, model: str) -> list[str]:
        counts = [counts_of(result, versions, MODELS[model]) for versions in VERSIONS]
        shares = [f"{c.useful_pieces / c.pieces:.0%}" if c.pieces else "none run" for c in counts]
        return [result.query.name, model, *shares]

    header = ["Useful work", "Guesses by", *(f"k = {versions}" for versions in VERSIONS)]
    rows = [
        row(result, model)
        for result in results
        for model in (MODELS if result.is_scan_bound else ["Markov"])
    ]
    return markdown_table(header, rows)


def run(settings: Settings) -> Results:
    results = [measure(*case, settings.rounds) for case in cases(settings)]
    return Results([speeds(results)], [useful_work(results)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.scan", description=__doc__)
    page.add_modes(parser)
    arguments = parser.parse_args()
    page.publish("scan", run(Settings(arguments.quick)), arguments.write)
