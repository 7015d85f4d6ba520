"""Two public event logs, read as they were published, against their known answers."""

from collections import Counter
from pathlib import Path

import pytest

import eca
from eca import CHRONICLE, And, Before, EventType, First, Last, Not, Rules, Seq

DATA = Path(__file__).parents[3] / "shared" / "data"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the logs are not part of the project")


def test_the_help_desk_log():
    new, active, waiting, resolved = (
        EventType(state, number=str, priority=str).by("number")
        for state in ("New", "Active", "Awaiting User Info", "Resolved")
    )
    rules = Rules()
    rules.add(Before(resolved, active, context=CHRONICLE), name="reopened")
    rules.add(Before(resolved, active), name="pairs")
    rules.add(And(waiting, resolved, within="24h", context=CHRONICLE), name="asked")
    critical = First(new.where(priority="1 - Critical"))
    rules.add(Seq(critical, Not(resolved), within="4h"), name="breach")
    path = DATA / "incident_event_log.zip"
    matches = eca.detect(rules, path, type_column="incident_state", time_column="sys_updated_at")
    counts = Counter(matches.to_arrow()["rule"].to_pylist())
    assert counts == {"reopened": 312, "pairs": 1772, "asked": 2773, "breach": 118}


def test_the_retail_log():
    line = EventType("line", CustomerID=int, StockCode=str, Quantity=int)
    buy = line.where(line["Quantity"] > 0).named("buy")
    back = line.where(line["Quantity"] < 0).named("back")
    pattern = Seq(Last(buy, within="24h"), back).by("CustomerID", "StockCode")
    matches = eca.detect(pattern, DATA / "online_retail.csv.gz", time_column="InvoiceDate")
    assert len(matches) == 898
    assert all(match["buy"]["Quantity"] > 0 > match["back"]["Quantity"] for match in matches)
