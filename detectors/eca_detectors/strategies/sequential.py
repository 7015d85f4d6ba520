"""Runs one section through the graph on the calling thread.

Only operators with something to do are visited, so a small push costs what it touches, however
many rules there are.
"""

import heapq
import time

from eca_detectors.graph.graph import Graph
from eca_detectors.section import Section
from eca_detectors.strategies.section_size import MIN_SECTION, SectionSizer
from eca_detectors.units import FOREVER
from eca_detectors.values.rows import Rows


class SequentialScheduler:
    def __init__(self, graph: Graph, sizer: SectionSizer) -> None:
        self._graph, self._sizer = graph, sizer
        self.refresh()

    def refresh(self) -> None:
        """Rereads when each operator is due, after something else has run the operators."""
        self._alarms = [
            (due, number) for number, due in enumerate(self._graph.due) if due < FOREVER
        ]
        heapq.heapify(self._alarms)

    def next_due(self) -> int:
        while self._alarms and self._alarms[0][0] != self._graph.due[self._alarms[0][1]]:
            heapq.heappop(self._alarms)
        return self._alarms[0][0] if self._alarms else FOREVER

    def run(self, section: Section) -> set[int]:
        """Processes a section, and returns the numbers of the operators that ran."""
        graph = self._graph
        began = time.thread_time() if section.size >= MIN_SECTION // 2 else None  # a system call
        section.route(graph.router)
        visited = self._woken(section)
        waiting = sorted(visited)
        outputs: dict[int, Rows] = {}
        while waiting:
            number = heapq.heappop(waiting)
            inputs, due, held = graph.inputs[number], graph.due[number], graph.holds[number]
            rows = [outputs.get(each, graph.operators[each].nothing) for each in inputs]
            holds = (graph.holds[each] for each in inputs)
            result = graph.finish(number, graph.step(number, section, rows, holds))
            if graph.due[number] < FOREVER and (
                graph.due[number] != due or due <= section.interval.heartbeat
            ):
                heapq.heappush(self._alarms, (graph.due[number], number))
            if len(result) or held is not graph.holds[number]:
                outputs[number] = result
                for consumer in graph.consumers[number]:
                    if consumer not in visited:
                        visited.add(consumer)
                        heapq.heappush(waiting, consumer)
        if len(self._alarms) > 2 * len(graph.operators) + 64:
            self.refresh()
        if began is not None:
            most_rows = max(map(len, outputs.values()), default=0)
            self._sizer.observe(section.size, time.thread_time() - began, len(visited), most_rows)
        return visited

    def _woken(self, section: Section) -> set[int]:
        graph, heartbeat = self._graph, section.interval.heartbeat
        if heartbeat == FOREVER:
            return set(range(len(graph.operators)))
        woken = {number for code in section.rows_by_type for number in graph.sources.get(code, ())}
        while self.next_due() <= heartbeat:
            woken.add(heapq.heappop(self._alarms)[1])
        return woken
