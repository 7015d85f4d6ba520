"""Two public event logs, as they are published, give their known answers."""

import pytest

from tests.spark.support import DATA, command, needs_data, rules_file

pytestmark = needs_data

INCIDENTS = (
    """
New, Active, Resolved, Waiting = (
    EventType(state, number=str, priority=str)
    for state in ("New", "Active", "Resolved", "Awaiting User Info")
)
critical = First(New.where(priority="1 - Critical"))
rules.add(Before(Resolved, Active, context=CHRONICLE).by("number"), name="reopened")
rules.add(Before(Resolved, Active).by("number"), name="all_pairs")
rules.add(And(Waiting, Resolved, within="24h", context=CHRONICLE).by("number"), name="near")
rules.add(Seq(critical, Not(Resolved), within="4h").by("number"), name="overdue")
""",
    "incident_event_log.zip",
    ["--type-column", "incident_state", "--time-column", "sys_updated_at", "--null", "?"],
    [312, 1772, 2773, 118],
)
RETAIL = (
    """
line = EventType("line", CustomerID=int, StockCode=str, Quantity=int)
buy, back = line.where(line["Quantity"] > 0), line.where(line["Quantity"] < 0)
returned = Seq(Last(buy.named("buy"), within="24h"), back.named("back"))
rules.add(returned.by("CustomerID", "StockCode"), name="returned")
""",
    "online_retail.csv.gz",
    ["--time-column", "InvoiceDate", "--event-type", "line"],
    [898],
)
LOGS = pytest.mark.parametrize(
    ("rules", "name", "flags", "answers"), [INCIDENTS, RETAIL], ids=["incidents", "retail"]
)


def counts(tmp_path, rules, *arguments):
    path = rules_file(tmp_path, rules)
    printed = command("backfill", path, "--output", tmp_path / "out", "--json", *arguments)
    return [line["matches"] for line in printed.lines]


@LOGS
def test_over_the_file(spark, tmp_path, rules, name, flags, answers):
    assert counts(tmp_path, rules, "--input", DATA / name, *flags) == answers


@pytest.mark.slow
@LOGS
def test_imported(spark, db, tmp_path, rules, name, flags, answers):
    command("import", DATA / name, *flags, "--db", db.url)
    assert counts(tmp_path, rules, "--db", db.url) == answers
