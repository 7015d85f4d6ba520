"""`Seq`: from each terminator, fill the steps leftwards, then look for what must be absent."""

from dataclasses import dataclass

from tests.reference.expressions import mentioned, passes
from tests.reference.joins import choose
from tests.reference.occurrences import DEADLINE, Occurrence, is_within, span


@dataclass
class Step:
    occurrences: list
    names: set
    chooser: object = None


@dataclass
class Absence:
    occurrences: list
    name: str
    within: object
    steps_before: int


def sequence(steps, absences, terms, within):
    """In the order in which the results are formed."""

    def fits(index, candidate, filled):
        terminator = filled[-1] if filled else candidate
        bound = {name for step in steps[index:] for name in step.names}
        testable = [t for t in terms if mentioned(t) & steps[index].names and mentioned(t) <= bound]
        return (
            candidate.key == terminator.key
            and (not filled or candidate.position < filled[0].start)
            and is_within(candidate.start[0], terminator.time, within)
            and passes(testable, _bindings([candidate, *filled]))
        )

    def fill(filled):
        index = len(steps) - len(filled) - 1
        if index < 0:
            yield filled
            return
        candidates = [each for each in steps[index].occurrences if fits(index, each, filled)]
        if filled:
            candidates = choose(steps[index].chooser, candidates, filled[0].start[0])
        for candidate in candidates:
            yield from fill([candidate, *filled])

    positive = {name for step in steps for name in step.names}
    for filled in fill([]):
        position, dropped = filled[-1].position, False
        for absence in absences:
            after, before = _range(absence, filled, within)
            own = [term for term in terms if absence.name in mentioned(term) - positive]
            dropped |= any(
                each.key == filled[-1].key
                and after < each.position < before
                and passes(own, each.bindings | _bindings(filled))
                for each in absence.occurrences
            )
            position = max(position, before)
        if not dropped:
            yield Occurrence(filled[-1].key, position, _bindings(filled))


def _range(absence, filled, within):
    """The positions that lie just outside it."""
    first, terminator = filled[0], filled[-1]
    own = absence.within is not None
    length = span(absence.within if own else within or 0)
    if absence.steps_before == 0:
        return ((first.start[0] if own else terminator.time) - length, -DEADLINE), first.start
    if absence.steps_before == len(filled):
        return terminator.position, (
            (terminator.time if own else first.start[0]) + length,
            DEADLINE,
        )
    return filled[absence.steps_before - 1].position, filled[absence.steps_before].start


def _bindings(occurrences):
    return {name: bound for each in occurrences for name, bound in each.bindings.items()}
