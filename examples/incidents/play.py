"""Plays a help desk's log into a table while `eca run` is up, then replays the history on Spark."""

import argparse
import csv
import io
import json
import subprocess
import sys
import zipfile
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import psycopg

RULES = Path(__file__).with_name("live_rules.py")
TABLES = """
CREATE TABLE incidents (number text PRIMARY KEY, state text, priority text);
CREATE TABLE reopenings (rule text, match_id text, number text);
"""
WRITE = """
INSERT INTO incidents VALUES (%(number)s, %(incident_state)s, %(priority)s)
ON CONFLICT (number) DO UPDATE SET state = excluded.state, priority = excluded.priority
"""


def eca(*arguments):
    return [sys.executable, "-m", "eca", *map(str, arguments)]


def output_of(command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def log_rows(path):
    with ExitStack() as stack:
        if zipfile.is_zipfile(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            data = archive.open(archive.namelist()[0])
        else:
            data = path.open("rb")
        yield from csv.DictReader(stack.enter_context(io.TextIOWrapper(data, "utf-8", newline="")))


def play(path, connection):
    """An incident's first row is an insert, and each later one an update."""
    rows = log_rows(path)
    while batch := list(islice(rows, 500)):
        with connection.transaction():
            connection.cursor().executemany(WRITE, batch)


def run_live(path, url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(TABLES)
        output_of(eca("install", RULES, "--db", url))
        with subprocess.Popen(eca("run", RULES, "--db", url)) as worker:
            try:
                play(path, connection)
                output_of(eca("run", RULES, "--db", url, "--once"))  # returns when all is done
            finally:
                worker.terminate()
        return Counter(connection.execute("SELECT rule, match_id FROM reopenings"))


def replay(url):
    lines = output_of(eca("backfill", RULES, "--db", url, "--json")).splitlines()
    return Counter((match["rule"], match["id"]) for match in map(json.loads, lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="incident_event_log.zip, or the CSV file in it")
    parser.add_argument("--db", help="an empty database; by default eca's local server")
    arguments = parser.parse_args()
    if not arguments.log.is_file():
        parser.error(f"there is no file {arguments.log}")
    url = arguments.db or output_of(eca("db", "url")).strip()
    try:
        fired = run_live(arguments.log, url)
    except psycopg.errors.DuplicateTable:
        sys.exit("The log has been played into this database before: give --db an empty one.")
    for rule, count in sorted(Counter(rule for rule, _ in fired.elements()).items()):
        print(f"{rule} fired {count} times")
    if replay(url) != fired:
        sys.exit("The backfill found other matches.")
    print("The backfill found the same match ids.")


if __name__ == "__main__":
    main()
