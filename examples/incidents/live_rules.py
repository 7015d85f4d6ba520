"""Incidents that are reopened, seen in the changes to the table `incidents`."""

from sqlalchemy import text

from eca import CHRONICLE, Before, Insert, Or, Rules, Update


def written_as(state):
    """A row inserted or updated with this state, whatever it had before."""
    changes = Insert("incidents"), Update("incidents")
    return Or(*(change.where(state=state).named(state.lower()) for change in changes))


def record(match, db):
    db.execute(
        text("INSERT INTO reopenings VALUES (:rule, :id, :number)"),
        {"rule": match.rule, "id": match.id, "number": match["active"]["number"]},
    )


resolved, active = written_as("Resolved"), written_as("Active")

rules = Rules()
rules.add(Before(resolved, active, context=CHRONICLE).by("number"), record, name="reopened")
rules.add(Before(resolved, active).by("number"), record, name="active_after_resolved")
