"""Rules over the log file itself, where a row's state is its event type."""

from eca import CHRONICLE, And, Before, EventType, First, Not, Rules, Seq

new, active, awaiting, resolved = (
    EventType(state, number=str, priority=str).by("number")
    for state in ("New", "Active", "Awaiting User Info", "Resolved")
)
critical = First(new.where(priority="1 - Critical"))

rules = Rules()
rules.add(Before(resolved, active, context=CHRONICLE), name="reopened")
rules.add(Before(resolved, active), name="active_after_resolved")
rules.add(
    And(awaiting, resolved, within="24h", context=CHRONICLE), name="resolved_around_a_question"
)
rules.add(Seq(critical, Not(resolved), within="4h"), name="critical_for_too_long")
