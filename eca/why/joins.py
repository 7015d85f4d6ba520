"""Explains `Before` and `And`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from eca.why import waiting
from eca.why.findings import ExplainContext, OperatorFinding, about, named, unused
from eca.why.misses import Loosened, nearest
from eca.why.replay import Occurrence
from eca_detectors.plan import Context, Node, Pick
from eca_detectors.plan.nodes import Join, Step
from eca_detectors.units import from_micros


def explain(context: ExplainContext, join: Join) -> Iterator[OperatorFinding]:
    results = context.replay.past(join)
    if join.properties.consumes:
        for result in context.of_interest(results):
            text = f"made a pair, and {join.context.name} used up its events"
            yield about(result, "consumed", text, by=result.seq)
    sides = [(join.left, join.right), (join.right, join.left)]
    for own, other in sides[1:] if join.ordered else sides:
        lonely = unused(context.replay.past(own), context.replay.of(join))
        for arrival in context.of_interest(lonely):
            yield from _unpaired(context, join, arrival, other)
    for own, other in sides[:1] if join.ordered else sides:
        yield from _waiting(context, join, own, other)


def _unpaired(
    context: ExplainContext, join: Join, arrival: Occurrence, other: Node
) -> Iterator[OperatorFinding]:
    misses = list(nearest(context, arrival, partial(_loosened, join), join.where))
    for miss in misses:
        if miss.faults:
            yield about(miss.together, "refused", " and ".join(miss.faults))
        elif join.properties.consumes:
            text = f"would be a pair, but {join.context.name} had used up or passed over a part"
            yield about(miss.together, "consumed", text)
    if not misses and join.ordered:
        yield about(arrival, "unpaired", f"found no {named(other)} at an earlier time")


def _loosened(join: Join, keeps_terms: bool) -> Loosened:
    terms = join.where if keeps_terms else ()
    loose = Join(join.left, join.right, join.ordered, Context.RECENT, where=terms)
    windows = {}
    if join.within is not None:
        windows[f"does not fit within {from_micros(join.within)}"] = replace(
            loose, within=join.within
        )
    if join.gap is not None:
        fault = f"has a gap of more than {from_micros(join.gap)} after {named(join.left)}"
        windows[fault] = replace(loose, gap=join.gap)
    return Loosened(loose, windows)


def _waiting(
    context: ExplainContext, join: Join, own: Node, other: Node
) -> Iterator[OperatorFinding]:
    replay, awaited = context.replay, named(other)
    pick = join.effective_pick if join.keeps_one else Pick.EACH
    open_ = waiting.still_open(context, [Step(own, pick=pick, gap=join.gap)], join.within)
    in_time = {each.bound for each in open_}
    occurrences, results = replay.past(own), replay.past(join)
    free = unused(occurrences, results) if join.properties.consumes else occurrences
    if join.context is Context.CHRONICLE:
        spent = frozenset().union(*(result.seqs for result in results))
        free = [each for each in free if spent.isdisjoint(each.seqs)]
    for each in context.of_interest(each for each in free if each.bound in in_time):
        yield waiting.waits(each, awaited, waiting.deadline(context, each, join.within, join.gap))
    chosen = {Pick.FIRST: "an older one is chosen", Pick.LAST: "a newer one is chosen"}
    for each in context.of_interest(unused(free, [*replay.of(join), *open_])):
        until = waiting.deadline(context, each, join.within, join.gap)
        yield from waiting.waited_in_vain(context, each, awaited, until, chosen.get(pick, ""))
