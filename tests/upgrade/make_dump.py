"""Stores the database that a release leaves behind, for `test_upgrade.py`.

Run it with that release installed: `python tests/upgrade/make_dump.py NAME`. The server's clock is
set back with libfaketime, so that the dump lies in the past wherever it is read.
"""

import gzip
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import psycopg

from eca_storage import toolchain
from eca_storage.local_server import temporary_server

HERE = Path(__file__).parent


def use(url):
    def eca(*arguments):
        program = [sys.executable, "-P", "-c", "from eca.cli.app import main; main()"]
        subprocess.run([*program, *arguments, "--db", url], check=True)

    def run_after(sql):
        db.execute(sql)
        eca("run", HERE / "rules.py", "--once", "--backoff=30m")

    with psycopg.connect(url, autocommit=True) as db, tempfile.TemporaryDirectory() as folder:
        run_after(
            "CREATE TABLE orders (id bigint PRIMARY KEY, status text);"
            "CREATE TABLE payments (order_id bigint);"
            "CREATE TABLE effects (number serial, note text)"
        )
        run_after(
            "INSERT INTO orders VALUES (1, ''), (2, ''), (3, 'doomed'), (4, 'retried');"
            "INSERT INTO payments VALUES (1)"
        )
        eca("prune", "--older-than=1s")
        eca("pause", "login")
        run_after(
            "INSERT INTO orders VALUES (5, ''); INSERT INTO payments VALUES (2);"
            """SELECT eca.emit('login', '{"user": "paused"}')"""
        )
        logins = Path(folder, "logins.csv")
        logins.write_text("type,time,user\nlogin,2020-01-01T00:00:00Z,imported\n")
        eca("import", logins)
        db.execute(
            "INSERT INTO orders VALUES (6, '');"
            """SELECT eca.emit('login', '{"user": "ahead"}', now() + interval '1 day')"""
        )


def main(name):
    library = next(Path("/usr/lib").glob("**/faketime/libfaketime.so.1"))
    with temporary_server() as server:
        server.stop()
        with patch.dict(os.environ, LD_PRELOAD=str(library), FAKETIME="-2y"):
            server.start()
        use(server.url)
        command = [toolchain.postgres_bin() / "pg_dump", "--inserts", server.url]
        dump = subprocess.run(command, capture_output=True, check=True).stdout
    sql = b"".join(line for line in dump.splitlines(True) if not line.startswith(b"\\"))
    sql = re.sub(rb'/[^\s"\']*/(rules\.py|logins\.csv)', rb"/srv/shop/\1", sql)
    (HERE / "stored" / f"{name}.sql.gz").write_bytes(gzip.compress(sql, mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
