"""The answer to "why did this rule fire for this key, or not?", and its one-line verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from eca.phrases import counted
from eca.why.event_status import EventStatus
from eca.why.findings import OperatorFinding
from eca.why.firing_status import FiringStatus

_EMPTY = '""'


@dataclass(frozen=True)
class Answer:
    """What `eca why` and the console show. Lists are in time order, and times microseconds."""

    rule: str
    key: Sequence[tuple[str, str]]  # each field, and its value as it was given
    as_of: int
    events: list[EventStatus]
    findings: list[OperatorFinding]
    firings: list[FiringStatus]
    has_more_firings: bool
    notes: list[str]  # what limits the answer, or holds up the rule

    @property
    def title(self) -> str:
        return f"{self.rule},{self._for_key}" if self.key else self.rule

    @property
    def verdict(self) -> str:
        states = Counter(firing.state for firing in self.firings if firing.is_stored)
        coming = next((firing for firing in self.firings if firing.state == "coming"), None)
        if not states:
            return f"No firing{self._for_key}: {coming or self._reason()}."
        total = counted(states.total(), "firing")
        if self.has_more_firings:
            total = "The last " + total.removeprefix("1 ")
        counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
        return f"{total}{self._for_key}: {counts}." + (f" Next, {coming}." if coming else "")

    @property
    def _for_key(self) -> str:
        parts = [f"{name} = {value or _EMPTY}" for name, value in self.key]
        return f" for {', '.join(parts)}" if parts else ""

    def _reason(self) -> str:
        if self.firings:
            return str(self.firings[-1])
        if not self.events:
            return "no event was found" + " with this key" * bool(self.key)
        last = self.events[-1]
        if self.findings and last.status == "read":
            decisive = [
                each for each in self.findings if each.outcome in ("blocked", "refused", "dropped")
            ]
            return (decisive or self.findings)[-1].text
        if last.detail:
            return f"the last event, {last.title}, {last.detail}"
        if last.leaves and not any(fit.fits for fit in last.leaves):
            return f"the last event, {last.title}, {'; it '.join(last.remarks)}"
        return "no event completes the pattern"
