"""Which leaves each event fitted, and which of their terms it failed."""

from dataclasses import dataclass, replace

from eca.why.findings import ExplainContext
from eca_detectors.plan import SELF, Accept, Leaf, RulePlan


@dataclass(frozen=True)
class Fit:
    leaf: str
    fits: bool
    failed: list[str]

    def __str__(self) -> str:
        if self.fits:
            return f"fits {self.leaf!r}"
        return f"does not fit {self.leaf!r}: it fails {' and '.join(self.failed)}"


def fits(context: ExplainContext, rule: RulePlan) -> dict[int, list[Fit]]:
    """For each shown event, the leaves that read its type under this key."""
    found: dict[int, list[Fit]] = {}
    for leaf in dict.fromkeys(rule.leaves):
        for accept in leaf.accepts:
            for seq, fit in _fits(context, leaf, accept).items():
                if fit not in found.setdefault(seq, []):
                    found[seq].append(fit)
    return found


def _fits(context: ExplainContext, leaf: Leaf, accept: Accept) -> dict[int, Fit]:
    fitting = {each.seq for each in context.replay.of(leaf)}
    untested = replace(leaf, name=SELF, accepts=(Accept(accept.type),))
    failed = context.failed_terms(untested, accept.where)
    return {
        each.seq: Fit(leaf.name, each.seq in fitting, failed(each))
        for each in context.replay.of(untested)
        if each.seq is not None and each.seq in context.shown
    }
