from dataclasses import replace

import pytest

from benchmarks import page
from benchmarks.__main__ import JAVA, SUITES
from benchmarks.harness import Contender, race
from benchmarks.peers import duckdb_joins, polars_joins, python_loop
from benchmarks.suites import engine
from benchmarks.workloads import WORKLOADS

# Short windows, so that many events lie exactly on a bound.
SMALL = {
    each.name: replace(each, events=20_000, keys=4, window=each.types * 4, answer=None)
    for each in WORKLOADS
}


@pytest.mark.parametrize(
    ("name", "peers"),
    [
        ("r5", [python_loop, polars_joins, duckdb_joins]),
        ("seq3", [python_loop, polars_joins, duckdb_joins]),
        ("chronicle", [python_loop]),
    ],
)
def test_peers_agree_with_the_engine(name, peers):
    ours = engine(SMALL[name])
    answer = ours.answer(ours.run())
    assert answer[0] > 50
    assert [getattr(peer, name)(SMALL[name])() for peer in peers] == [answer] * len(peers)


def test_a_wrong_answer_is_refused():
    workload = SMALL["r5"]
    right = Contender(python_loop.r5(workload))
    wrong = Contender(python_loop.r5(replace(workload, window=workload.window - 1)))
    with pytest.raises(AssertionError, match="off by one gave"):
        race({"right": right, "off by one": wrong})
    with pytest.raises(AssertionError, match="alone gave"):
        race({"alone": wrong}, expected=right.run())


@pytest.mark.parametrize("name", [*SUITES, JAVA])
def test_a_suite_replaces_only_its_own_figures(name, tmp_path):
    copy = tmp_path / "page.md"
    copy.write_bytes(page.PAGE.read_bytes())
    others = [other for other in (*SUITES, JAVA) if other != name]
    page.write(name, "old", copy)
    page.write(name, "| new |", copy)
    assert page.read(name, copy) == "| new |"
    assert [page.read(other, copy) for other in others] == [page.read(other) for other in others]
