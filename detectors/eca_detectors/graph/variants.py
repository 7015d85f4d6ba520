"""Builds a part once for each distinct state in which rules bring it.

Rules that began at different times have seen different events, so an equal subexpression may hold
different state for each. They share a part only if all the state in it and below it is the same.
"""

from collections.abc import Callable, Hashable

from eca_detectors.graph.workshop import Label, Part, Workshop
from eca_detectors.operators.base import Operator, Stream

StateId = Callable[[str, Label], Hashable]
"""Identifies the state that a rule brings for an operator."""


class Variants:
    def __init__(self, shop: Workshop, state_id: StateId) -> None:
        self.rule = ""  # the one whose operators are being built
        self._shop, self._state_id = shop, state_id
        self._labels: dict[tuple[str, Part], list[Label]] = {}
        self._built: dict[Hashable, Stream] = {}

    def once(self, role: str, part: Part, make: Callable[[], Stream]) -> Stream:
        stream = None
        if (role, part) not in self._labels:
            stream = make()
            self._labels[role, part] = self._stateful(stream.operator)
        key = role, part, *(self._state_id(self.rule, each) for each in self._labels[role, part])
        if key not in self._built:
            self._built[key] = stream or make()
        return self._built[key]

    def _stateful(self, top: Operator) -> list[Label]:
        reached, waiting = {top}, [top]
        while waiting:
            new = set(waiting.pop().inputs) - reached
            reached |= new
            waiting += new
        return [self._shop.operators[each] for each in reached if each.stores]
