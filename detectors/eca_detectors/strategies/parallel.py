"""Runs sections through the graph on several threads: PPS, UPS, and their hybrid.

The unit of work is one operator's step on one section. It is ready once its inputs have given that
section, which is their common heartbeat, and the operator has had the section before.

Under PPS an operator is a stage. It finishes a section before it takes the next, and the stages
work on different sections at once. Under UPS it takes sections in turn only to add them to its
buffers, and several threads then probe those at once, each for its own slice of the arrivals. In
both, a thread carries the section that it has in its cache towards the root as far as it can.

Only a few sections are under way at a time, which bounds the queues between the operators.
"""

import heapq
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from eca_detectors.graph.graph import Graph
from eca_detectors.section import Section
from eca_detectors.strategies.pace import Pace
from eca_detectors.strategies.planner import Strategy
from eca_detectors.values.rows import Rows

_ROUTING = -1
_SECTIONS_PER_THREAD = 2


@dataclass
class _Flight:
    """A section under way."""

    section: Section
    missing: list[int]  # for each operator, how many things it still waits for
    unfinished: int
    given: dict[int, tuple[Rows, Rows | None]] = field(default_factory=dict)  # rows and holds
    seconds: float = 0.0
    steps: int = 0


class Parallel:
    """One run over some sections."""

    def __init__(
        self, graph: Graph, strategies: Sequence[Strategy], pace: Pace, sections: Iterator[Section]
    ) -> None:
        self._graph, self._strategies, self._pace, self._sections = (
            graph,
            strategies,
            pace,
            sections,
        )
        self._origins = [number for number, inputs in enumerate(graph.inputs) if not inputs]
        self._flights: dict[int, _Flight] = {}
        self._begun = 0
        self._turns = [0] * len(graph.operators)  # the section that each operator takes next
        self._ready: list[tuple[int, int]] = []  # sections and operators
        self._changed = threading.Condition(threading.Lock())
        self._error: BaseException | None = None

    def run(self, threads: int) -> None:
        """Threads last for one run, so nothing is left to go wrong under `fork`."""
        self._threads, self._most_flights = threads, _SECTIONS_PER_THREAD * threads
        helpers = [threading.Thread(target=self._work, name="eca") for _ in range(threads - 1)]
        for helper in helpers:
            helper.start()
        self._work()
        for helper in helpers:
            helper.join()
        if self._error is not None:
            raise self._error

    def _work(self) -> None:
        try:
            task = None
            while task := task or self._next_task():
                task = self._do(*task)
        except BaseException as error:
            with self._changed:
                self._error = self._error or error
                self._changed.notify_all()

    def _next_task(self) -> tuple[int, int] | None:
        with self._changed:
            while self._error is None:
                if self._ready:
                    return heapq.heappop(self._ready)
                if self._may_begin() and self._begin():
                    return self._begun - 1, _ROUTING
                if not self._flights:
                    break
                self._changed.wait()
        return None

    def _may_begin(self) -> bool:
        """The first sections are small, so more of them would only delay the pace's rise."""
        landed = self._begun - len(self._flights)
        return len(self._flights) < min(self._most_flights, self._threads + landed)

    def _begin(self) -> bool:
        section = next(self._sections, None)
        if section is not None:
            missing = [
                (len(set(inputs)) or 1) + (turn != self._begun)
                for inputs, turn in zip(self._graph.inputs, self._turns, strict=True)
            ]
            self._flights[self._begun] = _Flight(section, missing, len(missing) + 1)
            self._begun += 1
        return section is not None

    def _do(self, index: int, number: int) -> tuple[int, int] | None:
        """Returns the thread's next task on the same section, if one has become ready."""
        flight, began = self._flights[index], time.thread_time()
        turn_passed = worked = True
        if number == _ROUTING:
            flight.section.route(self._graph.router)
        else:
            turn_passed, worked = self._step(index, number)
        seconds = time.thread_time() - began
        with self._changed:
            flight.seconds += seconds
            flight.steps += worked
            following = self._origins if number == _ROUTING else self._graph.consumers[number]
            freed = [(index, each) for each in following if _count_down(flight, each)]
            if not turn_passed:
                self._pass_turn(index, number)
            self._offer(freed[1:])
            self._land(index)
        return freed[0] if freed and self._error is None else None

    def _step(self, index: int, number: int) -> tuple[bool, bool]:
        """Returns whether the operator's turn has been passed on, and whether it had rows."""
        graph, flight = self._graph, self._flights[index]
        inputs = [flight.given[each] for each in graph.inputs[number]]
        rows = [rows for rows, _ in inputs]
        result = graph.step(number, flight.section, rows, (holds for _, holds in inputs))
        holds = graph.holds[number]
        shares = callable(result) and self._strategies[number] in (Strategy.UPS, Strategy.GPU)
        if shares:
            with self._changed:
                self._pass_turn(index, number)
        flight.given[number] = graph.finish(number, result), holds
        return shares, callable(result) or any(map(len, rows))

    def _pass_turn(self, index: int, number: int) -> None:
        self._turns[number] = index + 1
        if index + 1 in self._flights and _count_down(self._flights[index + 1], number):
            self._offer([(index + 1, number)])

    def _offer(self, tasks: list[tuple[int, int]]) -> None:
        for task in tasks:
            heapq.heappush(self._ready, task)
        self._changed.notify(len(tasks))

    def _land(self, index: int) -> None:
        flight = self._flights[index]
        flight.unfinished -= 1
        if not flight.unfinished:
            del self._flights[index]
            most_rows = max((len(rows) for rows, _ in flight.given.values()), default=0)
            self._pace.observe(flight.section.size, flight.seconds, flight.steps, most_rows)
            self._changed.notify_all()


def _count_down(flight: _Flight, number: int) -> bool:
    flight.missing[number] -= 1
    return not flight.missing[number]
