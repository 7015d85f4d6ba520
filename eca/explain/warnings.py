"""What is legal but seldom meant."""

from collections.abc import Iterator
from typing import NamedTuple

from eca.explain.bursts import bursts
from eca.explain.labels import title
from eca.language.operators import Not, Seq
from eca.language.patterns import Part, Pattern
from eca_detectors import plan, plan_walk
from eca_detectors.plan import RulePlan
from eca_detectors.reach import unbounded_parts


class Doubt(NamedTuple):
    code: str
    message: str
    fix: str


def warnings(pattern: Pattern, rule: RulePlan) -> Iterator[Doubt]:
    parts = list(_descendants(pattern))
    nodes = list(plan_walk.descendants(rule.root))
    on_purpose = any(isinstance(p, Pattern) and p.modifiers.by == () for p in parts)
    if not on_purpose and _wants_a_key(rule, nodes):
        yield Doubt(
            "no-key",
            "it has no key, so any event combines with any other, whoever or whatever it is about",
            "add .by('field') with what they must share, or .by() to say that this is meant",
        )
    yield from map(_unbounded, unbounded_parts(rule))
    yield from (Doubt("burst", *burst) for burst in bursts(pattern))
    for part in parts:
        if isinstance(part, Seq):
            yield from _early_deadlines(part)
    if any(_is_endless_last(node) for node in nodes):
        yield Doubt(
            "endless-last",
            "Last over the whole history waits for an end that never comes live, "
            "so the worker refuses it",
            "give it per=, or use At(x, x.time + '1h') for the last one before a quiet hour",
        )


def _descendants(part: Part) -> Iterator[Part]:
    yield part
    for inner in part.parts:
        yield from _descendants(inner)


def _wants_a_key(rule: RulePlan, nodes: list[plan.Node]) -> bool:
    """An `Or` alone combines nothing, and a rule with `Every` can have no key."""
    if plan_walk.key_kinds(rule) or any(isinstance(node, plan.Ticks) for node in nodes):
        return False
    return bool(plan_walk.windows(plan_walk.selected(rule))) or any(
        isinstance(node, plan.Join | plan.Sequence | plan.Scan) or plan_walk.watched(node)
        for node in nodes
    )


def _unbounded(node: plan.Node) -> Doubt:
    names = ", ".join(plan_walk.names(node))
    if isinstance(node, plan.Join | plan.Sequence) and node.within is None:
        return Doubt(
            "unbounded",
            f"the {title(node)} of {names} has no window, so what waits in it may be kept for ever",
            "give it within=",
        )
    return Doubt(
        "unbounded",
        f"an aggregate's upto= can lie any time before the match of {names}, "
        "so the events that it ranges over are kept for ever",
        "give within= to the pattern that binds the name in upto=",
    )


def _early_deadlines(seq: Seq) -> Iterator[Doubt]:
    filled = [index for index, step in enumerate(seq.steps) if not isinstance(step, Not)]
    for step in seq.steps[filled[-1] + 1 :]:
        if len(filled) > 1 and isinstance(step, Not) and step.within is None:
            leaf = step.leaf.binding
            yield Doubt(
                "early-deadline",
                f"the wait for {leaf} ends {seq.within!r} after the Seq's first step, not its "
                "last, so a slow sequence leaves little or no time for it",
                f"write Not({leaf}, within=...) to count from the last step",
            )


def _is_endless_last(node: plan.Node) -> bool:
    return isinstance(node, plan.Choose) and node.pick is plan.Pick.LAST and node.period is None
