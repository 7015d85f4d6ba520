"""What the explanations of all operators share: the findings, and questions about a replay."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from eca.explain.labels import title
from eca.why import words
from eca.why.replay import KeyReplay, Occurrence
from eca_detectors.plan import Aggregate, Expression, Kind, Leaf, Node, Read, Terms, subexpressions
from eca_detectors.plan.nodes import Having, Ticks
from eca_detectors.records import Cell

Outcome = Literal[
    "waiting", "blocked", "spared", "refused", "unpaired", "consumed", "expired", "dropped"
]
Bound = frozenset[tuple[str, int]]

_MOST_OF_A_KIND = 50


@dataclass(frozen=True)
class OperatorFinding:
    """What became of some events in one operator. Times are microseconds."""

    outcome: Outcome
    time: int
    bindings: words.Bindings
    text: str
    until: int | None = None  # when a wait ends, or ended
    by: int | None = None  # the event that was the cause
    operator: str = ""


class ExplainContext:
    """Only what involves the `shown` events is explained. Earlier ones are still replayed."""

    def __init__(self, replay: KeyReplay, shown: Iterable[int]) -> None:
        self.replay = replay
        self.shown = frozenset(shown)
        self.has_left_out = False

    def of_interest(self, occurrences: Iterable[Occurrence]) -> list[Occurrence]:
        found = [each for each in occurrences if self.concerns(each)]
        self.has_left_out |= len(found) > _MOST_OF_A_KIND
        return found[-_MOST_OF_A_KIND:]

    def concerns(self, occurrence: Occurrence) -> bool:
        return not self.shown.isdisjoint(occurrence.seqs) or max(occurrence.seqs) <= 0

    def bounds(self, node: Node) -> set[Bound]:
        return {each.bound for each in self.replay.of(node)}

    def missing(self, looser: Node, node: Node) -> list[Occurrence]:
        """What `looser` has given and `node` never will."""
        kept = self.bounds(node)
        return self.of_interest(each for each in self.replay.past(looser) if each.bound not in kept)

    def start_of(self, occurrence: Occurrence) -> int:
        return min(map(self.replay.time_of, occurrence.seqs))

    def failed_terms(self, node: Node, terms: Terms) -> Callable[[Occurrence], list[str]]:
        """For an occurrence of the node, the terms that it fails, each with what it read."""
        asked = list(dict.fromkeys([*terms, *(part for term in terms for part in reads(term))]))
        cells = {each.id: each.values for each in self.replay.of(node, values=asked)}

        def failed(occurrence: Occurrence) -> list[str]:
            values = dict(zip(asked, cells[occurrence.id], strict=True))
            return [
                words.with_values(term, {part: values[part] for part in reads(term)})
                for term in terms
                if not values[term][1]
            ]

        return failed

    def quoted(self, term: Expression, seqs: words.Bindings, previous: int | None = None) -> str:
        """A term with what it reads of these events. Of a tuple, it reads the last."""
        values: dict[Expression, tuple[Kind, Cell]] = {}
        for read in reads(term):
            if isinstance(read, Read):
                bound = previous if read.previous else seqs.get(read.name)
                cell = self.replay.cell(words.seqs_of(bound)[-1], read.input) if bound else None
                values[read] = read.kind, cell
        return words.with_values(term, values)


def reads(term: Expression) -> list[Expression]:
    return [part for part in subexpressions([term]) if isinstance(part, Read | Aggregate)]


def unused(occurrences: Iterable[Occurrence], results: Iterable[Occurrence]) -> list[Occurrence]:
    """The occurrences of an operand that are part of no result."""
    holders: dict[tuple[str, int], list[Bound]] = {}
    for result in results:
        for pair in result.bound:
            holders.setdefault(pair, []).append(result.bound)
    return [
        each
        for each in occurrences
        if not any(each.bound <= bound for bound in holders.get(min(each.bound), ()))
    ]


def first_where(seqs: Sequence[int], holds: Callable[[int], bool]) -> int | None:
    """Of events in order, the first for which something holds that then holds for all the rest."""
    at = bisect_left(seqs, True, key=holds)
    return seqs[at] if at < len(seqs) else None


def about(
    occurrence: Occurrence,
    outcome: Outcome,
    text: str,
    *,
    time: int | None = None,
    until: int | None = None,
    by: int | None = None,
) -> OperatorFinding:
    """A finding whose sentence begins with the occurrence's events."""
    found = OperatorFinding(
        outcome, occurrence.time, occurrence.bindings, f"{occurrence} {text}", until, by
    )
    return found if time is None else replace(found, time=time)


def named(node: Node) -> str:
    if isinstance(node, Having):
        return named(node.operand)
    if isinstance(node, Leaf | Ticks):
        return node.name
    return f"{title(node)}({', '.join(node.names())})"
