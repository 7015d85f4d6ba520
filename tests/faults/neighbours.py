"""The shop's rules, beside rules that misuse their transaction, hang, crash and never finish.

Workers load this file. A bad action that commits must do so once, and one that dies leaves nothing.
"""

import os
import time
from collections import Counter
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.orm import Session

import eca
from eca import EventType, Seq
from tests.faults import shop

CRASH = 77  # The exit code.
MAX_WORK = 1_000_000

misdeeds = shop.table("misdeeds", ("match", sa.Text))
Mischief = EventType("mischief", id=int, kind=str)
Flood = EventType("flood", step=int, n=int)


def roll_back_a_session(db, write):
    with Session(db) as session:
        with suppress(sa.exc.DataError):
            session.execute(sa.text("SELECT 1 / 0"))
        session.rollback()
        session.execute(write)
        session.commit()


def end_the_transaction(db, write):
    for statement in (sa.text("ROLLBACK"), write, sa.text("COMMIT")):
        with suppress(Exception):
            db.execute(statement)


def litter(db, write):
    db.execute(write)
    db.exec_driver_sql("CREATE TEMP TABLE effects (LIKE effects); SET search_path = elsewhere")


def after_writing(misdeed):
    return lambda db, write: (db.execute(write), misdeed(db))


# For each kind: what it does, its rule's options, and the states in which its firings may end.
KINDS = {
    "session": (roll_back_a_session, {}, {"done"}),
    "litter": (litter, {}, {"done"}),
    "rollback": (end_the_transaction, {}, {"dead"}),
    "commit": (after_writing(lambda db: db.exec_driver_sql("END")), {}, {"dead"}),
    "overrun": (after_writing(lambda db: time.sleep(1e6)), {"timeout": "300ms"}, {"dead"}),
    # No worker may live long enough for it.
    "hang": (after_writing(lambda db: time.sleep(4)), {}, {"done", "dead"}),
    "crash": (after_writing(lambda db: os._exit(CRASH)), {}, {"dead"}),
}


def misbehave(match, db):
    KINDS[match.rule][0](db, misdeeds.insert().values(match=match.id))


rules = shop.make_rules()
for kind, (_, options, _) in KINDS.items():
    rules.add(Mischief.where(kind=kind).by("id"), misbehave, kind, retries=1, **options)

# No choice of events passes its test, and no pruning can know that.
_steps = [Flood.where(step=step).named(f"s{step}") for step in range(5)]
_total = _steps[0]["n"] + _steps[1]["n"] + _steps[2]["n"] + _steps[3]["n"] + _steps[4]["n"]
rules.add(Seq(*_steps, within="10d").where(_total == -1), name="pathological", slack=0)


def provoke(connection, id_, kind):
    eca.emit(connection, Mischief, {"id": id_, "kind": kind})


def flood(connection):
    connection.execute(
        "SELECT eca.emit('flood', json_build_object('step', n / 100, 'n', n))"
        " FROM generate_series(0, 499) n"
    )


def audit(db):
    """Gives how many firings of each kind there were."""
    firings = db.run(
        "SELECT rule, state, (SELECT count(*) FROM misdeeds WHERE match::uuid = f.id), error"
        " FROM eca.firings AS f WHERE rule = ANY (%s)",
        list(KINDS),
    ).fetchall()
    for kind, state, rows, error in firings:
        assert state in KINDS[kind][2], (kind, state, error)
        assert rows == (state == "done"), (kind, state, rows)
    provoked = db.column("SELECT data::json ->> 'kind' FROM eca.history WHERE type = 'mischief'")
    assert sorted(kind for kind, *_ in firings) == sorted(provoked)
    assert "max_work" in db.status("pathological").problem
    return Counter(provoked)
