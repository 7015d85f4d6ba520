"""Runs `eca detect`. It is apart from the command's flags so that `--help` need not load it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
from rich.console import Console
from rich.progress import Progress, TaskID

from eca.cli.file_options import parse_time_flag
from eca.cli.match_output import print_counts, print_matches, print_more, refuse_overwriting
from eca.cli.output import note, plain_warnings
from eca.cli.rules_loader import load_rules
from eca.compiler import compile_plan
from eca.detection.batch import replay
from eca_detectors.errors import LimitError
from eca_detectors.limits import Limits
from eca_detectors.plan import Kind, Plan
from eca_detectors.runtime import Engine, warn_of
from eca_reading import (
    FileOptions,
    concat_events,
    match_files,
    require_distinct_seqs,
    warn_of_misspelt_types,
)
from eca_reading.files import inspect_files


@dataclass(frozen=True)
class DetectRequest:
    rules: str
    files: list[str]
    options: FileOptions
    until: str | None
    strategy: str
    threads: int | None
    limits: Limits
    db: str | None


def run(request: DetectRequest, output: Path | None, *, as_json: bool, show: int) -> None:
    if output is not None:
        match_files.check_output(output)
    until = parse_time_flag("--until", request.until, request.options.timezone)
    rules = load_rules(request.rules)
    plan = compile_plan(rules, partial(_describe_table, request.db))
    engine = Engine(plan, 0, request.strategy, request.threads, request.limits)
    console = Console(stderr=True)
    with (
        plain_warnings(),
        Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        task = progress.add_task("Inspecting", total=None)
        events = _read(request, plan, output, progress, task)
        progress.update(task, description="Detecting", completed=0)
        found = replay(engine, events, until)
        warn_of(found.set_aside)
    if conditional := [rule.name for rule in rules if rule.when is not None]:
        note(f"note: the conditions (when=) of {', '.join(conditional)} were not applied")
    if output is not None:
        match_files.write_matches([found.to_arrow()], plan, output)
        print_counts(found.counts(), plan, as_json=as_json)
    else:
        print_matches([found.to_arrow()], plan, as_json=as_json, most=show)
    if output is None and not as_json:
        print_more(show, len(found))
        print_counts(found.counts(), plan)
    if engine.failures:
        raise LimitError("; ".join(map(str, engine.failures.values())))


def _describe_table(
    db: str | None, schema: str | None, table: str
) -> tuple[str, str, Mapping[str, Kind]]:
    """Imports late, so that rules that name no table load no database library."""
    from eca.catalog import catalog_for

    return catalog_for(db)(schema, table)


def _read(
    request: DetectRequest, plan: Plan, output: Path | None, progress: Progress, task: TaskID
) -> pa.Table:
    parts = inspect_files(request.files, request.options, plan)
    refuse_overwriting(output, parts)
    progress.update(task, description="Reading", total=sum(part.rows for part in parts))
    tables = []
    for part in parts:
        for table in part.read_events(plan):
            tables.append(table)
            progress.advance(task, len(table))
    warn_of_misspelt_types(tables, plan)
    events = concat_events(tables)
    require_distinct_seqs(events["seq"])
    return events
