"""`eca reset-clock`."""

from typing import Annotated

import typer

from eca.cli.options import Db


def register(app: typer.Typer) -> None:
    app.command("reset-clock")(reset_clock)


def reset_clock(
    db: Db = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if events must be squeezed together.")
    ] = False,
) -> None:
    """After the database server's clock was wrong: take its present time to be right."""
    from eca.live.troubles import duration
    from eca.phrases import counted
    from eca_storage import clock, database, schema

    with schema.installed(database.resolve_url(db)) as connection:
        done = clock.reset(connection, force=force)
    if done.accepted_jump:
        print("The jump of the database's clock is accepted, and detection goes on.")
    elif done.rewound:
        moved = counted(done.moved_events, "event")
        print(f"The stored clock was put back by {duration(done.rewound / 1e6)}, with {moved}.")
    else:
        print("The stored clock agrees with the database's.")
    if done.early_firings:
        print(
            f"Found under the wrong clock, and dated in the future: "
            f"{counted(done.early_firings, 'firing')}. None will fire again; see `eca firings`."
        )
