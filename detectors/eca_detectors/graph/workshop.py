"""What the builders of each kind of node share: the graph so far, and how to add to it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eca_detectors.graph.demand import Demand
from eca_detectors.operators.base import Operator, Resources, Stream
from eca_detectors.operators.filters import Narrow, Within
from eca_detectors.operators.gate import Gate
from eca_detectors.plan import EVENT_TIME, Node
from eca_detectors.values.layout import START, Bound, Field, Group, Layout, Slot


class Part(NamedTuple):
    """A node of the plan, and whether it takes stragglers or sits behind the reorder buffer."""

    node: Node
    unordered: bool


class Label(NamedTuple):
    """Identifies an operator, in snapshots too."""

    part: Part
    role: object


@dataclass
class Workshop:
    resources: Resources
    demand: Demand
    build: Callable[[Node, bool], Stream]
    operators: dict[Operator, Label] = field(default_factory=dict)  # inputs first

    def add(self, part: Part, role: object, operator: Operator) -> Stream:
        self.operators[operator] = Label(part, role)
        if operator.stores:
            _read_holds(operator.inputs)
        return Stream(operator, operator.layout)

    def aligned(self, part: Part, role: object, streams: Sequence[Stream]) -> list[Stream]:
        """The operands of one operator, each holding back the keys that any of them does."""
        holders = [stream for stream in streams if stream.operator.may_hold]
        if not holders or len(streams) == 1:
            return list(streams)
        return [
            self.add(part, (role, "gate", number), Gate(stream, holders))
            for number, stream in enumerate(streams)
        ]

    def operand(self, part: Part, role: str, node: Node, within: int | None) -> Stream:
        """A node's occurrences, without those that alone last longer than `within`."""
        stream = self.build(node, part.unordered)
        if within is None or node.properties.span <= within:
            return stream
        return self.add(part, (role, "within"), Within(stream, within))

    def narrowed(self, part: Part, role: object, stream: Stream, wanted: set[Field]) -> Stream:
        """Without the fields that only others read. With many keys, a row's size costs time."""
        layout = stream.layout
        slots = [slot for slot in layout.slots if not isinstance(slot, Field) or slot in wanted]
        if len(slots) == len(layout.slots):
            return stream
        narrow = Narrow(stream, Layout(slots, layout.key_kinds, layout.aliases))
        return self.add(part, (role, "narrow"), narrow)

    def group(self, node: Node, name: str) -> Group:
        """The slot of a tuple that the node itself forms."""
        features = self.demand.features(node, name)
        return Group(name, tuple(feature for feature in features if feature != EVENT_TIME))

    def layout(
        self, node: Node, operands: Sequence[Layout], groups: Iterable[Group] = ()
    ) -> Layout:
        """The layout of a composite's results. It passes on its operands' tuples as they are."""
        inherited = (slot for layout in operands for slot in layout.bindings.values())
        tuples = {slot.name: slot for slot in (*inherited, *groups) if isinstance(slot, Group)}
        slots: list[Slot] = [START]
        for name in node.names():
            if name in tuples:
                slots.append(tuples[name])
            else:
                slots += [Bound(name), *(Field(name, f) for f in self.demand.features(node, name))]
        return Layout(slots, operands[0].key_kinds)


def combined(layouts: Sequence[Layout], wanted: set[Field], marks: Iterable[Slot] = ()) -> Layout:
    """The layout of a partial result: all names of the layouts, and the wanted fields."""
    slots = [
        slot
        for layout in layouts
        for slot in layout.offsets
        if isinstance(slot, Bound | Group) or slot in wanted
    ]
    return Layout([START, *marks, *slots], layouts[0].key_kinds)


def _read_holds(operators: Iterable[Operator]) -> None:
    for operator in operators:
        if operator.may_hold and not operator.has_holds_read:
            operator.has_holds_read = True
            _read_holds(operator.inputs)
