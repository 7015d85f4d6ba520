"""Gathers the commands, and turns a user's mistake into one message."""

import importlib
import io
import pkgutil
import sys

import typer

from eca import EcaError
from eca.cli import commands
from eca_storage.errors import StorageError


def build() -> typer.Typer:
    app = typer.Typer(
        help="Event-Condition-Action rules over Postgres row changes and application events.",
        no_args_is_help=True,
        add_completion=False,
        # Rich tracebacks print local variables, which may hold a password.
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    app.callback()(lambda: None)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack some of the characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build()()
    except (EcaError, StorageError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
