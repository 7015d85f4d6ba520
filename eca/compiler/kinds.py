"""Which kinds of value go together."""

from eca_detectors.plan import Kind

# In each family, a later kind can stand for the earlier ones.
NUMBERS = (Kind.INT, Kind.DECIMAL, Kind.FLOAT)
TIMES = (Kind.DATE, Kind.TIME)
TEXTS = (Kind.UUID, Kind.TEXT)

JSON_READS = {
    Kind.BOOL: Kind.BOOL,
    Kind.INT: Kind.DECIMAL,
    Kind.DECIMAL: Kind.DECIMAL,
    Kind.FLOAT: Kind.FLOAT,
    Kind.TEXT: Kind.TEXT,
    Kind.UUID: Kind.TEXT,
}
"""How JSON is read beside a value of another kind."""


def common_kind(left: Kind, right: Kind) -> Kind | None:
    if left is right:
        return left
    for family in (NUMBERS, TIMES, TEXTS):
        if left in family and right in family:
            return max(left, right, key=family.index)
    return None
