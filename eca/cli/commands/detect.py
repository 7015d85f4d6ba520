"""`eca detect`: try rules on files, in this process."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eca.cli.file_options import with_file_options
from eca.cli.options import Db, Json, MaxMatches, MaxState, MaxWork, RulesSource, time_flag
from eca.time_flags import parse_time_flag
from eca_detectors.errors import LimitError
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
        str | None, time_flag("Ignore later events, and stop the clock at this time.")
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
    from eca_detectors.runtime import Engine
    from eca_reading.match_files import check_output

    if output is not None:
        check_output(output)
    end = parse_time_flag("--until", until, file_options.timezone)
    plan = file_detection.compile_rules(rules, db)
    engine = Engine(plan, 0, strategy, threads, Limits.given(max_state, max_matches, max_work))
    found = file_detection.find(engine, files, file_options, end, output)
    file_detection.report(found, output, as_json=as_json, show=show)
    if engine.failures:
        raise LimitError("; ".join(map(str, engine.failures.values())))
