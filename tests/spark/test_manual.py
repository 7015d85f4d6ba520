"""The Python of docs/backfill.md, on the session of the tests."""

from tests.docs.pages import ROOT, run_python


def test_the_python_runs(spark, monkeypatch):
    page = run_python(ROOT / "docs" / "backfill.md", monkeypatch)
    assert page.spark is spark
    found = [(row.rule, row.key, row.bindings) for row in page.matches.collect()]
    assert found == [("second_try", ["ann"], {"failed": [1], "passed": [3]})]
