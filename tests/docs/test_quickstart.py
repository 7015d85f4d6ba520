"""Follows the quickstart: its files, its SQL and the output that it promises."""

import runpy
import sys

from eca.catalog import catalog_for
from eca.cli.rules_loader import load_rules
from eca.explain.check import check
from tests.docs.pages import ROOT, blocks

PAGE = ROOT / "docs/quickstart.md"


def test_the_quickstart(eca_live, tmp_path, monkeypatch, capsys):
    tables, writes = (block.text for block in blocks(PAGE, "sql"))
    [printed] = (block.text for block in blocks(PAGE, "text"))
    for name, block in zip(("rules.py", "test_rules.py"), blocks(PAGE, "python"), strict=True):
        (tmp_path / name).write_text(block.text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "rules", raising=False)
    try:
        rules = load_rules(str(tmp_path / "rules.py"))
        runpy.run_path(tmp_path / "test_rules.py")["test_only_the_unpaid_order_gets_a_reminder"]()
    finally:
        sys.modules.pop("rules", None)

    live = eca_live(rules, tables=tables)
    assert check(rules, catalog_for(live.url)) == []
    live.execute(writes)
    live.advance("10s")
    assert live.execute("TABLE reminders") == [(2,)]
    assert capsys.readouterr().out.splitlines() == [printed]
