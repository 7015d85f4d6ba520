"""Plays scenes in the shop on a temporary Postgres, then replays its history on Spark."""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.console import Console
from rich.padding import Padding
from rich.syntax import Syntax
from rich.text import Text

from eca.backfills import backfill
from eca.demo import shop
from eca.demo.shop import TABLES, rules
from eca.live.worker import Worker
from eca_spark.session import spark_session
from eca_storage import database
from eca_storage.database import Connection
from eca_storage.local_server import temporary_server

MatchIds = set[tuple[str, str]]
"""Pairs of a rule's name and a match's id."""


@dataclass(frozen=True)
class DemoScene:
    """Something that happens in the shop, as the plain SQL of any client."""

    title: str
    action: Callable[..., None]  # of the rule that is to fire
    statements: tuple[str, ...]
    quiet_seconds: float = 0  # for which nothing more is written


_FAILED_LOGIN = """SELECT eca.emit('login', '{"account": "cem", "ok": false}')"""

SCENES = (
    DemoScene(
        "Two orders are placed, and only one is paid",
        shop.remind_unpaid,
        (
            "INSERT INTO orders VALUES (1, 'ann', 120.00), (2, 'bob', 35.50)",
            "INSERT INTO payments VALUES (1, 120.00)",
        ),
        quiet_seconds=3,
    ),
    DemoScene(
        "A card is charged twice",
        shop.refund_double_charge,
        ("INSERT INTO payments VALUES (2, 35.50)", "INSERT INTO payments VALUES (2, 35.50)"),
    ),
    DemoScene(
        "A customer keeps ordering, and is thanked only once",
        shop.thank_big_spender,
        (
            "INSERT INTO orders VALUES (3, 'ann', 399.99), (4, 'ann', 80.00)",
            "INSERT INTO payments VALUES (3, 399.99), (4, 80.00)",
        ),
    ),
    DemoScene(
        "Someone guesses at a password",
        shop.lock_account,
        (f"{_FAILED_LOGIN} FROM generate_series(1, 7)",),
    ),
)


def run() -> tuple[MatchIds, MatchIds]:
    """Prints the tour. Returns the matches that fired live, and those that Spark found."""
    console = Console(highlight=False)
    console.print("Starting a Postgres server, which is deleted again at the end.")
    with temporary_server() as server:
        live = _run_live(console, server.url)
        console.print("\n[bold]The same rules over the recorded history, on Spark")
        with console.status("Replaying"), spark_session() as spark:
            rows = backfill(spark, rules, server.url).select("rule", "id").collect()
    return live, {(row.rule, row.id) for row in rows}


def _run_live(console: Console, url: str) -> MatchIds:
    with database.session(url) as client:
        client.execute(TABLES)
        with Worker(rules, url) as worker:
            for scene in SCENES:
                _play(console, scene, client, worker)
        locked = client.execute("SELECT name FROM accounts WHERE locked").fetchall()
        console.print(f"  Locked accounts: {', '.join(name for (name,) in locked) or 'none'}")
        return set(client.execute("SELECT rule, match_id FROM outbox"))


def _play(console: Console, scene: DemoScene, client: Connection, worker: Worker) -> None:
    console.print(Text(f"\n{scene.title}", "bold"))
    _show_code(console, inspect.getsource(scene.action), "python")
    [(sent,)] = client.execute("SELECT count(*) FROM outbox")
    _show_code(console, "\n".join(f"sql> {statement};" for statement in scene.statements), "sql")
    with database.transaction(client):
        for statement in scene.statements:
            client.execute(statement)
    with console.status("Nothing more is written" if scene.quiet_seconds else "Detecting"):
        time.sleep(scene.quiet_seconds)
        worker.settle()
    outbox = "SELECT rule, message FROM outbox ORDER BY number OFFSET %s"
    for rule, message in client.execute(outbox, [sent]):
        console.print(Text.assemble("  ", (f"{rule} fired: ", "green"), message))


def _show_code(console: Console, code: str, language: str) -> None:
    syntax = Syntax(code, language, theme="ansi_dark", word_wrap=True)
    console.print(Padding(syntax, (0, 2), expand=False))
