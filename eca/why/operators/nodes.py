"""Collects the findings of all of a rule's nodes, by one exhaustive dispatch on their kinds.

The operators with one operand are explained here. Sequences, joins and scans have a module each.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import assert_never

from eca.explain.formulas import formula, period
from eca.explain.labels import title
from eca.why import words
from eca.why.findings import ExplainContext, OperatorFinding, finding_for, first_where
from eca.why.operators import joins, scans, sequences
from eca.why.replay import Occurrence, ReplayInput, ReplayLimitError
from eca_detectors.plan import Leaf, Node, Pick, nodes
from eca_detectors.plan.nodes import Choose, Having, Join, Once, Scan, Sequence, Ticks, Timer, Union


@dataclass(frozen=True)
class Trace:
    findings: list[OperatorFinding]  # in time order; at one time, an operand's come first
    unfinished: list[str]  # the operators that were too much work to explain in full


def trace(context: ExplainContext, root: Node) -> Trace:
    by_node: list[list[OperatorFinding]] = []
    unfinished = []
    for node in dict.fromkeys(root.descendants()):
        by_node.append([])
        try:
            for finding in _explain(context, node):
                by_node[-1].append(replace(finding, operator=title(node)))
        except ReplayLimitError:
            unfinished.append(title(node))
    distinct = {(f.operator, f.text): f for found in reversed(by_node) for f in found}
    return Trace(sorted(distinct.values(), key=lambda finding: finding.time), unfinished)


def _explain(context: ExplainContext, node: Node) -> Iterable[OperatorFinding]:
    match node := nodes.concrete(node):
        case Leaf() | Ticks() | Union():
            return ()
        case Sequence():
            return sequences.explain(context, node)
        case Join():
            return joins.explain(context, node)
        case Scan():
            return scans.explain(context, node)
        case Having():
            return _explain_having(context, node)
        case Choose():
            return _explain_choose(context, node)
        case Once():
            return _explain_once(context, node)
        case Timer():
            return _explain_timer(context, node)
        case _:
            assert_never(node)


def _explain_having(context: ExplainContext, having: Having) -> Iterator[OperatorFinding]:
    failed = context.failed_terms(having.operand, having.terms)
    for each in context.missing(having.operand, having):
        yield finding_for(
            each, "dropped", f"was dropped, since it fails {' and '.join(failed(each))}"
        )


def _explain_choose(context: ExplainContext, choose: Choose) -> Iterator[OperatorFinding]:
    scope = f"period ({period(choose.period)})" if choose.period else "key"
    for each in context.missing(choose.operand, choose):
        given = _neighbour(context, choose, each, later=choose.pick is Pick.LAST)
        text = f"was dropped, since the {choose.pick} of its {scope} is {given}"
        yield finding_for(each, "dropped", text, by=given.seq)
    for each, due in context.replay.coming(choose):
        if context.concerns(each) and each.time <= context.replay.now.clock:
            end = "the end of the history" if due is None else words.moment(due)
            text = f"is the {choose.pick} of its {scope} so far, and waits until {end}"
            yield finding_for(each, "waiting", text, until=due)


def _explain_once(context: ExplainContext, once: Once) -> Iterator[OperatorFinding]:
    replay = context.replay
    for each in context.missing(once.operand, once):
        given = _neighbour(context, once, each, later=False)
        yield finding_for(
            each,
            "dropped",
            f"was dropped, since Once had already let {given} through",
            by=given.seq,
        )
    if not (results := replay.past(once)):
        return
    probed = replace(once, operand=Union((once.operand, replay.probe)))
    if not any(each.probed for each in replay.of(probed, replace(replay.now, probes=1))):
        until = None if once.cooldown is None else results[-1].time + once.cooldown
        ends = [] if until is None else [words.moment(until)]
        ends += [f"{once.until.name} comes"] if once.until else []
        text = f"makes Once drop later events until {', or until '.join(ends)}"
        yield finding_for(results[-1], "waiting", text, until=until)


def _explain_timer(context: ExplainContext, timer: Timer) -> Iterator[OperatorFinding]:
    replay = context.replay
    settings = {each.bound: each for each in replay.past(timer.operand)}
    for each in replay.of(timer):
        if each.time >= replay.now.clock and each.bound in settings:
            unless = f", unless {timer.unless.name} comes" if timer.unless else ""
            text = f"has set the timer for {words.moment(each.time)}{unless}"
            yield finding_for(settings[each.bound], "waiting", text, until=each.time)
    for each in context.missing(timer.operand, timer):
        yield _never_fired(context, timer, each)


def _never_fired(context: ExplainContext, timer: Timer, setting: Occurrence) -> OperatorFinding:
    replay = context.replay

    def is_gone(inputs: ReplayInput) -> bool:
        return all(each.bound != setting.bound for each in replay.of(timer, inputs))

    earlier = tuple(seq for seq in replay.now.seqs if replay.time_of(seq) <= setting.time)
    then = replay.just_after(setting.seq) if setting.seq else ReplayInput(earlier, setting.time)
    later = replay.now.seqs[len(then.seqs) :]
    by = None if is_gone(then) else first_where(later, lambda s: is_gone(replay.just_after(s)))
    if by is None:
        return finding_for(setting, "dropped", _no_timer(context, timer, setting))
    clears = timer.unless and any(each.seq == by for each in replay.of(timer.unless))
    cause = words.event(timer.unless.name if timer.unless and clears else "a later event", by)
    text = f"set the timer, which {cause} {'cleared' if clears else 'replaced'}"
    return finding_for(
        setting, "blocked" if clears else "dropped", text, time=replay.time_of(by), by=by
    )


def _no_timer(context: ExplainContext, timer: Timer, setting: Occurrence) -> str:
    settings = context.replay.of(timer.operand, values=[timer.when])
    at = settings.index(setting)
    if settings[at].values[0][1] is None:
        return f"set no timer, and cleared any other, since {formula(timer.when)} is null"
    if at and settings[at - 1].values == settings[at].values:
        return f"changed nothing, since {settings[at - 1]} had the same {formula(timer.when)}"
    return "has no timer: its time never comes, or a later occurrence took its place"


def _neighbour(
    context: ExplainContext, node: Choose | Once, dropped: Occurrence, *, later: bool
) -> Occurrence:
    """The node's nearest result before, or after, an occurrence that it has dropped."""
    occurrences, given = context.replay.of(node.operand), context.bounds(node)
    at = occurrences.index(dropped)
    others = occurrences[at:] if later else occurrences[at::-1]
    return next((each for each in others if each.bound in given), dropped)
