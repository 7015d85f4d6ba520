"""Times contenders side by side, checks their answers, and formats the results as tables."""

import gc
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

ROUNDS = 5


def _as_is(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Contender:
    """`run` is timed. `answer` turns what it returns into what is checked, and is not timed."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any] = _as_is


def race(
    contenders: Mapping[str, Contender], expected: Any = None, rounds: int = ROUNDS
) -> dict[str, float]:
    """Each contender's median seconds over interleaved rounds, after one that warms up and checks.

    Without `expected`, all must give the first one's answer.
    """
    for name, contender in contenders.items():
        answer = contender.answer(contender.run())
        expected = answer if expected is None else expected
        check(name, answer, expected)
    return medians({name: timed(each.run) for name, each in contenders.items()}, rounds)


def check(name: str, answer: Any, expected: Any) -> None:
    if answer != expected:
        raise AssertionError(f"{name} gave {answer}, not {expected}")


def timed(
    run: Callable[[], Any], clock: Callable[[], float] = time.perf_counter
) -> Callable[[], float]:
    def seconds() -> float:
        gc.collect()
        began = clock()
        result = run()
        elapsed = clock() - began
        del result  # freeing it is not part of the work
        return elapsed

    return seconds


def medians(measures: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """Each measure's median. Rounds are interleaved, so that drift affects all of them alike."""
    samples: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            samples[name].append(measure())
    return {name: statistics.median(values) for name, values in samples.items()}


class Ratio(NamedTuple):
    measure: str
    value: float


class Results(NamedTuple):
    """What a benchmark prints. `diagnostics` are for tuning, and are not stored in the docs."""

    tables: Sequence[str] = ()
    diagnostics: Sequence[str] = ()
    software: Sequence[str] = ()  # the versions of what only this benchmark uses


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratio_table(ratios: Iterable[Ratio]) -> str:
    return markdown_table(["Comparison", "Ratio"], [(name, times(value)) for name, value in ratios])


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def rate(events: int, seconds: float) -> str:
    """Events a second, to three digits."""
    per_second = events / seconds
    return f"{per_second / 1e6:.3g}M" if per_second >= 999_500 else f"{per_second / 1e3:.3g}k"
