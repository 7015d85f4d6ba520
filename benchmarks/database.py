"""Capture, the drain and firings on a Postgres of its own. docs/benchmarks.md has the method."""

import argparse
import os

from benchmarks import page
from benchmarks.harness import markdown_table, ratio_table
from benchmarks.live import actions, backlog, deploys, neighbours, open_transaction, response, tpcb
from benchmarks.live.stage import Stage
from benchmarks.suites import Settings
from eca_storage import database
from eca_storage.local_server import temporary_server

PARTS = {
    "tpcb": tpcb,
    "backlog": backlog,
    "actions": actions,
    "response": response,
    "neighbours": neighbours,
    "deploys": deploys,
    "open-transaction": open_transaction,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.database", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run just this part")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="a tenth of the work, one round")
    mode.add_argument("--write", action="store_true", help="store the figures in the docs")
    arguments = parser.parse_args()
    if arguments.write and arguments.only:
        parser.error("--write needs all the parts")
    return arguments


def main() -> None:
    arguments = parse()
    figures, ratios, load = [], [], os.getloadavg()[0]
    for name in arguments.only or PARTS:
        # No checkpoint falls into one contender's round.
        with temporary_server(max_wal_size="16GB", checkpoint_timeout="1h") as server:
            with Stage(server.url) as stage:
                report = PARTS[name].run(stage, Settings(arguments.quick))
            with database.session(server.url) as connection:
                [(postgres,)] = connection.execute("SHOW server_version")
        figures += report.figures
        ratios += report.ratios
    software = f"PostgreSQL {postgres.split()[0]}", *page.versions("SQLAlchemy", "psycopg")
    tables = [
        markdown_table(["Measure", "Result"], figures),
        *([ratio_table(ratios)] if ratios else []),
        f"{page.provenance(*software)} The load average was {load:.1f} at the start.",
    ]
    print(text := "\n\n".join(tables))
    if arguments.write:
        page.write("database", text)


if __name__ == "__main__":
    main()
