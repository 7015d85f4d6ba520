"""`eca why`: explain why a rule fired for a key, or did not."""

from typing import Annotated

import typer

from eca.cli.options import Db, Json, RuleName, connect, time_flag
from eca.time_flags import parse_time_flag


def why(
    rule: RuleName,
    key: Annotated[
        list[str] | None,
        typer.Argument(
            show_default=False,
            help="A value for each field of the key. Put -- before one that begins with -.",
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, max=1000, help="Show this many of the last events and firings.")
    ] = 50,
    until: Annotated[str | None, time_flag("Answer as of this time, not of now.")] = None,
    search: Annotated[
        int,
        typer.Option(min=1, max=2**62, help="Look for the key in this many of the last events."),
    ] = 1_000_000,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Say why a rule fired for a key, or did not."""
    from eca.cli import why_report
    from eca.why import query

    bounds = query.QueryLimits(limit, search, parse_time_flag("--until", until))
    with connect(db) as connection:
        answer = query.ask_why(connection, rule, key or [], bounds)
        answer = query.with_troubles(connection, answer)
    print(why_report.as_json(answer) if as_json else why_report.as_text(answer))
