"""`eca detect`: try rules on files, in this process."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eca.cli.file_options import with_file_options
from eca.cli.options import Db, Json, MaxMatches, MaxState, MaxWork, RulesSource
from eca_detectors.limits import Limits

if TYPE_CHECKING:
    from eca_reading import FileOptions


@with_file_options
def detect(
    rules: RulesSource,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            show_default=False,
            help="CSV, TSV, JSON or Parquet; gzipped or zipped; folders or globs.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the matches to a .parquet, .jsonl or .csv file."),
    ] = None,
    as_json: Json = False,
    show: Annotated[int, typer.Option(min=0, help="How many matches the table shows.")] = 50,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Ignore later events, and stop the clock at this time."),
    ] = None,
    strategy: Annotated[
        str, typer.Option(help="auto, sequential, pps, ups, speculative or gpu.")
    ] = "auto",
    threads: Annotated[int | None, typer.Option(min=1, help="Default: one for each core.")] = None,
    max_state: MaxState = None,
    max_matches: MaxMatches = None,
    max_work: MaxWork = None,
    db: Db = None,
    *,
    file_options: "FileOptions",
) -> None:
    """Find the matches of rules in files. No condition or action is run."""
    from eca.cli import file_detection

    limits = Limits.given(max_state, max_matches, max_work)
    request = file_detection.DetectRequest(
        rules, files, file_options, until, strategy, threads, limits, db
    )
    file_detection.run(request, output, as_json=as_json, show=show)
