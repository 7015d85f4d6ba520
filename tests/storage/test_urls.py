import traceback

import pytest
from psycopg.conninfo import conninfo_to_dict

from eca_storage import database, urls
from eca_storage.errors import DatabaseError

PLAIN = {"user": "ann", "password": "secret", "host": "db", "port": "5433", "dbname": "shop"}


@pytest.mark.parametrize(
    ("address", "differences"),
    [
        ("postgres://ann:secret@db:5433/shop", {}),
        (" postgresql+psycopg2://ann:secret@db:5433/shop\n", {}),
        ("postgresql+asyncpg://ann:secret@db:5433/shop?ssl=require", {"sslmode": "require"}),
        ("postgresql://ann:secret@db:5433/shop?pgbouncer=true&schema=public", {}),
        ("jdbc:postgresql://db:5433/shop?user=ann&password=secret", {}),
        ("host=db port=5433 dbname=shop user=ann password='a b'", {"password": "a b"}),
        ("postgresql://ann:p@ss/w?rd#@db:5433/shop", {"password": "p@ss/w?rd#"}),
        ("postgresql://ann:p%40ss@db:5433/shop", {"password": "p@ss"}),
        ("postgresql://ann@corp:secret@db:5433/shop", {"user": "ann@corp"}),
        ("postgresql://db:5433/shop?user=ann@corp&password=secret", {"user": "ann@corp"}),
        ("postgresql://ann:secret@[::1]:5433/shop", {"host": "::1"}),
        ("postgresql://ann:secret@a:1,b:2/shop", {"host": "a,b", "port": "1,2"}),
        ("postgresql://ann:secret@/shop?host=/run/a%20b&port=5433", {"host": "/run/a b"}),
    ],
)
def test_every_usual_spelling_is_read(address, differences):
    assert conninfo_to_dict(urls.normalize(address)) == PLAIN | differences
    shown = PLAIN | differences
    del shown["password"]
    assert conninfo_to_dict(urls.redact(address)) == shown


@pytest.mark.parametrize(
    "address",
    ["", "hunter2", "mysql://ann:hunter2@db/shop", "postgres://ann:hunter2@db/shop?nonsense=1"],
)
def test_a_bad_address_is_refused_without_being_quoted(address):
    with pytest.raises(DatabaseError) as caught:
        database.resolve_url(address)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_failed_connection_names_the_server_but_not_the_password(tmp_path):
    address = urls.build({"user": "ann", "password": "hunter2", "host": str(tmp_path)})
    with pytest.raises(DatabaseError, match="cannot connect to postgresql://ann@") as caught:
        database.connect(address)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_argument_goes_before_the_environment(monkeypatch):
    monkeypatch.setenv("ECA_DATABASE_URL", "postgres://db/from_environment")
    assert database.resolve_url(None) == "postgresql://db/from_environment"
    assert database.resolve_url("postgres://db/given") == "postgresql://db/given"
