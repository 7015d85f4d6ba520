import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

from eca import EventType, Insert, Last, Not, RuleError, Rules, Seq, Update
from eca.live.installer import uninstall
from eca_storage import stored_rules
from eca_storage.errors import DatabaseError


def rules_of(**patterns):
    rules = Rules()
    for name, pattern in patterns.items():
        rules.add(pattern, name=name)
    return rules


def test_pitfall_orphan_triggers(shop):
    ordered, paid = Insert("orders").by("id"), Insert("payments").by("order_id")
    shop.install(rules_of(new=ordered, unpaid=Seq(ordered, Not(paid), within="1h")))
    assert shop.triggers() == ["orders insert", "payments insert"]
    assert shop.install(rules_of(new=ordered)) == {"new": "unchanged", "unpaid": "removed"}
    assert shop.triggers() == ["orders insert"]
    shop.install(Rules())
    assert shop.triggers() == []


def test_a_worker_only_adds_and_install_alone_goes_back(shop):
    old, new = Insert("orders"), Update("orders")
    assert shop.install(rules_of(a=old, b=old), exact=False) == {"a": "added", "b": "added"}
    assert shop.install(rules_of(a=new), exact=False) == {"a": "changed"}
    assert shop.install(rules_of(a=old), exact=False) == {"a": "superseded"}
    assert shop.triggers() == ["orders insert", "orders update"]
    assert shop.install(rules_of(a=old)) == {"a": "changed", "b": "removed"}
    assert shop.install(rules_of(b=old), exact=False) == {"b": "superseded"}
    assert shop.install(rules_of(a=old, b=old)) == {"a": "unchanged", "b": "restored"}


def test_a_rule_begins_after_what_was_captured_before_it(shop):
    shop.install(rules_of(a=Insert("orders")))
    shop.order(1, 2)
    shop.install(rules_of(a=Insert("orders"), b=Insert("orders")))
    assert [rule.start.seq for rule in stored_rules.load(shop.connection).values()] == [0, 2]


def test_slack_defaults_by_what_a_rule_names(shop):
    rules = rules_of(rows=Insert("orders"), emitted=Seq(EventType("login"), Insert("orders")))
    rules.add(EventType("login"), name="chosen", slack=0)
    rules.add(Update("orders"), name="hook", coupling="immediate")
    shop.install(rules)
    slacks = {name: rule.slack for name, rule in stored_rules.load(shop.connection).items()}
    assert slacks == {"rows": 0, "emitted": 5_000_000, "chosen": 0}


def test_installers_at_once_agree(shop):
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda _: shop.install(rules_of(a=Insert("orders")))["a"], range(3))
        assert sorted(found) == ["added", "unchanged", "unchanged"]


def test_installing_does_not_queue_the_application_behind_it(shop):
    shop.install(Rules())
    waiting = threading.Event()
    with ThreadPoolExecutor(1) as pool, shop.transaction() as long_writer:
        long_writer.execute("INSERT INTO orders VALUES (1)")
        installing = pool.submit(shop.install, rules_of(a=Insert("orders")), max_wait=200)
        while not (waiting.is_set() or installing.done()):
            if shop.value("SELECT count(*) FROM pg_locks WHERE NOT granted"):
                waiting.set()
        shop.run("SET lock_timeout = '30s'")
        shop.order(2)
        assert not installing.done()
    assert installing.result() == {"a": "added"}


def test_a_table_that_stays_busy_gives_an_error_and_installs_nothing(shop):
    with shop.transaction() as long_writer:
        long_writer.execute("INSERT INTO payments VALUES (1)")
        with pytest.raises(DatabaseError, match="could not get a lock"):
            shop.install(rules_of(a=Insert("orders"), b=Insert("payments")), max_wait=0)
    assert (shop.triggers(), stored_rules.load(shop.connection)) == ([], {})


def test_installing_again_needs_no_lock(shop):
    shop.install(rules_of(a=Insert("orders")))
    with shop.transaction() as long_writer:
        long_writer.execute("INSERT INTO orders VALUES (1)")
        assert shop.install(rules_of(a=Insert("orders")), max_wait=0) == {"a": "unchanged"}


def model(name, column):
    return sqlalchemy.Table(name, sqlalchemy.MetaData(), sqlalchemy.Column(column, sqlalchemy.Text))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (Insert("order"), r"no table 'order' \(did you mean 'orders'\?\)"),
        (Insert(model("absent", "x")), "public.absent, which does not exist"),
        (Insert(model("orders", "x")).by("x"), "column 'x', which public.orders lacks"),
        (Last(Insert("orders")), r"Last without per=.*At"),
    ],
)
def test_what_cannot_run_is_refused(shop, pattern, message):
    with pytest.raises(RuleError, match=f"rule 'a'.*{message}"):
        shop.install(rules_of(a=pattern))


def test_an_action_that_cannot_take_a_match_is_refused(shop):
    rules = Rules()
    rules.add(Insert("orders"), lambda: None, name="a")
    with pytest.raises(RuleError, match=r"action of rule 'a' must take \(match\) or \(match, db\)"):
        shop.install(rules)


def test_a_lost_trigger_is_reported_and_made_again(shop):
    shop.install(rules_of(a=Insert("payments")))
    shop.run("DROP TABLE payments; CREATE TABLE payments (order_id bigint)")
    assert "payments.insert is not being captured" in shop.status("a").problem
    shop.install(rules_of(a=Insert("payments")))
    assert shop.status("a").problem is None


def test_uninstall_leaves_nothing(shop):
    shop.install(rules_of(a=Insert("orders")))
    assert uninstall(shop.url)
    shop.order(1)
    assert shop.value("SELECT to_regnamespace('eca')") is None
    assert shop.value("SELECT count(*) FROM pg_trigger") == 0
    assert not uninstall(shop.url)
