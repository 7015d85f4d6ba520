"""The plugin as a user meets it: found through its entry point, in a process of its own."""

from eca_storage import database

TESTS = """
import os
import sys


def test_nothing_heavy_is_loaded():
    heavy = {"numpy", "numba", "pyarrow", "sqlalchemy", "psycopg", "pyspark", "eca.testing"}
    assert "eca.pytest_plugin" in sys.modules
    assert heavy.isdisjoint(sys.modules)


def pings():
    import eca

    rules = eca.Rules()
    rules.add(eca.EventType("ping", host=str).by("host"), name="pinged")
    return rules


def test_live(eca_live, eca_database):
    assert os.environ["ECA_DATABASE_URL"] == eca_database
    live = eca_live(pings())
    live.emit("ping", {"host": "a"})
    live.assert_fired("pinged", key="a")
    print("used", live.execute("SELECT current_database()")[0][0])


def test_that_fails(eca_sandbox):
    box = eca_sandbox(pings())
    box.emit("ping", {"host": "b"})
    assert not box.fired()
"""


def test_the_fixtures_in_a_users_project(pytester, monkeypatch, shared_server):
    monkeypatch.setenv("ECA_TEST_SERVER_URL", shared_server.url)
    monkeypatch.setenv("ECA_DATABASE_URL", "not for tests")
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess("-rP")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*ping host='b'", "*=> pinged key='b': fired"])
    [used] = [line.split()[1] for line in result.outlines if line.startswith("used ")]
    with database.session(shared_server.url) as admin:
        assert not admin.execute("SELECT FROM pg_database WHERE datname = %s", [used]).rowcount
