"""The command line and the HTTP endpoint, as an operator uses them."""

import json
import logging
import signal

import pytest

from eca.cli import app
from eca_storage import database, urls
from tests.live.monitoring import get, samples
from tests.live.support import PATIENCE, each_order, wait_until


@pytest.fixture
def eca_command(shop, processes, monkeypatch, capsys):
    """Runs a command in this process, and gives what it printed."""
    processes.write_rules("""
        @rules.on(Insert("orders").named("order").by("memo"), retries=0)
        def fussy(match):
            if match["order"]["status"] == "bad" and not (HERE / "mended").exists():
                raise ValueError("a bad order")

        rules.add(EventType("login", tries=int), name="logins")
    """)
    monkeypatch.setenv(
        "ECA_DATABASE_URL", urls.build(urls.parse(shop.url) | {"password": "hunter2"})
    )
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.setattr(logging.getLogger("eca"), "level", logging.NOTSET)

    def run(*arguments, exit_code=0):
        given = [str(processes.rules) if each == "RULES" else each for each in arguments]
        monkeypatch.setattr("sys.argv", ["eca", *given])
        with pytest.raises(SystemExit) as exit:
            app.main()
        out, err = capsys.readouterr()
        assert exit.value.code == exit_code, err
        assert "hunter2" not in out + err
        if "--json" in arguments:
            return [json.loads(line) for line in out.splitlines()]
        return err if exit_code else out

    return run


def test_an_operators_day(shop, processes, eca_command, caplog):
    assert "run `eca install" in eca_command("status", exit_code=1)
    assert eca_command("install", "RULES", "--json") == [
        {"rule": "fussy", "outcome": "added"},
        {"rule": "logins", "outcome": "added"},
    ]
    shop.run("INSERT INTO orders VALUES (1, 'good', 0, 'a'), (2, 'bad', 0, E'[red]\\x1b[2J')")
    shop.run("""SELECT eca.emit('login', '{"tries": "many"}')""")
    assert eca_command("status", "--json")[0]["lag"] > 0
    eca_command("run", "RULES", "--once")
    assert "runs 2 rule(s) on postgresql://postgres@" in caplog.text
    assert "hunter2" not in caplog.text

    fussy, logins = eca_command("status", "--json")
    assert (fussy["matches"], fussy["dead"], fussy["lag"], logins["rejected"]) == (2, 1, 0, 1)
    assert "logins: event 3 was rejected" in eca_command("status")
    listing = eca_command("firings", "--rule", "fussy")
    assert "ValueError: a bad order" in listing
    assert "[red]" in listing
    assert "\x1b" not in listing
    [dead] = eca_command("firings", "--state", "dead", "--json")
    assert (dead["key"], dead["bindings"]) == (["[red]\x1b[2J"], {"order": 2})
    assert "in fussy" in eca_command("firings", dead["id"])

    (processes.folder / "mended").touch()
    assert "1 firing will be tried again" in eca_command("retry", dead["id"])
    eca_command("pause", "fussy")
    eca_command("run", "RULES", "--once")
    assert len(eca_command("firings", "--state", "pending", "--json")) == 1
    eca_command("resume", "fussy")
    eca_command("run", "RULES", "--once")
    assert "Pruned 3 event(s) and 2 firing(s)" in eca_command("prune", "--older-than", "0s")
    assert "Uninstalled" in eca_command("uninstall")


def test_a_rule_with_too_many_matches_goes_on_under_a_higher_limit(shop, processes, eca_command):
    processes.write_rules("""rules.add(Before(Insert("orders"), Insert("payments")), name="all")""")
    eca_command("install", "RULES")
    shop.order(*range(10))
    shop.pay(*range(10))
    eca_command("run", "RULES", "--once", "--max-matches", "50")
    assert "raise `max_matches`" in shop.status("all").problem
    eca_command("run", "RULES", "--once", "--max-matches", "500")
    assert (shop.status("all").state, shop.status("all").matches) == ("active", 100)


def test_mistakes_get_one_line(eca_command):
    eca_command("install", "RULES")
    for arguments, message in [
        (("pause", "fusy"), "no rule named 'fusy' is installed (did you mean 'fussy'?)"),
        (("retry",), "say which firings"),
        (("retry", "12"), "not a firing's id"),
        (("retry", "0" * 32), "there is no firing"),
        (("firings", "--state", "asleep"), "one of pending, done, skipped, dead"),
        (("prune", "--older-than", "ages"), "ages"),
        (("prune", "--older-than", "30"), "needs a unit: 30d for days"),
        (("prune", "--older-than", " 0.5 "), "needs a unit: 0.5d for days"),
        (("status", "--db", "mysql://ann:hunter2@db/x"), "eca needs Postgres"),
    ]:
        [line] = eca_command(*arguments, exit_code=1).splitlines()
        assert message in line


def test_metrics_and_health(shop, shared_server):
    with shop.worker(each_order()) as worker, database.session(shared_server.url) as admin:
        port = worker.serve_metrics(0)
        shop.order(1, 2)
        worker.settle(PATIENCE)
        found = samples(port)
        assert found["eca_rule_matches_total", "new"] == 2
        assert found["eca_attempt_seconds_count", "done", "new"] == 2
        assert (found["eca_up",], found["eca_workers",]) == (1, 1)
        assert get(port, "/health") == (200, "ok\n")

        name = shop.connection.info.dbname
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        wait_until(lambda: get(port, "/health")[0] == 503)
        assert samples(port)["eca_up",] == 0
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        wait_until(lambda: get(port, "/health")[0] == 200)
