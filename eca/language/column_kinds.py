"""Maps SQLAlchemy column types to field kinds, by how Postgres's `to_json` writes them."""

from enum import Enum
from typing import Any

from sqlalchemy import types
from sqlalchemy.dialects import postgresql

from eca.sqlalchemy_private import postgres_variant
from eca_detectors.plan import Kind

_POSTGRES = postgresql.dialect()  # type: ignore[no-untyped-call]

# The first match wins: some of these classes derive from later ones.
_KINDS: tuple[tuple[Any, Kind], ...] = (
    (types.Boolean, Kind.BOOL),
    (types.Integer, Kind.INT),
    (types.Float, Kind.FLOAT),
    (types.Numeric, Kind.DECIMAL),
    (types.DateTime, Kind.TIME),
    (types.Date, Kind.DATE),
    ((types.Interval, postgresql.INTERVAL), Kind.DURATION),
    (types.Uuid, Kind.UUID),
    ((types.JSON, types.ARRAY, postgresql.HSTORE), Kind.JSON),
    # An unknown type may be a composite, which comes as an object, or anything that comes as text.
    (types.NullType, Kind.JSON),
)


def kind_of(column_type: types.TypeEngine[Any]) -> Kind:
    """Types without a kind of their own (enums, `inet`, `bytea`, ranges, ...) are text."""
    stored = _stored(column_type)
    return next((kind for classes, kind in _KINDS if isinstance(stored, classes)), Kind.TEXT)


def enum_labels(column_type: types.TypeEngine[Any]) -> dict[tuple[type[Enum], str], str]:
    """The text that an Enum column stores for each member: by default, the member's name."""
    stored = _stored(column_type)
    if not isinstance(stored, types.Enum) or stored.enum_class is None:
        return {}
    label = stored.bind_processor(_POSTGRES)  # type: ignore[no-untyped-call]
    return {(stored.enum_class, member.name): label(member) for member in stored.enum_class}


def _stored(column_type: types.TypeEngine[Any]) -> types.TypeEngine[Any]:
    """Unwrap variants, decorators and domains, down to the type that Postgres stores."""
    column_type = postgres_variant(column_type)
    if isinstance(column_type, postgresql.DOMAIN):
        return _stored(column_type.data_type)
    if isinstance(column_type, types.TypeDecorator) and not isinstance(column_type, types.Interval):
        return _stored(column_type.load_dialect_impl(_POSTGRES))
    return column_type
