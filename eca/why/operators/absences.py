"""Explains the `Not`s of a `Seq`: what they blocked, what they let by, and what waits on them."""

from collections.abc import Iterator
from dataclasses import replace

from eca.compiler import test
from eca.why import words
from eca.why.findings import ExplainContext, OperatorFinding, finding_for, first_where
from eca.why.replay import RANK, Occurrence
from eca_detectors.plan import SELF, Constant, Kind, Op, Read, Terms
from eca_detectors.plan.nodes import Absence, Sequence, Step


def without_absences(sequence: Sequence) -> Sequence:
    return replace(sequence, steps=tuple(s for s in sequence.steps if isinstance(s, Step)))


def explain(context: ExplainContext, sequence: Sequence) -> Iterator[OperatorFinding]:
    negations = [
        _AbsenceExplainer(context, sequence, at, step)
        for at, step in enumerate(sequence.steps)
        if isinstance(step, Absence)
    ]
    if not negations:
        return
    yield from _deadlines(context, sequence)
    for formed in context.missing(without_absences(sequence), sequence):
        for negation in negations:
            yield from negation.blocking(formed)
    for result in context.relevant(context.replay.of(sequence)):
        for negation in negations:
            yield from negation.not_blocking(result)


def _deadlines(context: ExplainContext, sequence: Sequence) -> Iterator[OperatorFinding]:
    replay = context.replay
    if banned := " or ".join(absence.leaf.name for absence in sequence.trailing):
        formed = {each.bound: each for each in replay.past(without_absences(sequence))}
        for each in context.relevant(replay.of(sequence)):
            if each.time >= replay.now.clock and each.bound in formed:
                text = f"waits until {words.moment(each.time)} to see that no {banned} comes"
                yield finding_for(formed[each.bound], "waiting", text, until=each.time)


class _AbsenceExplainer:
    """Explains one `Not`, by replaying the sequence without the others."""

    def __init__(
        self, context: ExplainContext, sequence: Sequence, at: int, absence: Absence
    ) -> None:
        self._context, self._replay = context, context.replay
        self._sequence, self._at, self._absence = sequence, at, absence
        self._name = absence.leaf.name
        self._events = [each.seq for each in self._replay.of(absence.leaf) if each.seq]

    def blocking(self, formed: Occurrence) -> Iterator[OperatorFinding]:
        if (by := self._first_to_block(formed, self._absence.where)) is not None:
            text = f"was blocked by {words.event(self._name, by)}, under Not({self._name})"
            time = max(formed.time, self._replay.time_of(by))
            yield finding_for(formed, "blocked", text, time=time, by=by)

    def not_blocking(self, result: Occurrence) -> Iterator[OperatorFinding]:
        """Explains a negated event that one might have expected to block the result."""
        replay, terms = self._replay, self._absence.where
        is_leading = not any(isinstance(s, Step) for s in self._sequence.steps[: self._at])
        start = self._context.start_of(result)
        shown = (s for s in self._events if s in self._context.shown and s not in result.seqs)
        others = [seq for seq in shown if is_leading or replay.time_of(seq) >= start]
        if terms and (by := self._first_to_block(result, ())) is not None:
            failed = [term for term in terms if not self._blocks(result, (term,), Op.EQUAL, by)]
            seqs = {**result.bindings, self._name: by}
            fault = "fails " + " and ".join(self._context.quoted(term, seqs) for term in failed)
        elif others and replay.has_come(result):
            by = min(others, key=lambda seq: abs(replay.time_of(seq) - result.time))
            fault = f"lies outside the range of Not({self._name})"
        else:
            return
        text = f"was not blocked by {words.event(self._name, by)}, which {fault}"
        yield finding_for(result, "spared", text, time=max(replay.time_of(by), start), by=by)

    def _first_to_block(self, formed: Occurrence, terms: Terms) -> int | None:
        return first_where(
            self._events, lambda seq: self._blocks(formed, terms, Op.LESS_EQUAL, seq)
        )

    def _blocks(self, formed: Occurrence, terms: Terms, op: Op, seq: int) -> bool:
        """Whether the negated events whose rank is `op` that of `seq` suffice to block `formed`."""
        chosen = test(op, Read(SELF, RANK), Constant(Kind.INT, self._replay.rank[seq]))
        leaf = self._absence.leaf
        accepts = tuple(replace(each, where=(*each.where, chosen)) for each in leaf.accepts)
        absence = Absence(replace(leaf, accepts=accepts), terms, self._absence.within)
        steps = tuple(
            absence if at == self._at else step
            for at, step in enumerate(self._sequence.steps)
            if at == self._at or isinstance(step, Step)
        )
        return formed.bound not in self._context.bounds(replace(self._sequence, steps=steps))
