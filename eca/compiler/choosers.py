"""`First`, `Last` and `Each`, whose meaning depends on where they stand."""

from eca.compiler.around import Around, Build, Built
from eca.compiler.calendar import optional_micros, period
from eca.language.operators import Selector
from eca.language.patterns import Pattern
from eca_detectors.errors import RuleError
from eca_detectors.plan import Pick
from eca_detectors.plan.nodes import Choose


def build_step(step: Pattern, around: Around, build: Build) -> tuple[Built, Pick, int | None]:
    """The left operand of `Before`, or an earlier step of `Seq`; with its pick and its gap."""
    if not isinstance(step, Selector) or step.per is not None or step.tz is not None:
        return build(step, around), Pick.EACH, None
    refuse_step_modifiers(step)
    return build(step.operand, around.inside(step)), step.pick, optional_micros(step.within)


def refuse_step_modifiers(chooser: Selector) -> None:
    if chooser.modifiers.where or chooser.modifiers.having:
        raise RuleError(
            f"{type(chooser).__name__} chooses among a step's candidates here, so it takes no "
            "where or having: put the test on its operand, or on the pattern around it"
        )


def build_chooser(chooser: Selector, around: Around, build: Build) -> Built:
    if chooser.within is not None:
        raise RuleError(
            f"within= on {type(chooser).__name__} is the gap to the next step, so it is only for "
            "the left operand of Before or an earlier step of Seq, without per=: "
            "move it there or drop it"
        )
    if chooser.pick is Pick.EACH and (chooser.per is not None or chooser.tz is not None):
        raise RuleError("Each takes every occurrence, so it has no per= or tz=: use First or Last")
    operand = build(chooser.operand, around)
    if chooser.pick is Pick.EACH:
        return operand
    node = Choose(operand.node, chooser.pick, period(chooser.per, chooser.tz))
    return Built(node, operand.bindings)
