"""Makes the capture triggers, and the columns that they leave out, match the installed rules."""

from collections.abc import Iterable

from eca.live.catalog import find_table, suggestion
from eca.live.needs import Needs, Plans
from eca.rules import Exclusion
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
    by_rule = _triggers_of(plans)
    present = tables.columns(connection, {t.table for each in by_rule.values() for t in each})
    wanted: dict[tuple[TableName, str], Trigger] = {}
    # A table that is gone may only have been renamed for a while, taking its trigger along.
    spared = []
    for trigger in {trigger for each in by_rule.values() for trigger in each}:
        if trigger.table not in present:
            spared.append(trigger.family)
            continue
        if left_out := excluded.get(trigger.table):
            # Naming what to keep means that a secret stays out when its column is renamed.
            kept = tuple(column for column in present[trigger.table] if column not in left_out)
            trigger = Trigger(trigger.table, trigger.operation, trigger.type, kept)
        wanted[trigger.table, trigger.name] = trigger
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


def _refuse_excluded(rule: str, needs: Needs, excluded: dict[TableName, set[str]]) -> None:
    for table, columns in needs.items():
        if hidden := sorted(columns & excluded.get(table, set())):
            raise RuleError(
                f"rule {rule!r} reads the column {hidden[0]!r} of {table}, which is left out of "
                "capture: change the rule, or remove the exclusion and run `eca install`"
            )
