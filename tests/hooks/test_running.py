"""When hooks run, in what order, and what their errors undo."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

import eca
from eca import EcaError, Insert, Rules, Update
from tests.hooks.models import Note, Order, note, notes

order = Insert(Order).named("order")
both_couplings = pytest.mark.parametrize("coupling", ["immediate", "deferred"])


@pytest.fixture
def rules(sessions):
    """Attached while still empty."""
    eca.attach(sessions, rules := Rules(), max_depth=4)
    return rules


def note_id(match, db):
    note(db, match["order"]["id"])


def refuse(match):
    raise ValueError("refused")


def test_immediate_at_flush_and_deferred_before_commit(sessions, rules, db):
    rules.add(order, lambda match, db: note(db, "deferred"), "d", coupling="deferred")
    rules.add(order, lambda match, db: note(db, "immediate"), "i", coupling="immediate")
    rules.add(order, refuse, "for the worker")
    with sessions() as session:
        session.add(Order())
        assert session.scalars(sa.select(Note.text)).all() == ["immediate"]
        assert notes(db) == []
        session.commit()
        session.add(Order())
        session.commit()
    assert notes(db) == ["immediate", "deferred"] * 2


@both_couplings
def test_conditions_then_priority_then_change_then_rule(sessions, rules, db, coupling):
    def named(match, db):
        note(db, f"{match.rule}{match['order']['id']}")

    def is_even(match, db):
        return db.scalar(sa.select(sa.literal(match["order"]["id"]) % 2 == 0))

    rules.add(order, named, "b", coupling=coupling)
    rules.add(order, named, "a", coupling=coupling, when=is_even)
    rules.add(order, named, "urgent", coupling=coupling, priority=1)
    with sessions.begin() as session:
        session.add_all([Order(), Order(), Order()])
    assert notes(db) == ["urgent1", "urgent2", "urgent3", "b1", "b2", "a2", "b3"]


@both_couplings
@pytest.mark.parametrize("by_statement", [False, True])
def test_raising_aborts_the_write_even_if_it_is_caught(sessions, rules, db, coupling, by_statement):
    rules.add(order, note_id, coupling=coupling)
    rules.add(order.where(status="bad"), refuse, coupling=coupling)

    def write(session):
        if by_statement:
            session.execute(sa.insert(Order).values(id=1, status="bad"))
        else:
            session.add(Order(id=1, status="bad"))
        session.commit()

    with sessions() as session:
        with pytest.raises(ValueError, match="refused"):
            write(session)
        with pytest.raises((EcaError, sa.exc.PendingRollbackError), match="roll"):
            session.commit()
        session.rollback()
        session.add(Order(id=2))
        session.commit()
    assert (db.column("SELECT id FROM orders"), notes(db)) == ([2], ["2"])


@both_couplings
def test_what_is_rolled_back_fires_nothing(sessions, rules, db, coupling):
    rules.add(order, note_id, coupling=coupling)
    with sessions() as session:
        session.add(Order(id=1))
        session.flush()
        session.rollback()
        session.add(Order(id=2))
        outer = session.begin_nested()
        with session.begin_nested():
            session.add(Order(id=3))
        session.add(Order(id=4))
        session.flush()
        outer.rollback()
        with session.begin_nested():
            session.add(Order(id=5))
        assert session.scalar(sa.func.count(Note.id)) == (2 if coupling == "immediate" else 0)
        session.commit()
    assert notes(db) == ["2", "5"]


@pytest.mark.parametrize("by_session", [False, True])
def test_a_commit_with_a_savepoint_left_open(sessions, rules, db, by_session):
    rules.add(order, note_id, coupling="deferred")
    with sessions() as session:
        transaction = session.begin()
        session.begin_nested()
        session.add(Order(id=1))
        (session if by_session else transaction).commit()
    assert notes(db) == ["1"]


def test_a_savepoint_survives_a_refusal(sessions, rules, db):
    rules.add(order.where(status="bad"), refuse, coupling="immediate")
    rules.add(order, note_id, coupling="deferred")
    with sessions.begin() as session:
        for id_, status in enumerate(["good", "bad", "good"]):
            with suppress(ValueError), session.begin_nested():
                session.add(Order(id=id_, status=status))
            with suppress(ValueError), session.begin_nested():
                session.execute(sa.insert(Order).values(id=id_ + 10, status=status))
    assert notes(db) == ["0", "10", "2", "12"]


def test_a_hooks_writes_set_off_hooks_but_not_those_it_takes_back(sessions, rules, db):
    @rules.on(order.where(status="new"), coupling="deferred")
    def pay(match, db):
        with Session(db) as inner:
            inner.get(Order, match["order"]["id"]).status = "paid"
            inner.commit()
        with suppress(ValueError), db.begin_nested():
            db.execute(sa.update(Order).values(status="undone"))
            raise ValueError

    @rules.on(Update(Order).named("order"), coupling="immediate")
    def follow_up(match, db):
        db.execute(sa.insert(Order).values(id=2, status=f"after {match['order']['status']}"))

    rules.add(order.where(status="after paid"), note_id, coupling="deferred")
    with sessions.begin() as session:
        session.add(Order(id=1))
    assert db.column("SELECT status FROM orders ORDER BY id") == ["paid", "after paid"]
    assert notes(db) == ["2"]


def test_a_hook_may_use_the_applications_own_sessions(sessions, rules, db):
    @rules.on(order.where(id=1), coupling="immediate")
    def copy(match, db):
        with sessions(bind=db) as inner, inner.begin():
            inner.add(Order(id=2))

    rules.add(order, note_id, coupling="deferred")
    with sessions.begin() as session:
        session.add(Order(id=1))
    assert notes(db) == ["1", "2"]


@both_couplings
def test_a_hook_that_feeds_itself_stops_at_the_depth_limit(sessions, rules, db, coupling):
    def count_down(match, db):
        db.execute(sa.update(Order).values(total=Order.total - 1))

    updated = Update(Order)
    rules.add(order, count_down, "start", coupling=coupling)
    rules.add(updated.where(updated["total"] > 0), count_down, "again", coupling=coupling)
    chain = r"depth limit of 4 .* start -> again \(4 times\)"
    with pytest.raises(EcaError, match=chain), sessions.begin() as session:
        session.add(Order(total=5))
    with sessions.begin() as session:
        session.add(Order(total=4))
    assert db.column("SELECT total FROM orders") == [0]


def swallow_an_error(match, db):
    with suppress(sa.exc.DataError):
        db.execute(sa.text("SELECT 1 / 0"))


def swallow_a_commit(match, db):
    with suppress(EcaError):
        db.commit()


@both_couplings
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda match, db: db.commit(), "must not commit"),
        (lambda match, db: db.rollback(), "has ended the writer's transaction"),
        (swallow_a_commit, "has ended the writer's transaction"),
        (swallow_an_error, "begin_nested"),
    ],
)
@pytest.mark.filterwarnings("ignore:transaction already deassociated")
def test_a_hook_cannot_end_the_transaction(sessions, rules, db, coupling, action, message):
    rules.add(order.where(id=1), action, "meddle", coupling=coupling)
    with pytest.raises(EcaError, match=message), sessions.begin() as session:
        session.add(Order(id=1))
    with sessions.begin() as session:
        session.add(Order(id=2))
    assert db.column("SELECT id FROM orders") == [2]


def test_a_hook_that_adds_to_the_session_itself(sessions, rules, db):
    @rules.on(order, when=lambda match: match["order"]["total"] > 0, coupling="deferred")
    def add_another(match):
        session.add(Order(total=match["order"]["total"] - 1))

    with pytest.raises(EcaError, match="depth limit of 4"), sessions.begin() as session:
        session.add(Order(total=4))
    with sessions.begin() as session:
        session.add(Order(total=3))
    assert db.column("SELECT total FROM orders ORDER BY id") == [3, 2, 1, 0]


def test_a_later_listeners_write_is_not_missed(sessions, rules, db):
    rules.add(order, note_id, coupling="deferred")
    sa.event.listen(sessions, "before_commit", lambda session: session.add(Order(id=1)))
    with sessions.begin():
        pass
    assert notes(db) == ["1"]


@pytest.mark.parametrize("mode", ["create_savepoint", "rollback_only"])
def test_a_session_inside_a_tests_own_transaction(sessions, rules, engine, mode):
    rules.add(order, note_id, coupling="deferred")
    with engine.connect() as connection, connection.begin():
        with sessions(bind=connection, join_transaction_mode=mode) as session:
            for id_ in (1, 2):
                session.add(Order(id=id_))
                session.commit()
        connection.execute(sa.insert(Order).values(id=3))
        assert connection.scalars(sa.select(Note.text)).all() == ["1", "2"]


def test_threads_share_the_hooks(sessions, rules, db):
    def write(id_):
        with sessions.begin() as session:
            session.add(Order(id=id_))

    rules.add(order, note_id, coupling="immediate")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(60)))
    assert sorted(map(int, notes(db))) == list(range(60))
