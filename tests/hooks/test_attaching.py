"""What hooks attach to, and which rules can be hooks."""

import asyncio

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio

import eca
from eca import Count, EcaError, Insert, RuleError, Rules
from eca.explain.check import check
from eca_storage import urls
from tests.hooks.models import Order, note, notes

order = Insert(Order).named("order")


@pytest.fixture
def rules():
    rules = Rules()

    @rules.on(order, coupling="deferred")
    async def record(match, db):
        await asyncio.sleep(0.001)
        note(db, match["order"]["id"])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.001)

    @rules.on(order.where(status="bad"), coupling="immediate")
    async def refuse(match):
        await asyncio.sleep(0)
        raise ValueError("refused")

    return rules


def form_of(form, engine, maker, scoped, base):
    """What to attach to, and how to get a session of it."""
    if form == "instance":
        return (session := base(engine)), lambda: session
    if form == "class":
        return (own := type("Own", (base,), {})), lambda: own(engine)
    factory = maker(engine) if form == "maker" else scoped(maker(engine), lambda: 0)
    return factory, factory


FORMS = ["maker", "scoped", "instance", "class"]


@pytest.mark.parametrize("form", FORMS)
def test_sessions(engine, rules, db, form):
    target, make = form_of(form, engine, orm.sessionmaker, orm.scoped_session, orm.Session)
    attachments = [eca.attach(target, rules), eca.attach(target, rules)]
    for id_, session in enumerate([make(), orm.Session(engine), make(), make()]):
        while id_ == 3 and attachments:
            attachments.pop().detach()
        with session, session.begin():
            session.add(Order(id=id_))
    assert notes(db) == ["0", "2"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("engine")
def test_async_sessions(rules, db, form):
    async def write(session, **values):
        async with session, session.begin():
            session.add(Order(**values))

    async def main():
        engine = aio.create_async_engine("postgresql+psycopg://", connect_args=urls.parse(db.url))
        classes = aio.async_sessionmaker, aio.async_scoped_session, aio.AsyncSession
        target, make = form_of(form, engine, *classes)
        eca.attach(target, rules)
        with pytest.raises(ValueError, match="refused"):
            await write(make(), id=1, status="bad")
        await write(make(), id=2)
        await write(aio.AsyncSession(engine), id=3)
        await engine.dispose()

    asyncio.run(main())
    assert (db.column("SELECT id FROM orders ORDER BY id"), notes(db)) == ([2, 3], ["2"])


@pytest.mark.parametrize(
    ("pattern", "options", "reason"),
    [
        (eca.Seq(order, eca.Update(Order)), {}, "depends on other events"),
        (eca.First(order), {}, "depends on other events"),
        (eca.At(order, order.time + 5), {}, "passing of time"),
        (order.having(Count(order, within=5) > 1), {}, "aggregate"),
        (order.select(n=Count(order, within=5)), {}, "aggregate"),
        (eca.Every("1h"), {}, "follows the clock"),
        (eca.EventType("login"), {}, "'login' is an emitted event"),
        (eca.Truncate(Order), {}, "TRUNCATE"),
        (order, {"timeout": 1}, "timeout="),
        (order, {"slack": 1}, "slack="),
    ],
)
def test_a_rule_that_needs_more_than_the_write_is_refused(pattern, options, reason):
    rules = Rules()
    rules.add(pattern, name="unfit", coupling="immediate", **options)
    with pytest.raises(RuleError, match=f"rule 'unfit' cannot run in the writer's .*{reason}"):
        eca.attach(orm.sessionmaker(), rules)
    assert [reason in each.message for each in check(rules) if each.level == "error"] == [True]


@pytest.mark.usefixtures("engine")
def test_installing_refuses_it_too_and_captures_nothing_for_a_hook(db, rules):
    assert db.install(rules) == {}
    assert db.triggers() == []
    rules.add(eca.First(order), name="unfit", coupling="deferred")
    with pytest.raises(RuleError, match="rule 'unfit' cannot run"):
        db.install(rules)


def test_what_cannot_be_attached_to(engine, rules):
    with pytest.raises(EcaError, match=r"takes a sessionmaker or a Session, .* not Engine"):
        eca.attach(engine, rules)
    with orm.Session(engine) as session, session.begin(), pytest.raises(EcaError, match="begun"):
        eca.attach(session, rules)


def test_a_write_that_could_not_be_judged_or_undone_is_refused(engine, rules, db):
    binds = {
        "AUTOCOMMIT": engine.execution_options(isolation_level="AUTOCOMMIT"),
        "needs Postgres": sa.create_engine("sqlite://", poolclass=sa.NullPool),
    }
    for message, bind in binds.items():
        with orm.Session(bind) as session:
            eca.attach(session, rules)
            session.add(Order(id=1))
            with pytest.raises(EcaError, match=message):
                session.commit()
    assert db.column("SELECT id FROM orders") == []
