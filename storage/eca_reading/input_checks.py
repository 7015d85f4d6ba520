"""Checks of a whole input: repeated seqs, and event types that the rules would never see."""

import unicodedata
import warnings
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from eca_detectors.errors import EventError
from eca_detectors.plan import Plan

TYPES_LISTED = 20


def require_distinct_seqs(seqs: pa.ChunkedArray) -> None:
    numbers = seqs.to_numpy()
    if (numbers[1:] > numbers[:-1]).all():
        return
    order = np.argsort(numbers, kind="stable")
    repeats = np.flatnonzero(np.diff(numbers[order]) == 0)
    if len(repeats):
        one, other = order[repeats[0] : repeats[0] + 2]
        raise EventError(
            f"rows {one + 1} and {other + 1} have the same seq, {numbers[one]}; "
            "each event needs its own"
        )


def warn_of_absent_types(named: Iterable[str], seen: Collection[str]) -> None:
    if seen:
        warnings.warn(
            f"no row has a type that the rules name ({_listed(named)}); "
            f"the types seen are {_listed(seen)}",
            stacklevel=3,
        )
    else:
        warnings.warn("the input has no rows", stacklevel=3)


def warn_of_misspelt_types(tables: Iterable[pa.Table], plan: Plan) -> None:
    """Warn of types that differ from a rule's only in case, width or punctuation."""
    named = {schema.type for schema in plan.schemas}
    chunks = (chunk for table in tables for chunk in table["type"].chunks)
    seen = {name for chunk in chunks for name in chunk.unique().to_pylist()}
    by_letters = {_letters(schema.type): schema.type for schema in plan.schemas}
    near = {name: by_letters.get(_letters(name)) for name in seen if name not in named}
    for name in sorted(filter(near.get, near))[:TYPES_LISTED]:
        warnings.warn(
            f"rows of type {name!r} take no part, since the rules spell it {near[name]!r}",
            stacklevel=3,
        )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(map(repr, ordered[:TYPES_LISTED])) + ", ..." * (len(ordered) > TYPES_LISTED)
