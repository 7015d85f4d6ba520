"""Builds `Before` and `And`."""

from eca_detectors.graph.workshop import Part, Workshop, combined
from eca_detectors.operators import candidates
from eca_detectors.operators.base import Stream
from eca_detectors.operators.consume import ARRIVAL, Consume
from eca_detectors.operators.consumed import Consumed
from eca_detectors.operators.gather import Gather
from eca_detectors.operators.merge import Merge
from eca_detectors.operators.probe import Probe
from eca_detectors.operators.step import Step, StepPlan
from eca_detectors.plan import EVENT_TIME, Context, Node, Pick
from eca_detectors.plan.nodes import Join, are_exclusive
from eca_detectors.state.runs import Retention
from eca_detectors.units import FOREVER, or_forever
from eca_detectors.values.layout import POSITION, Field, Layout


def build_join(shop: Workshop, part: Part, join: Join) -> Stream:
    left = shop.operand(part, "left", join.left, join.within)
    right = shop.operand(part, "right", join.right, join.within)
    left, right = shop.aligned(part, "join", [left, right])
    if join.context is Context.CUMULATIVE:
        return _cumulative(shop, part, join, left, right)
    layout = shop.layout(join, [left.layout, right.layout])
    if join.properties.consumes:
        return shop.add(part, "consume", _consuming(shop, join, layout, left, right))

    def probe(role: str, arrivals: Stream, waiting: Stream, edge: int) -> Stream:
        steps = [_step(shop, join, arrivals, waiting, edge, layout)]
        return shop.add(
            part, role, Probe(arrivals, steps, shop.resources, unordered=part.unordered)
        )

    if join.ordered:
        return probe("right", right, left, candidates.BEFORE_TIME)
    # On a tie the left is read first, so the right sees it and it does not see the right.
    from_left = probe("left", left, right, candidates.BEFORE_POSITION)
    from_right = probe("right", right, left, candidates.UP_TO_POSITION)
    return shop.add(part, "merge", Merge(shop.aligned(part, "merge", [from_left, from_right])))


def _cumulative(shop: Workshop, part: Part, join: Join, left: Stream, right: Stream) -> Stream:
    """Pairs as CONTINUOUS does, and then makes one result of each arrival's pairs."""
    names = (join.left if join.ordered else join).names()
    wanted = shop.demand.fields(join) | {Field(name, EVENT_TIME) for name in names}
    pair_layout = combined([left.layout, right.layout], wanted, [ARRIVAL])
    pairs = shop.add(part, "consume", _consuming(shop, join, pair_layout, left, right))
    groups = [shop.group(join, name) for name in names]
    layout = shop.layout(join, [pair_layout], groups)
    return shop.add(part, "gather", Gather(pairs, layout, groups, shop.resources, cumulate=True))


def _consuming(shop: Workshop, join: Join, layout: Layout, left: Stream, right: Stream) -> Consume:
    edge = candidates.BEFORE_TIME if join.ordered else candidates.UP_TO_TIME
    consumed = Consumed(
        layout.key_kinds,
        shop.resources.pool,
        is_kept=_spends_events(join),
        within=or_forever(join.within),
        span=max(join.left.properties.span, join.right.properties.span),
    )
    finds_left = _step(shop, join, right, left, edge, layout)
    finds_right = _step(shop, join, left, right, edge, layout)
    return Consume(finds_left, finds_right, consumed, shop.resources, ordered=join.ordered)


def _retention(join: Join) -> Retention:
    duration, pick = join.max_wait, join.effective_pick
    if not join.keeps_one:
        return Retention(duration)
    if duration == FOREVER:
        return Retention(0, pick)
    waiting = [join.left] if join.ordered else [join.left, join.right]
    is_superseded = all(newest_suffices(pick, each, join.within) for each in waiting)
    return Retention(duration, superseded=0 if is_superseded else FOREVER)


def newest_suffices(pick: Pick, operand: Node, within: int | None) -> bool:
    """Whether a newer occurrence replaces the older ones.

    Under `within` it may not: an older one that started later can be left as the last candidate.
    """
    return pick is Pick.LAST and (within is None or operand.properties.span == 0)


def _spends_events(join: Join) -> bool:
    """Whether what one pair consumes can rule out other occurrences."""
    return join.context is Context.CHRONICLE and not are_exclusive(join.left, join.right)


def _step(
    shop: Workshop, join: Join, arrivals: Stream, waiting: Stream, edge: int, layout: Layout
) -> Step:
    plan = StepPlan(
        waiting,
        _retention(join),
        pick=join.effective_pick,
        terms=join.where,
        upper=POSITION,
        edge=edge,
        gap=or_forever(join.gap),
        within=or_forever(join.within),
        may_share_events=join.may_share_events,
        may_be_spent=_spends_events(join),
    )
    return Step(plan, arrivals.layout, layout, shop.resources.pool)
