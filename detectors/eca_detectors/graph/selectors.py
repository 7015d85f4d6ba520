"""Builds the nodes that choose among one operand's occurrences, or add values to them."""

from collections.abc import Iterable

import numpy as np

from eca_detectors import plan
from eca_detectors.graph.workshop import Part, Workshop
from eca_detectors.operators.base import Operator, Stream
from eca_detectors.operators.distinct_window import DistinctWindowAggregate
from eca_detectors.operators.filters import Compute, Filter
from eca_detectors.operators.last import LastInPeriod
from eca_detectors.operators.throttle import Throttle
from eca_detectors.operators.timer import WHEN, Timer
from eca_detectors.operators.tuple_aggregate import TupleAggregate
from eca_detectors.operators.window import WindowAggregate
from eca_detectors.plan import Expression, Function, Leaf, Pick, Window, nodes
from eca_detectors.plan.nodes import Choose, Having, Once
from eca_detectors.program.reads import aggregates_read, slot_of
from eca_detectors.units import FOREVER
from eca_detectors.values.periods import period_bounds
from eca_detectors.values.rows import Words


def build_having(shop: Workshop, part: Part, having: Having) -> Stream:
    operand = shop.build(having.operand, part.unordered)
    measured = with_aggregates(shop, part, "having", having.operand, operand, having.terms)
    return shop.add(
        part, "having", Filter(measured, having.terms, operand.layout, shop.resources.pool)
    )


def with_aggregates(
    shop: Workshop,
    part: Part,
    role: str,
    node: plan.Node,
    stream: Stream,
    expressions: Iterable[Expression],
) -> Stream:
    # A fold brings its count along, so counts come last.
    aggregates = sorted(aggregates_read(expressions), key=lambda a: a.function is Function.COUNT)
    for aggregate in aggregates:
        if slot_of(aggregate) in stream.layout:
            continue
        operator: Operator
        if isinstance(window := aggregate.over, Window):
            stream, leaf = shop.aligned(
                part, (role, aggregate), [stream, shop.build(window.leaf, False)]
            )
            measure = DistinctWindowAggregate if aggregate.distinct else WindowAggregate
            operator = measure(stream, leaf, aggregate, window.looks_back(node), shop.resources)
        else:
            operator = TupleAggregate(stream, aggregate, shop.resources)
        stream = shop.add(part, (role, aggregate), operator)
    return stream


def build_choose(shop: Workshop, part: Part, choose: Choose) -> Stream:
    operand, period = shop.build(choose.operand, part.unordered), choose.period
    if choose.pick is Pick.LAST:
        return shop.add(part, "last", LastInPeriod(operand, period))

    def period_end(times: Words) -> Words:
        return _forever(times) if period is None else period_bounds(period, times)[1] - 1

    return shop.add(part, "first", Throttle(operand, None, period_end))


def build_once(shop: Workshop, part: Part, once: Once) -> Stream:
    def cooldown_end(times: Words) -> Words:
        return _forever(times) if once.cooldown is None else times + once.cooldown

    operand, until = _with_reset(shop, part, shop.build(once.operand, part.unordered), once.until)
    return shop.add(part, "once", Throttle(operand, until, cooldown_end))


def build_timer(shop: Workshop, part: Part, timer: nodes.Timer) -> Stream:
    operand = shop.build(timer.operand, part.unordered)
    timed = shop.add(part, "when", Compute(operand, {WHEN: timer.when}, shop.resources.pool))
    timed, unless = _with_reset(shop, part, timed, timer.unless)
    layout = shop.layout(timer, [operand.layout])
    remembers = not timer.fixed_delay
    return shop.add(part, "timer", Timer(timed, unless, layout, remembers=remembers))


def _with_reset(
    shop: Workshop, part: Part, operand: Stream, reset: Leaf | None
) -> tuple[Stream, Stream | None]:
    if reset is None:
        return operand, None
    operand, resets = shop.aligned(part, "reset", [operand, shop.build(reset, part.unordered)])
    return operand, resets


def _forever(times: Words) -> Words:
    return np.full(len(times), FOREVER)
