"""`eca db`: the local server that commands use when no database is named."""

import typer

group = typer.Typer(help="The local Postgres under .eca/.", no_args_is_help=True)


@group.command()
def url() -> None:
    """Start the local Postgres if need be, and print its URL: psql "$(eca db url)"."""
    from eca_storage.local_server import LocalServer

    print(LocalServer().start())


@group.command()
def stop() -> None:
    """Stop the local Postgres. Its data stays."""
    from eca_storage.local_server import LocalServer

    print("Stopped." if LocalServer().stop() else "The local Postgres is not running.")


@group.command()
def destroy(yes: bool = typer.Option(False, "--yes", help="Do not ask.")) -> None:
    """Stop the local Postgres and delete its data."""
    from eca_storage.local_server import LocalServer

    if not yes:
        typer.confirm("Delete all the data of the local Postgres?", abort=True)
    LocalServer().destroy()
    print("Deleted.")
