"""How soon a healthy rule's action follows its change, alone and beside each bad neighbour."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np

from benchmarks.harness import check, times
from benchmarks.live.stage import Database, Report, Stage, effects
from benchmarks.suites import Settings
from eca import EventType, Insert, Rules, Seq

PER_SECOND = 50
SECONDS = 60

rules = Rules()
Mischief = EventType("mischief", id=int, kind=str)
Step = EventType("step", step=int, n=int)


@rules.on(Insert("pings").named("ping").by("id"))
def healthy(match, db):
    db.execute(effects.insert(), {"value": (time.time_ns() - match["ping"]["sent"]) // 1000})


@rules.on(Mischief.where(kind="misuse").by("id"), retries=1)
def misuse(match, db):
    for statement in ("ROLLBACK", "INSERT INTO effects (value) VALUES (0)", "END"):
        with suppress(Exception):
            db.exec_driver_sql(statement)


def hang(match):
    time.sleep(1e6)


rules.add(Mischief.where(kind="hang").by("id"), hang, name="hang")
rules.add(Mischief.where(kind="overrun").by("id"), hang, name="overrun", timeout="200ms")
rules.add(Mischief.where(kind="crash").by("id"), lambda match: os._exit(1), name="crash")

a, b, c, d = (Step.where(step=step).named(name) for step, name in enumerate("abcd"))
rules.add(
    Seq(a, b, c, d, within="1h").where(a["n"] + b["n"] + c["n"] + d["n"] == -1),
    name="search",
    slack=0,
)
rules.add(Seq(Step.where(step=4), Step.where(step=5).named("last"), within="1h"), name="flood")


def _mischief(kind: str, every: int | None) -> Callable[[Database, int], None]:
    def provoke(db: Database, tick: int) -> None:
        if tick == 0 or (every and tick % every == 0):
            db.run(
                "SELECT eca.emit('mischief', json_build_object('id', %s, 'kind', %s::text))",
                *(tick, kind),
            )

    return provoke


def _steps(db: Database, steps: list[int], each: int) -> None:
    db.run(
        "SELECT eca.emit('step', json_build_object('step', step, 'n', n))"
        " FROM unnest(%s::int[]) step, generate_series(1, %s) n ORDER BY step",
        *(steps, each),
    )


def _search(db: Database, tick: int) -> None:
    """Each `d` has 27 million candidates: within the budget, so the rule never stops."""
    if tick == 0:
        _steps(db, [0, 1, 2], 300)
    if tick % 5 == 0:
        _steps(db, [3], 1)


def _flood(db: Database, tick: int) -> None:
    if tick == 0:
        _steps(db, [4, 5], 316)


# For each, what provokes it before each change, and a query that shows that it did misbehave.
NEIGHBOURS = {
    "an action that ends its transaction, 10 times a second": (
        _mischief("misuse", 5),
        "SELECT count(*) > 10 FROM eca.firings WHERE rule = 'misuse' AND state = 'dead'",
    ),
    "actions that hang, 10 more each second": (
        _mischief("hang", 5),
        "SELECT count(*) = 4 FROM eca.lanes WHERE rule = 'hang' AND holder IS NOT NULL",
    ),
    "actions that hang past their timeout, 10 more each second": (
        _mischief("overrun", 5),
        "SELECT count(*) > 10 FROM eca.firings WHERE rule = 'overrun' AND attempts > 0",
    ),
    "one firing that ends the process": (
        _mischief("crash", None),
        "SELECT max(interruptions) > 0 FROM eca.firings WHERE rule = 'crash'",
    ),
    "a `Seq` that searches all the time, and matches nothing": (
        _search,
        "SELECT failure IS NULL AND seq < (SELECT seq FROM eca.head) FROM eca.rules, eca.progress"
        " WHERE name = 'search' AND rule = name",
    ),
    "a rule that gets 100,000 matches at once": (
        _flood,
        "SELECT count(*) > 10000 FROM eca.firings WHERE rule = 'flood'",
    ),
}


def run(stage: Stage, settings: Settings) -> Report:
    count = PER_SECOND * settings.count(SECONDS)
    alone, text = _measure(stage, "alone", count, lambda db, tick: None, "SELECT true")
    figures = [(f"From write to action at {PER_SECOND} changes/s, alone", text)]
    for number, (name, (provoke, proof)) in enumerate(NEIGHBOURS.items()):
        median, text = _measure(stage, f"neighbour_{number}", count, provoke, proof)
        figures.append((f"Beside {name}", f"{times(median / alone)}: {text}"))
    return Report(figures)


def _measure(
    stage: Stage, name: str, count: int, provoke: Callable[[Database, int], None], proof: str
) -> tuple[float, str]:
    db = stage.database(name)
    db.run("CREATE TABLE pings (id bigserial, sent bigint)")
    with ExitStack() as exits:
        db.start_worker(__name__, "--lease=1s", quiet=True)
        exits.callback(lambda: db.worker and db.worker.kill())
        _steps(db, [3, 5], 1)  # The worker loads its kernels.
        _send(db, PER_SECOND, lambda db, tick: None)
        _send(db, count, provoke)
        check("the neighbour", db.value(proof), True)
    rows = db.run("SELECT value FROM effects WHERE number > %s", PER_SECOND).fetchall()
    check("the healthy rule", len(rows), count)
    median, tail, longest = np.percentile(rows, [50, 99, 100]) / 1000
    return median, f"p50 {median:.1f} ms, p99 {tail:,.0f} ms, longest {longest:,.0f} ms"


def _send(db: Database, count: int, provoke: Callable[[Database, int], None]) -> None:
    done, began = db.value("SELECT count(*) FROM effects"), time.perf_counter()
    for tick in range(count):
        provoke(db, tick)
        db.restart_worker_if_ended()
        time.sleep(max(0, began + tick / PER_SECOND - time.perf_counter()))
        db.run("INSERT INTO pings (sent) VALUES (%s)", time.time_ns())
    while db.value("SELECT count(*) FROM effects") < done + count:
        db.restart_worker_if_ended()
        time.sleep(0.1)
