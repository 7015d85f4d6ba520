"""`eca demo`."""

import typer


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo() -> None:
    """Run a small shop live on a temporary Postgres, then replay it on Spark."""
    from eca.demo import tour

    tour.run()
