"""`Seq`: its steps, and which of them tests each term."""

from dataclasses import replace

from eca.compiler.around import Around, Build, Built
from eca.compiler.calendar import optional_micros
from eca.compiler.choosers import build_step
from eca.compiler.expressions import terms
from eca.compiler.leaves import bare_leaf, push_down
from eca.compiler.scope import side_by_side, with_negated
from eca.language.operators import First, Last, Not, Seq
from eca.language.patterns import Pattern
from eca_detectors.errors import RuleError
from eca_detectors.plan import Expression, Pick, Terms, mentions
from eca_detectors.plan.nodes import Absence, Sequence, Step


def build_sequence(seq: Seq, around: Around, build: Build) -> Built:
    around.refuse_context("Seq", "choose with First and Last")
    filled = [index for index, step in enumerate(seq.steps) if not isinstance(step, Not)]
    steps: list[Step | Absence] = []
    bound, negated = [], []
    step_of: dict[str, int] = {}
    for index, written in enumerate(seq.steps):
        if isinstance(written, Not):
            _check_window(written, seq, between=filled[0] < index < filled[-1])
            leaf, source = bare_leaf("Not", written.leaf, around)
            steps.append(Absence(leaf, within=optional_micros(written.within)))
            negated.append((leaf.name, source))
            step_of[leaf.name] = index
            continue
        if index < filled[-1]:
            built, pick, gap = build_step(written, around, build)
        else:
            _check_terminator(written, has_earlier_steps=index > 0)
            built, pick, gap = build(written, around), Pick.EACH, None
        steps.append(Step(built.node, pick=pick, gap=gap))
        bound.append(built.bindings)
        step_of |= dict.fromkeys(built.bindings, index)

    bindings = side_by_side(*bound)
    placed: list[Terms] = [() for _ in steps]
    for term in terms(seq.modifiers.where, with_negated("the where of Seq", bindings, negated)):
        placed[_place(term, steps, step_of, filled[-1])] += (term,)
    return Built(
        Sequence(tuple(map(_testing, steps, placed)), optional_micros(seq.within)), bindings
    )


def _place(
    term: Expression, steps: list[Step | Absence], step_of: dict[str, int], terminator: int
) -> int:
    """Steps are filled from the right, so the leftmost one mentioned is the first to see it all."""
    names = sorted(mentions(term))
    absent = [name for name in names if isinstance(steps[step_of[name]], Absence)]
    if len(absent) > 1:
        raise RuleError(
            f"one term of the Seq's where mentions two negated names, {absent[0]!r} and "
            f"{absent[1]!r}: give each Not a term of its own"
        )
    return min((step_of[name] for name in absent or names), default=terminator)


def _testing(step: Step | Absence, where: Terms) -> Step | Absence:
    if not where:
        return step
    if isinstance(step, Absence):
        leaf, where = push_down(step.leaf, where)
        return replace(step, leaf=leaf, where=where)
    node, where = push_down(step.node, where)
    return replace(step, node=node, where=where)


def _check_window(absence: Not, seq: Seq, between: bool) -> None:
    if between and absence.within is not None:
        raise RuleError(
            f"{absence} lies between two steps, which already bound it: drop its within="
        )
    if not between and absence.within is None and seq.within is None:
        raise RuleError(
            f"{absence} at the start or end of a Seq needs to know for how long: "
            "give within= to the Seq or to the Not"
        )


def _check_terminator(step: Pattern, has_earlier_steps: bool) -> None:
    if has_earlier_steps and isinstance(step, First | Last) and step.per is None:
        raise RuleError(
            f"{type(step).__name__} cannot choose the last step of a Seq, which looks back from "
            "each occurrence of it: for the next y after each x, use Scan(x, y, within=...)"
        )
