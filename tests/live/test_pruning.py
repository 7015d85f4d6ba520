import pytest

from eca import Insert, Once, Rules
from eca.live import admin
from eca.live.retention import prune
from eca_storage import head, history, stored_rules
from eca_storage.testing import set_clock
from tests.live.leading import Leading
from tests.live.support import PATIENCE, each_order, paid, unpaid

DAY = 86_400_000_000


def stored_seqs(shop):
    return shop.column("SELECT seq FROM eca.events ORDER BY seq")


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_pruning_changes_no_future_match(shop, has_snapshot):
    shop.install(paid())
    shop.order(1, 2, 3)
    shop.pay(1)
    shop.run_once(paid())
    if not has_snapshot:
        shop.run("DELETE FROM eca.snapshots")
    assert prune(shop.connection, DAY).events == 0
    pruned = prune(shop.connection, 0)
    assert (pruned.events, pruned.firings, stored_seqs(shop)) == (4, 1, [2, 3])
    assert head.read(shop.connection).firings_pruned_before is not None

    shop.run("DELETE FROM eca.snapshots WHERE NOT base")
    shop.pay(1, 2)
    shop.run_once(paid())
    assert shop.effects() == ["1", "2"]
    prune(shop.connection, 0)
    assert stored_seqs(shop) == [3]


def test_pruning_beside_a_worker_keeps_the_events_of_unfinished_firings(shop):
    rules = paid()
    rules.add(Insert("payments"), lambda match: 1 / 0, name="broken", retries=0)
    with shop.worker(rules) as worker:
        admin.pause(shop.connection, "paid")
        shop.order(1, 2)
        shop.pay(1, 9)
        worker.settle(PATIENCE)
        pruned = prune(shop.connection, 0)
        assert (pruned.events, pruned.firings, pruned.kept) == (4, 0, 4)
        shop.pay(2)
        admin.resume(shop.connection, "paid")
        worker.settle(PATIENCE)
    assert sorted(shop.effects()) == ["1", "2"]


@pytest.mark.parametrize("shares_a_snapshot", [True, False])
@pytest.mark.parametrize("replaced", [True, False])
def test_a_rule_that_is_put_back_waits_on_no_pruned_event(
    shop, caplog, monkeypatch, replaced, shares_a_snapshot
):
    rules, meanwhile = paid(), paid(lambda order: order["id"] > 100) if replaced else Rules()
    if shares_a_snapshot:
        for each in (rules, meanwhile):
            each.add(Insert("orders"), name="other")
    shop.install(rules)
    shop.order(1)
    shop.order(2)
    shop.run_once(rules)
    shop.install(meanwhile)
    with monkeypatch.context() as patch:
        patch.setattr(history, "last_arrived_before", lambda *_: 1)  # Only order 1 is old enough.
        assert prune(shop.connection, 0).events == 1
    shop.install(rules)
    shop.pay(1, 2)
    shop.run_once(rules)
    assert (shop.effects(), shop.status("paid").matches) == (["2"], 1)
    assert "paid is rebuilt without the pruned history" in caplog.text


def test_what_a_rule_has_yet_to_read_is_not_pruned(shop):
    shop.install(each_order())
    shop.order(1)
    pruned = prune(shop.connection, 0)
    assert (pruned.events, pruned.held_back_by) == (0, ["new"])
    shop.run_once(each_order())
    assert shop.effects() == ["1"]


def test_whole_partitions_are_dropped(shop):
    shop.install(Rules())
    shop.run("UPDATE eca.head SET seq = 999999, pruned_seq = 999999, pruned_clock = clock")
    shop.install(each_order())
    shop.order(1, 2)
    shop.run_once(each_order())
    assert prune(shop.connection, 0).events == 2
    assert shop.column(
        "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 'eca.history'::regclass"
    ) == ["eca.history_1"]
    shop.order(3)
    shop.run_once(each_order())
    assert shop.effects() == ["1", "2", "3"]


def test_pruning_passes_no_deadline_of_a_rule_that_has_stopped(shop):
    """The other rule stands after the same events, but at a later clock."""
    rules = unpaid("1h")
    rules.add(Insert("orders"), name="other")
    shop.install(rules)
    shop.order(1)
    shop.run_once(rules)
    stored_rules.set_failure(shop.connection, "unpaid", "It has passed a limit")
    later = head.read(shop.connection).clock + DAY
    set_clock(shop.connection, later, release_upto=later)
    with Leading(shop) as leader:
        leader.settle()
    shop.run("DELETE FROM eca.snapshots")
    assert prune(shop.connection, 0).events == 1
    admin.resume(shop.connection, "unpaid")
    with Leading(shop) as leader:
        leader.settle()
    assert shop.status("unpaid").matches == 1


def test_pruning_loses_no_match_that_waits_out_a_slack_which_has_since_been_cut(shop):
    def first_order(slack):
        rules = Rules()
        rules.add(Once(Insert("orders"), cooldown="1d"), name="first", slack=slack)
        return rules

    shop.install(first_order("1h"))
    shop.order(1)
    shop.order(2)
    shop.run_once(first_order("1h"))
    shop.install(first_order(0))
    pruned = prune(shop.connection, 0)
    shop.run_once(first_order(0))
    assert (shop.status("first").matches, pruned.held_back_by) == (1, ["first"])
    assert prune(shop.connection, 0).events == 2
