"""Looks up the tables that rules give by name, and their columns' kinds, in the database."""

import warnings
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from eca.compiler import Catalog
from eca.phrases import suggestion
from eca_detectors.errors import RuleError
from eca_detectors.plan import Kind
from eca_storage import database, tables
from eca_storage.database import Connection
from eca_storage.tables import TableName

if TYPE_CHECKING:
    import sqlalchemy


def catalog_for(url: str | None) -> Catalog:
    """Returns a `catalog` for `compile_plan`, which connects only when a table is looked up."""

    @cache
    def describe(schema: str | None, table: str) -> tuple[str, str, Mapping[str, Kind]]:
        resolved = database.resolve_url(url)
        with database.session(resolved) as connection:
            name = find_table(connection, schema, table)
        with database.engine(resolved).connect() as wrapped:
            return name.schema, name.table, reflect_kinds(wrapped, *name)

    return describe


def find_table(connection: Connection, schema: str | None, table: str) -> TableName:
    """Resolves a table's name, through the search path if it has no schema. Raises RuleError."""
    known = tables.all_tables(connection)
    for name, visible in known.items():
        if name.table == table and (visible if schema is None else name.schema == schema):
            return name
    spelt = {name.table if visible else str(name) for name, visible in known.items()}
    wanted = table if schema is None else f"{schema}.{table}"
    raise RuleError(f"the database has no table {wanted!r}{suggestion(wanted, spelt)}")


def reflect_kinds(connection: "sqlalchemy.Connection", schema: str, table: str) -> dict[str, Kind]:
    import sqlalchemy

    from eca.language.column_kinds import kind_of

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Did not recognize type")
        columns = sqlalchemy.inspect(connection).get_columns(table, schema)
    return {column["name"]: kind_of(column["type"]) for column in columns}
