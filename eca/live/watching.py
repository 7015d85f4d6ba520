"""Makes the capture triggers, and the columns that they leave out, match the installed rules."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from eca.live.catalog import find_table
from eca.live.needs import Needs, Plans
from eca.rules import Exclusion
from eca.wording import suggestion
from eca_detectors.errors import RuleError
from eca_storage import capture, tables
from eca_storage.capture import Trigger
from eca_storage.database import Connection
from eca_storage.tables import TableName


def sync_exclusions(connection: Connection, declared: Iterable[Exclusion], *, exact: bool) -> None:
    """Unless `exact`, a column that was left out stays so."""
    stored = capture.exclusions(connection)
    excluded = {} if exact else {table: set(columns) for table, columns in stored.items()}
    for exclusion in declared:
        table = find_table(connection, exclusion.schema, exclusion.table)
        columns = tables.columns(connection, [table])[table]
        for column in exclusion.columns:
            if column not in columns:
                raise RuleError(
                    f"exclude names the column {column!r}, which {table} does not have"
                    + suggestion(column, columns)
                )
        excluded.setdefault(table, set()).update(exclusion.columns)
    if excluded != stored:
        capture.set_exclusions(connection, excluded)


def sync_triggers(connection: Connection, plans: Plans) -> None:
    for rule, cause in plans.unreadable.items():
        raise RuleError(f"rule {rule!r}: {cause}")
    excluded = capture.exclusions(connection)
    for rule, needs in plans.needs.items():
        _refuse_excluded(rule, needs, excluded)
    named = {trigger for each in _triggers_of(plans).values() for trigger in each}
    wanted = {(each.table, each.name): each for each in _on_present_tables(connection, named)}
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


def capture_existing(connection: Connection, plans: Plans) -> None:
    """Captures the rows of the tables whose inserts these rules watch."""
    named = {t for each in _triggers_of(plans).values() for t in each if t.operation == "insert"}
    for trigger in _on_present_tables(connection, named):
        capture.capture_existing(connection, trigger)


def uncaptured(connection: Connection, plans: Plans) -> dict[str, str]:
    """For each rule whose trigger has been dropped or disabled behind our back, a warning."""
    enabled = [each for each in capture.installed(connection) if each.enabled]
    return {
        rule: f"{trigger.type} is not being captured, since its trigger is disabled or missing: "
        "enable it, or run `eca install`"
        for rule, triggers in _triggers_of(plans).items()
        for trigger in triggers
        if not any(e.table == trigger.table and e.name.startswith(trigger.family) for e in enabled)
    }


def _triggers_of(plans: Plans) -> dict[str, list[Trigger]]:
    return {
        rule: [
            Trigger(TableName(change.schema, change.table), change.operation, schema.type)
            for schema in plan.schemas
            if (change := schema.change)
        ]
        for rule, plan in plans.by_rule.items()
    }


def _on_present_tables(connection: Connection, triggers: set[Trigger]) -> Iterator[Trigger]:
    """Each with the columns to keep. Naming those means that a renamed secret still stays out."""
    excluded = capture.exclusions(connection)
    present = tables.columns(connection, {trigger.table for trigger in triggers})
    for trigger in sorted(triggers, key=lambda trigger: trigger.type):
        if (columns := present.get(trigger.table)) is not None:
            left_out = excluded.get(trigger.table)
            kept = tuple(name for name in columns if name not in left_out) if left_out else None
            yield replace(trigger, kept=kept)


def _refuse_excluded(rule: str, needs: Needs, excluded: dict[TableName, set[str]]) -> None:
    for table, columns in needs.items():
        if hidden := sorted(columns & excluded.get(table, set())):
            raise RuleError(
                f"rule {rule!r} reads the column {hidden[0]!r} of {table}, which is left out of "
                "capture: change the rule, or remove the exclusion and run `eca install`"
            )
