"""Explains the operators that choose among one operand's occurrences."""

from collections.abc import Iterator
from dataclasses import replace

from eca.explain.formulas import formula, period
from eca.why import words
from eca.why.findings import ExplainContext, OperatorFinding, about, first_where
from eca.why.replay import Occurrence, ReplayInput
from eca_detectors.plan import Pick
from eca_detectors.plan.nodes import Choose, Having, Once, Timer, Union


def explain_having(context: ExplainContext, having: Having) -> Iterator[OperatorFinding]:
    failed = context.failed_terms(having.operand, having.terms)
    for each in context.missing(having.operand, having):
        yield about(each, "dropped", f"was dropped, since it fails {' and '.join(failed(each))}")


def explain_choose(context: ExplainContext, choose: Choose) -> Iterator[OperatorFinding]:
    scope = f"period ({period(choose.period)})" if choose.period else "key"
    for each in context.missing(choose.operand, choose):
        given = _neighbour(context, choose, each, later=choose.pick is Pick.LAST)
        text = f"was dropped, since the {choose.pick} of its {scope} is {given}"
        yield about(each, "dropped", text, by=given.seq)
    for each, due in context.replay.coming(choose):
        if context.concerns(each) and each.time <= context.replay.now.clock:
            end = "the end of the history" if due is None else words.moment(due)
            text = f"is the {choose.pick} of its {scope} so far, and waits until {end}"
            yield about(each, "waiting", text, until=due)


def explain_once(context: ExplainContext, once: Once) -> Iterator[OperatorFinding]:
    replay = context.replay
    for each in context.missing(once.operand, once):
        given = _neighbour(context, once, each, later=False)
        yield about(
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
        yield about(results[-1], "waiting", text, until=until)


def explain_timer(context: ExplainContext, timer: Timer) -> Iterator[OperatorFinding]:
    replay = context.replay
    settings = {each.bound: each for each in replay.past(timer.operand)}
    for each in replay.of(timer):
        if each.time >= replay.now.clock and each.bound in settings:
            unless = f", unless {timer.unless.name} comes" if timer.unless else ""
            text = f"has set the timer for {words.moment(each.time)}{unless}"
            yield about(settings[each.bound], "waiting", text, until=each.time)
    for each in context.missing(timer.operand, timer):
        yield _unrung(context, timer, each)


def _unrung(context: ExplainContext, timer: Timer, setting: Occurrence) -> OperatorFinding:
    replay = context.replay

    def is_gone(scene: ReplayInput) -> bool:
        return all(each.bound != setting.bound for each in replay.of(timer, scene))

    earlier = tuple(seq for seq in replay.now.seqs if replay.time_of(seq) <= setting.time)
    then = replay.just_after(setting.seq) if setting.seq else ReplayInput(earlier, setting.time)
    later = replay.now.seqs[len(then.seqs) :]
    by = None if is_gone(then) else first_where(later, lambda s: is_gone(replay.just_after(s)))
    if by is None:
        return about(setting, "dropped", _no_timer(context, timer, setting))
    clears = timer.unless and any(each.seq == by for each in replay.of(timer.unless))
    cause = words.event(timer.unless.name if timer.unless and clears else "a later event", by)
    text = f"set the timer, which {cause} {'cleared' if clears else 'replaced'}"
    return about(setting, "blocked" if clears else "dropped", text, time=replay.time_of(by), by=by)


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
