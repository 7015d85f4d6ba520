"""`eca check` and `eca explain`, as a user runs them."""

import json
from pathlib import Path

import psycopg
import pytest
from typer.testing import CliRunner

from eca.cli.app import build

SHOP = str(Path(__file__).with_name("shop_rules.py"))
HEADER = "from eca import *\nA, B = EventType('a', k=int), EventType('b', k=int)\nrules = Rules()\n"


def eca(*arguments):
    return CliRunner().invoke(build(), arguments, catch_exceptions=False)


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def rules_file(tmp_path):
    def write(**patterns):
        path = tmp_path / f"{tmp_path.name}.py"
        added = (f"rules.add({code}, name={name!r})\n" for name, code in patterns.items())
        path.write_text(HEADER + "".join(added))
        return str(path)

    return write


def test_check_passes_sound_rules():
    result = eca("check", SHOP, "--strict")
    assert (result.exit_code, result.stdout) == (0, "6 rules, 0 errors, 0 warnings\n")


def test_a_warning_fails_only_a_strict_check(rules_file):
    path = rules_file(**{"[red]pairs": "Seq(A, B).by('k')"})
    result = eca("check", path)
    assert result.exit_code == 0
    assert "warning in [red]pairs [unbounded]" in result.stdout
    assert "fix: give it within=" in result.stdout
    assert eca("check", path, "--strict").exit_code == 1


def test_check_lists_errors_and_warnings_as_json(rules_file):
    result = eca("check", rules_file(typo="A.by('kk')", loose="And(A, B, within=1)"), "--json")
    assert result.exit_code == 1
    assert [(row["rule"], row["level"], row["code"]) for row in rows(result)] == [
        ("typo", "error", "invalid"),
        ("loose", "warning", "no-key"),
    ]


def test_check_reads_the_columns_of_a_table_given_by_name(rules_file, database_url):
    with psycopg.connect(database_url) as db:
        db.execute("CREATE TABLE tickets (id int, status text)")
    path = rules_file(
        sound="Update('tickets', 'status')", typo="Insert('tickets').by('ids')", gone="Insert('t')"
    )
    found = rows(eca("check", path, "--json", "--db", database_url))
    assert [row["rule"] for row in found] == ["typo", "gone"]
    assert "did you mean 'id'" in found[0]["message"]


def test_explain_gives_strategies_sharing_and_the_way_on_spark():
    explained = {row["rule"]: row for row in rows(eca("explain", SHOP, "--json"))}
    assert [explained[name]["spark"] for name in ("unpaid", "order after a failure", "attack")] == [
        "by key",
        "in time slices",
        "in order",
    ]
    parts = {part["title"]: part for part in explained["fulfilled"]["parts"]}
    assert parts["Before"]["id"] == explained["settled"]["root"]
    assert (parts["Before"]["shared"], parts["And"]["shared"]) == (True, False)
    assert parts["Before"]["strategy"] == "pps"
    assert parts["Before"]["details"] == ["order, payment", "CHRONICLE", "within 1d"]


def test_explain_writes_a_shared_part_out_once():
    text = eca("explain", SHOP).stdout
    assert text.count("CHRONICLE") == 1
    assert "shared with fulfilled" in text
    assert "runs as a pipeline stage (pps)\n    keeps the last 1d\n" in text
    assert text.count("ups") == text.count("runs on batches in parallel (ups)") > 0
    assert "Before  shared: see above" in text
    assert "select spent = sum(order.total within 30d)" in text


def test_explain_draws_the_graph(tmp_path):
    assert eca("explain", SHOP, "--svg", str(tmp_path / "graph.svg")).exit_code == 0
    assert "brute force" in (tmp_path / "graph.svg").read_text()
