"""The whole answer to "why did this rule fire for this key, or not?"."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from eca.why.fates import Fate
from eca.why.inquiry import Finding
from eca.why.sightings import Sighting
from eca.wording import counted


@dataclass(frozen=True)
class Answer:
    """Each list is in time order. Times are microseconds."""

    rule: str
    key: Sequence[tuple[str, str]]  # each field, and its value as it was given
    as_of: int
    events: list[Sighting]
    findings: list[Finding]
    firings: list[Fate]
    has_more_firings: bool
    notes: list[str]  # what limits the answer, or holds up the rule

    @property
    def title(self) -> str:
        key = ", ".join(f"{name} = {value}" for name, value in self.key)
        return f"{self.rule}, for {key}" if key else self.rule

    @property
    def verdict(self) -> str:
        states = Counter(fate.state for fate in self.firings if fate.is_stored)
        if states:
            counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
            total = "The last " * self.has_more_firings + counted(states.total(), "firing")
            sentences = [f"{total}: {counts}."]
        else:
            sentences = ["No firing."]
        if coming := [fate for fate in self.firings if fate.state == "coming"]:
            sentences.append(f"{coming[0]}.")
        elif not states:
            sentences.append(self._reason())
        return " ".join(sentences).strip()

    def _reason(self) -> str:
        if self.firings:
            return f"{self.firings[-1]}."
        if not self.events:
            return "No event was found" + (" with this key." if self.key else ".")
        last = self.events[-1]
        takes_part = last.status == "read" and any(fit.fits for fit in last.leaves)
        if self.findings and last.status == "read":
            decisive = [
                each for each in self.findings if each.outcome in ("blocked", "refused", "dropped")
            ]
            return f"{(decisive or self.findings)[-1].text}."
        if takes_part:
            return "No event completes the pattern."
        return f"The last {last.type} {last.detail or '; it '.join(last.remarks)}."
