"""What is legal but seldom meant."""

from collections.abc import Iterator
from typing import NamedTuple

from eca.explain.bursts import bursts
from eca.explain.labels import title
from eca.language.operators import Not, Seq
from eca.language.patterns import Part, Pattern
from eca_detectors import plan
from eca_detectors.plan import RulePlan, windows


class Doubt(NamedTuple):
    code: str
    message: str
    fix: str


def warnings(pattern: Pattern, rule: RulePlan) -> Iterator[Doubt]:
    parts = list(_descendants(pattern))
    on_purpose = any(isinstance(p, Pattern) and p.modifiers.by == () for p in parts)
    if not on_purpose and _wants_a_key(rule):
        yield Doubt(
            "no-key",
            "it has no key, so any event combines with any other, whoever or whatever it is about",
            "add .by('field') with what they must share, or .by() to say that this is meant",
        )
    # A window on the root would bound what `select` reads too, so one warning is enough.
    top = rule.root if rule.root.properties.is_unbounded else rule.output
    yield from (_unbounded(node) for node in top.descendants() if node.properties.is_unbounded)
    yield from (Doubt("burst", *burst) for burst in bursts(pattern))
    for part in parts:
        if isinstance(part, Seq):
            yield from _early_deadlines(part)
    if rule.needs_end:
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


def _wants_a_key(rule: RulePlan) -> bool:
    """A rule with `Every` can have no key."""
    combines = any(node.properties.combines for node in rule.nodes)
    return combines and not (rule.key_kinds or rule.has_ticks)


def _unbounded(node: plan.Node) -> Doubt:
    names = ", ".join(node.names())
    if not windows(node.expressions()):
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
