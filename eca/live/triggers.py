"""Makes the capture triggers, and the columns that they leave out, match the installed rules."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from eca.catalog import find_table
from eca.live.requirements import PlanSet, RequiredColumns
from eca.phrases import suggestion
from eca.rules import Exclusion
from eca_detectors.errors import RuleError
from eca_storage import capture, tables
from eca_storage.capture import CaptureTrigger
from eca_storage.database import Connection
from eca_storage.tables import Columns, TableName

logger = logging.getLogger(__name__)

_MEND = "you update the exclusion and run `eca install`"


def sync_exclusions(connection: Connection, declared: Iterable[Exclusion], *, exact: bool) -> None:
    """Unless `exact`, a column that was left out stays so, even if it or its table has gone."""
    stored = capture.exclusions(connection)
    excluded = {} if exact else {table: set(columns) for table, columns in stored.items()}
    for exclusion in declared:
        try:
            table = find_table(connection, exclusion.schema, exclusion.table)
        except RuleError as error:
            if exact or not _is_stored(exclusion, stored):
                raise
            logger.warning("an exclusion is out of date: %s", error)
            continue
        columns = tables.columns(connection, [table])[table]
        for column in exclusion.columns:
            if column in columns:
                continue
            problem = f"exclude names the column {column!r}, which {table} does not have"
            if exact or column not in stored.get(table, ()):
                raise RuleError(problem + suggestion(column, columns))
            logger.warning("%s: no further column of it is captured until %s", problem, _MEND)
        excluded.setdefault(table, set()).update(exclusion.columns)
    if excluded != stored:
        capture.set_exclusions(connection, excluded)


def sync_triggers(connection: Connection, plans: PlanSet) -> None:
    for rule, cause in plans.unreadable.items():
        raise RuleError(f"rule {rule!r}: {cause}")
    excluded = capture.exclusions(connection)
    for rule, needs in plans.needs.items():
        _refuse_excluded(rule, needs, excluded)
    named = {trigger for each in _triggers_of(plans).values() for trigger in each}
    wanted = {(each.table, each.name): each for each in _on_present_tables(connection, named)}
    _refuse_unkept(connection, plans, wanted.values())
    # A table that is gone may only have been renamed for a while, taking its trigger along.
    spared = {each.family for each in named} - {each.family for each in wanted.values()}
    installed = {(each.table, each.name): each for each in capture.installed(connection)}
    capture.change_triggers(
        connection,
        create=[wanted[key] for key in sorted(wanted.keys() - installed.keys())],
        drop=[
            each
            for key, each in installed.items()
            if key not in wanted and not each.name.startswith(tuple(spared))
        ],
    )


def capture_existing(connection: Connection, plans: PlanSet) -> None:
    """Captures the rows of the tables whose inserts these rules watch."""
    named = {t for each in _triggers_of(plans).values() for t in each if t.operation == "insert"}
    for trigger in _on_present_tables(connection, named):
        capture.capture_existing(connection, trigger)


def uncaptured(connection: Connection, plans: PlanSet) -> dict[str, str]:
    """For each rule whose trigger has been dropped or disabled behind our back, a warning."""
    enabled = [each for each in capture.installed(connection) if each.enabled]
    return {
        rule: f"{trigger.type} is not being captured, since its trigger is disabled or missing: "
        "enable it, or run `eca install`"
        for rule, triggers in _triggers_of(plans).items()
        for trigger in triggers
        if not any(e.table == trigger.table and e.name.startswith(trigger.family) for e in enabled)
    }


def _triggers_of(plans: PlanSet) -> dict[str, list[CaptureTrigger]]:
    return {
        rule: [
            CaptureTrigger(TableName(change.schema, change.table), change.operation, schema.type)
            for schema in plan.schemas
            if (change := schema.change)
        ]
        for rule, plan in plans.by_rule.items()
    }


def _on_present_tables(
    connection: Connection, triggers: set[CaptureTrigger]
) -> Iterator[CaptureTrigger]:
    """Each with the columns to keep. Naming those means that a renamed secret still stays out."""
    excluded = capture.exclusions(connection)
    present = tables.columns(connection, {trigger.table for trigger in triggers})
    for trigger in sorted(triggers, key=lambda trigger: trigger.type):
        if (columns := present.get(trigger.table)) is not None:
            left_out = excluded.get(trigger.table)
            kept = _kept(connection, trigger.table, columns, left_out) if left_out else None
            yield replace(trigger, kept=kept)


def _kept(
    connection: Connection, table: TableName, columns: Columns, left_out: set[str]
) -> tuple[str, ...]:
    """An excluded column that is missing may have been renamed, so then no column is added."""
    missing = sorted(left_out.difference(columns))
    known = capture.kept_columns(connection, table) if missing else list(columns)
    if known is None:
        raise RuleError(
            f"the excluded column {missing[0]!r} of {table} is missing and may have been renamed, "
            f"so the table cannot be captured until {_MEND}"
        )
    return tuple(name for name in known if name not in left_out)


def _is_stored(exclusion: Exclusion, stored: dict[TableName, set[str]]) -> bool:
    return any(
        table.table == exclusion.table
        and exclusion.schema in (None, table.schema)
        and columns.issuperset(exclusion.columns)
        for table, columns in stored.items()
    )


def _refuse_unkept(
    connection: Connection, plans: PlanSet, triggers: Iterable[CaptureTrigger]
) -> None:
    """A column that is there but not captured would read as null."""
    kept = {each.table: each.kept for each in triggers if each.kept is not None}
    for table, columns in tables.columns(connection, kept).items():
        unkept = set(columns).difference(kept[table])
        for rule, needs in plans.needs.items():
            if hidden := sorted(unkept & needs.get(table, set())):
                raise RuleError(
                    f"rule {rule!r} reads the column {hidden[0]!r} of {table}, which may be an "
                    f"excluded one under a new name, and is not captured until {_MEND}"
                )


def _refuse_excluded(
    rule: str, needs: RequiredColumns, excluded: dict[TableName, set[str]]
) -> None:
    for table, columns in needs.items():
        if hidden := sorted(columns & excluded.get(table, set())):
            raise RuleError(
                f"rule {rule!r} reads the column {hidden[0]!r} of {table}, which is left out of "
                "capture: change the rule, or remove the exclusion and run `eca install`"
            )
