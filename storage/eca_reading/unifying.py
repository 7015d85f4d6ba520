"""Joins event tables whose columns differ, as those of different files and batches do."""

from collections.abc import Sequence

import pyarrow as pa

_TYPE_NAMES = pa.dictionary(pa.int32(), pa.string())
NO_EVENTS = pa.schema({"type": pa.string(), "time": pa.int64(), "seq": pa.int64()}).empty_table()


def unify(tables: Sequence[pa.Table]) -> pa.Table:
    if not tables:
        return NO_EVENTS
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    return pa.concat_tables(map(_in_common_types, tables), promote_options="default")


def _in_common_types(table: pa.Table) -> pa.Table:
    for index, field in enumerate(table.schema):
        if "string" in str(field.type):
            column = table.column(index)
            if field.name != "type":
                column = column.cast(pa.large_string())
            elif pa.types.is_dictionary(field.type):
                column = column.cast(_TYPE_NAMES)
            else:
                column = column.cast(pa.string()).dictionary_encode()
            table = table.set_column(index, field.name, column)
    return table
