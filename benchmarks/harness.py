"""Times contenders side by side, and prints what came of it."""

import gc
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
    """Interleaves the rounds, so that a machine that drifts does so for all alike."""
    samples: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            samples[name].append(measure())
    return {name: statistics.median(values) for name, values in samples.items()}


@dataclass(frozen=True)
class Ratio:
    measure: str
    value: float
    aim: float
    at_most: bool = False

    @property
    def is_met(self) -> bool:
        return self.value <= self.aim if self.at_most else self.value >= self.aim


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratio_table(ratios: Iterable[Ratio]) -> str:
    rows = [
        (
            ratio.measure,
            times(ratio.value),
            f"{'at most ' if ratio.at_most else ''}{ratio.aim:g}x",
            "met" if ratio.is_met else "missed",
        )
        for ratio in ratios
    ]
    return markdown_table(["Measure", "Ratio", "Aim", ""], rows)


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def rate(events: int, seconds: float) -> str:
    """Events a second, to three digits."""
    per_second = events / seconds
    return f"{per_second / 1e6:.3g}M" if per_second >= 999_500 else f"{per_second / 1e3:.3g}k"
