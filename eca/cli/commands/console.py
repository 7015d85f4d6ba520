"""`eca console`: serve the web pages."""

import os
from typing import Annotated

import typer

from eca.cli.options import Db


def console(
    host: Annotated[
        str,
        typer.Option(help="The address to listen on. Any but loopback needs ECA_CONSOLE_TOKEN."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8300,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another name to answer for, such as a proxy's."),
    ] = None,
    db: Db = None,
) -> None:
    """Serve a web page of the rules, their graphs and firings, and why they fired or not."""
    from eca.console import app
    from eca.console.security import TOKEN_VARIABLE, AccessPolicy
    from eca_storage import database, schema

    access = AccessPolicy(host, allow_host or (), os.environ.get(TOKEN_VARIABLE, ""))
    url = database.resolve_url(db)
    with database.session(url) as connection:
        schema.require(connection)
    app.serve(app.build(url, access), host, port, _announce)


def _announce(address: str) -> None:
    print(f"The console is at {address} (Ctrl-C stops it).", flush=True)
