"""Explains `Before` and `And`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from eca.why.findings import ExplainContext, OperatorFinding, describe, finding_for, unused
from eca.why.operators import partners
from eca.why.replay import Occurrence
from eca_detectors.plan import Context, Node, Pick
from eca_detectors.plan.nodes import Join, Step
from eca_detectors.units import from_micros


def explain(context: ExplainContext, join: Join) -> Iterator[OperatorFinding]:
    results = context.replay.past(join)
    if join.properties.consumes:
        for result in context.relevant(results):
            text = f"made a pair, and {join.context.name} used up its events"
            yield finding_for(result, "consumed", text, by=result.seq)
    sides = [(join.left, join.right), (join.right, join.left)]
    for own, other in sides[1:] if join.ordered else sides:
        unmatched = unused(context.replay.past(own), context.replay.of(join))
        for arrival in context.relevant(unmatched):
            yield from _unpaired(context, join, arrival, other)
    for own, other in sides[:1] if join.ordered else sides:
        yield from _waiting(context, join, own, other)


def _unpaired(
    context: ExplainContext, join: Join, arrival: Occurrence, other: Node
) -> Iterator[OperatorFinding]:
    misses = list(partners.nearest(context, arrival, partial(_relaxed, join), join.where))
    for miss in misses:
        if miss.faults:
            yield finding_for(miss.together, "refused", " and ".join(miss.faults))
        elif join.properties.consumes:
            text = f"would be a pair, but {join.context.name} had used up or passed over a part"
            yield finding_for(miss.together, "consumed", text)
    if not misses and join.ordered:
        yield finding_for(arrival, "unpaired", f"found no {describe(other)} at an earlier time")


def _relaxed(join: Join, keeps_terms: bool) -> partners.Relaxed:
    terms = join.where if keeps_terms else ()
    relaxed = Join(join.left, join.right, join.ordered, Context.RECENT, where=terms)
    windows = {}
    if join.within is not None:
        windows[f"does not fit within {from_micros(join.within)}"] = replace(
            relaxed, within=join.within
        )
    if join.gap is not None:
        fault = f"has a gap of more than {from_micros(join.gap)} after {describe(join.left)}"
        windows[fault] = replace(relaxed, gap=join.gap)
    return partners.Relaxed(relaxed, windows)


def _waiting(
    context: ExplainContext, join: Join, own: Node, other: Node
) -> Iterator[OperatorFinding]:
    replay, awaited = context.replay, describe(other)
    pick = join.effective_pick if join.keeps_one else Pick.EACH
    open_ = partners.still_open(context, [Step(own, pick=pick, gap=join.gap)], join.within)
    in_time = {each.bound for each in open_}
    occurrences, results = replay.past(own), replay.past(join)
    free = unused(occurrences, results) if join.properties.consumes else occurrences
    if join.context is Context.CHRONICLE:
        consumed = frozenset().union(*(result.seqs for result in results))
        free = [each for each in free if consumed.isdisjoint(each.seqs)]
    for each in context.relevant(each for each in free if each.bound in in_time):
        yield partners.waits(each, awaited, partners.deadline(context, each, join.within, join.gap))
    chosen = {Pick.FIRST: "an older one is chosen", Pick.LAST: "a newer one is chosen"}
    for each in context.relevant(unused(free, [*replay.of(join), *open_])):
        until = partners.deadline(context, each, join.within, join.gap)
        yield from partners.stopped_waiting(context, each, awaited, until, chosen.get(pick, ""))
