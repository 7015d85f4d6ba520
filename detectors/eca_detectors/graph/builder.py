"""Builds the operators of a plan, once for each distinct node."""

from collections.abc import Callable
from dataclasses import replace
from typing import assert_never

from eca_detectors.graph import selectors
from eca_detectors.graph.demand import Demand, SourceKey, source_key, unnamed
from eca_detectors.graph.joins import build_join
from eca_detectors.graph.scans import build_scan
from eca_detectors.graph.sequences import build_sequence
from eca_detectors.graph.shares import ALL_KEYS, Built, Shares
from eca_detectors.graph.variants import StateId, Variants
from eca_detectors.graph.workshop import Part, Workshop
from eca_detectors.operators.base import Resources, Stream
from eca_detectors.operators.distinct import Distinct
from eca_detectors.operators.filters import Compute, Filter
from eca_detectors.operators.gate import Gate
from eca_detectors.operators.gather import Gather
from eca_detectors.operators.merge import Merge
from eca_detectors.operators.report import Report
from eca_detectors.operators.source import Source
from eca_detectors.operators.ticks import TickSource
from eca_detectors.plan import SELF, Accept, Expression, Leaf, Node, Plan, RulePlan, nodes
from eca_detectors.plan.nodes import Ticks
from eca_detectors.program.reads import is_held, slot_of
from eca_detectors.section import Router
from eca_detectors.sharding import Shard
from eca_detectors.values.layout import Computed, Field, Layout, Slot


class Builder:
    def __init__(
        self,
        rules: Plan,
        resources: Resources,
        slack: int,
        shard: Shard | None,
        shares: int,
        state_id: StateId | None = None,
    ) -> None:
        self.router = Router([schema.type for schema in rules.schemas])
        self.shop = Workshop(resources, Demand(rules.rules), self._build)
        self._declared = {s.type: frozenset(dict(s.fields)) for s in rules.schemas}
        self._slack, self._shard = slack, shard
        self._shares = Shares(self.shop, shares)
        self._variants = Variants(self.shop, state_id) if state_id else None
        self._built: Built = {}
        self._sources: dict[SourceKey, Stream] = {}
        self._selections: Built = {}
        self.reports = [self._report(rule) for rule in rules.rules]

    def streams(self) -> dict[Part, Stream]:
        return {part: stream for (part, share), stream in self._built.items() if share == ALL_KEYS}

    def _report(self, rule: RulePlan) -> Report:
        part = Part(rule.output, self._slack > 0 and rule.is_monotone)
        if self._variants:
            self._variants.rule = rule.name
        selected = self._once("select", part, lambda: self._select(part, rule))
        values = {name: _value_slot(at, value) for at, (name, value) in enumerate(rule.values)}
        report = Report(rule, selected, values, self.shop.resources)
        self.shop.add(part, ("select", "report", rule.name), report)
        return report

    def _select(self, part: Part, rule: RulePlan) -> Stream:
        shop, expressions = self.shop, rule.output.expressions()
        stream = self._build(rule.root, part.unordered)
        if rule.root.properties.may_repeat:
            stream = shop.add(part, "once each", Distinct(stream, by_position=False))
        stream = selectors.with_aggregates(shop, part, "select", rule.root, stream, expressions)
        slots = {_value_slot(at, value): value for at, value in enumerate(expressions)}
        if not (values := {slot: slots[slot] for slot in slots if slot not in stream.layout}):
            return stream
        return shop.add(part, "select", Compute(stream, values, shop.resources.pool))

    def _build(self, node: Node, unordered: bool) -> Stream:
        part = Part(unnamed(node), unordered)
        stream = self._once("node", part, lambda: self._new(part))
        if not isinstance(node, Leaf | Ticks):
            return stream
        features = tuple(slot.feature for slot in stream.layout.slots if isinstance(slot, Field))
        return Stream(
            stream.operator, Layout.of_event(node.name, features, stream.layout.key_kinds)
        )

    def _once(self, role: str, part: Part, make: Callable[[], Stream]) -> Stream:
        if self._variants:  # Only a restored graph has them, and that is never split by key.
            return self._variants.once(role, part, make)
        return self._shares.once(self._built if role == "node" else self._selections, part, make)

    def _new(self, part: Part) -> Stream:
        shop = self.shop
        match node := nodes.concrete(part.node):
            case Leaf():
                return self._leaf(part, node)
            case Ticks():
                return shop.add(part, "ticks", TickSource(node, shop.resources.limits))
            case nodes.Union():
                return self._union(part, node)
            case nodes.Join():
                return build_join(shop, part, node)
            case nodes.Sequence():
                return build_sequence(shop, part, node)
            case nodes.Scan():
                return build_scan(shop, part, node)
            case nodes.Choose():
                return selectors.build_choose(shop, part, node)
            case nodes.Once():
                return selectors.build_once(shop, part, node)
            case nodes.Timer():
                return selectors.build_timer(shop, part, node)
            case nodes.Having():
                return selectors.build_having(shop, part, node)
            case _:
                assert_never(node)

    def _leaf(self, part: Part, leaf: Leaf) -> Stream:
        shop = self.shop
        if self._slack and not part.unordered:
            return shop.add(part, "reorder", Gate(self._build(leaf, True)))
        layout = Layout.of_event(SELF, shop.demand.features(leaf, SELF), leaf.key_kinds)
        streams = []
        for number, accept in enumerate(leaf.accepts):
            stream = self._source(part, leaf, accept)
            if accept.where or stream.layout.slots != layout.slots:
                stream = shop.add(
                    part, number, Filter(stream, accept.where, layout, shop.resources.pool)
                )
            streams.append(stream)
        return shop.add(part, "merge", Merge(streams)) if len(streams) > 1 else streams[0]

    def _source(self, part: Part, leaf: Leaf, accept: Accept) -> Stream:
        key = source_key(leaf, accept)
        if key not in self._sources:
            layout = Layout.of_event(SELF, self.shop.demand.source_features(key), leaf.key_kinds)
            source = Source(
                self.router.codes[accept.type],
                self._declared[accept.type],
                leaf.key,
                layout,
                self.shop.resources.pool,
                self._shard,
            )
            whole_type = replace(leaf, accepts=(Accept(accept.type),))
            self._sources[key] = self.shop.add(Part(whole_type, part.unordered), "source", source)
        return self._sources[key]

    def _union(self, part: Part, union: nodes.Union) -> Stream:
        shop = self.shop
        operands = [self._build(operand, part.unordered) for operand in union.operands]
        groups = [shop.group(union, n) for n, several in union.names().items() if several]
        layout = shop.layout(union, [operand.layout for operand in operands], groups)
        alike = []
        for number, operand in enumerate(operands):
            own = operand.layout.bindings
            gathered = [group for group in groups if own.get(group.name, group) != group]
            alike.append(
                shop.add(
                    part, number, Gather(operand, layout, gathered, shop.resources, cumulate=False)
                )
            )
        stream = shop.add(part, "merge", Merge(shop.aligned(part, "merge", alike)))
        if union.properties.may_repeat:
            return shop.add(part, "distinct", Distinct(stream, by_position=True))
        return stream


def _value_slot(number: int, value: Expression) -> Slot:
    """What rows hold already is reported from where it lies."""
    return slot_of(value) if is_held(value) else Computed(str(number), value.kind)
