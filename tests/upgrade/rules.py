"""The rules of the stored databases. They must stay as they are, and run on every release."""

import os

from sqlalchemy import text

from eca import CHRONICLE, Before, EventType, Insert, Not, Rules, Seq

order = Insert("orders").named("order").by("id")
payment = Insert("payments").by("order_id")
rules = Rules()


def note(match, db):
    entry = f"{match.rule} {match.key[0]}"
    db.execute(text("INSERT INTO effects (note) VALUES (:entry)"), {"entry": entry})


def note_if_mended(match, db):
    if not os.environ.get("MENDED"):
        raise ConnectionError("not yet")
    note(match, db)


rules.add(Seq(order, Not(payment), within="1h"), note, name="unpaid")
rules.add(Before(order, payment, context=CHRONICLE), note, name="paid")
rules.add(order.where(status="doomed"), note_if_mended, name="doomed", retries=0)
rules.add(order.where(status="retried"), note_if_mended, name="retried")
rules.add(EventType("login", user=str).by("user"), note, name="login")
