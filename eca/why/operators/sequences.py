"""Explains `Seq`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from eca.why.findings import ExplainContext, OperatorFinding, describe, finding_for, unused
from eca.why.operators import absences, partners
from eca.why.replay import Occurrence
from eca_detectors.plan import Pick, mentions
from eca_detectors.plan.nodes import Absence, Sequence, Step
from eca_detectors.units import from_micros


def explain(context: ExplainContext, sequence: Sequence) -> Iterator[OperatorFinding]:
    yield from absences.explain(context, sequence)
    positive = absences.without_absences(sequence)
    steps = _steps(sequence)
    unmatched = unused(context.replay.past(steps[-1].node), context.replay.of(positive))
    for terminator in context.relevant(unmatched):
        yield from _unpaired(context, positive, terminator)
    for at, step in enumerate(sequence.steps[: sequence.terminator_index]):
        if isinstance(step, Step):
            yield from _waiting(context, sequence, at, step)


def _steps(sequence: Sequence) -> list[Step]:
    return [step for step in sequence.steps if isinstance(step, Step)]


def _unpaired(
    context: ExplainContext, positive: Sequence, terminator: Occurrence
) -> Iterator[OperatorFinding]:
    steps = _steps(positive)
    terms = tuple(term for step in steps for term in step.where)
    misses = list(partners.nearest(context, terminator, partial(_relaxed, positive), terms))
    for miss in misses:
        if miss.faults:
            yield finding_for(miss.together, "refused", " and ".join(miss.faults))
        else:
            text = "would match, but First or Last chose another event, which led to no match"
            yield finding_for(miss.together, "dropped", text)
    if misses:
        return
    for at in reversed(range(len(steps) - 1)):
        tail = _relaxed(Sequence(tuple(steps[at:])), keeps_terms=False).node
        if unused([terminator], context.replay.of(tail)):
            text = f"found no {describe(steps[at].node)} before {describe(steps[at + 1].node)}"
            yield finding_for(terminator, "unpaired", text)
            return


def _relaxed(positive: Sequence, keeps_terms: bool) -> partners.Relaxed:
    strict = _steps(positive)
    steps = [Step(step.node, step.where if keeps_terms else (), Pick.LAST) for step in strict]
    steps[-1] = replace(steps[-1], pick=Pick.EACH)
    windows = {}
    if positive.within is not None:
        fault = f"does not fit within {from_micros(positive.within)}"
        windows[fault] = Sequence(tuple(steps), positive.within)
    for at, step in enumerate(strict):
        if step.gap is not None:
            fault = f"has a gap of more than {from_micros(step.gap)} after {describe(step.node)}"
            windows[fault] = Sequence(
                (*steps[:at], replace(steps[at], gap=step.gap), *steps[at + 1 :])
            )
    return partners.Relaxed(Sequence(tuple(steps)), windows)


def _waiting(
    context: ExplainContext, sequence: Sequence, at: int, step: Step
) -> Iterator[OperatorFinding]:
    """Explains the partial sequences that end with `step`, whose index is `at`."""
    replay = context.replay
    following, later = next(
        (n, each) for n, each in enumerate(sequence.steps) if n > at and isinstance(each, Step)
    )
    awaited, own = describe(later.node), replay.past(step.node)
    head = _head(sequence, following, has_begun=later.node.properties.span > 0)
    gap = None if later.node.properties.span else step.gap
    open_ = partners.still_open(context, head, sequence.within)
    for each in context.relevant(open_):
        last = next((o for o in reversed(own) if o.bound <= each.bound), None)
        if last is not None:
            waiter = replace(each, time=last.time)
            yield partners.waits(
                waiter, awaited, partners.deadline(context, waiter, sequence.within, gap)
            )
    if step is not _steps(sequence)[0]:
        return
    # A first step may also be waiting as a part of more steps.
    used = [*replay.of(absences.without_absences(sequence)), *open_]
    for count in range(following + 1, sequence.terminator_index + 1):
        if isinstance(next_step := sequence.steps[count], Step):
            longer = _head(sequence, count, has_begun=next_step.node.properties.span > 0)
            used += partners.still_open(context, longer, sequence.within)
    for each in context.relevant(unused(own, used)):
        until = partners.deadline(context, each, sequence.within, gap)
        causes = [f"{n.leaf.name} has come" for n in head if isinstance(n, Absence)]
        causes += [f"{step.pick.title()} chooses another event"] * (step.pick is not Pick.EACH)
        yield from partners.stopped_waiting(context, each, awaited, until, ", or ".join(causes))


def _head(sequence: Sequence, count: int, *, has_begun: bool) -> list[Step | Absence]:
    """The first steps, without what depends on the events that are yet to come.

    If the next step is a composite, it may have begun, and so the step before it is left open.
    """
    steps = sequence.steps[:count]
    known = {
        name
        for step in steps
        for name in (step.node if isinstance(step, Step) else step.leaf).names()
    }
    last = max(at for at, step in enumerate(steps) if isinstance(step, Step))
    head: list[Step | Absence] = []
    for at, step in enumerate(steps):
        where = tuple(term for term in step.where if mentions(term) <= known)
        is_open = has_begun and at >= last
        if isinstance(step, Step):
            pick = step.pick if where == step.where and not is_open else Pick.EACH
            head.append(Step(step.node, where, pick, None if is_open else step.gap))
        elif where == step.where and not is_open and any(isinstance(s, Step) for s in steps[:at]):
            head.append(step)
    return head
