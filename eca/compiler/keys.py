"""Compiles keys. All leaves of a rule have keys of one length and comparable kinds, or none has."""

from dataclasses import replace

from eca.compiler.coercion import JSON_READS
from eca.compiler.schemas import LeafSchema
from eca.compiler.scope import input_of
from eca.language.expressions import Field
from eca.language.leaves import Every, Leaf
from eca.language.patterns import Key
from eca_detectors.errors import RuleError
from eca_detectors.plan import Input, Kind, common_kind


class RuleKeys:
    """The keys of one rule's leaves. Until `common` is known, each leaf has its own kinds."""

    def __init__(self, common: tuple[Kind, ...] | None = None) -> None:
        self._common = common
        self._seen: list[tuple[Leaf, tuple[Input, ...]]] = []

    def add(
        self, leaf: Leaf, schema: LeafSchema, key: Key
    ) -> tuple[tuple[Input, ...], tuple[Kind, ...]]:
        if key and isinstance(leaf, Every):
            raise RuleError(
                f"{leaf} has no key, so it cannot be in a pattern with .by(...): "
                "for a timer per key, use At"
            )
        inputs = tuple(input_of(_key_field(leaf, part), (schema,)) for part in key)
        self._seen.append((leaf, inputs))
        if self._common is None:
            return inputs, tuple(input_.kind for input_ in inputs)
        return tuple(map(_read_as, inputs, self._common)), self._common

    def reconciled(self) -> tuple[Kind, ...] | None:
        """The kinds common to the keys, or None if they are alike already."""
        first, first_key = self._seen[0]
        common = kinds = [input_.kind for input_ in first_key]
        alike = True
        for leaf, key in self._seen:
            if len(key) != len(first_key):
                raise _unequal_lengths((first, first_key), (leaf, key))
            alike &= [input_.kind for input_ in key] == kinds
            common = [_widened(kind, leaf, part) for kind, part in zip(common, key, strict=True)]
        return None if alike else tuple(common)


def _key_field(leaf: Leaf, part: str | Field) -> Field:
    if isinstance(part, str):
        return leaf[part]
    if part.leaf.binding not in leaf.names or part.previous:
        raise RuleError(
            f".by({part}) reaches the leaf {leaf.binding!r}, which it does not read: give field "
            "names, or each leaf its own .by(...), as in order.by('id'), paid.by('order_id')"
        )
    return part


def _read_as(input_: Input, kind: Kind) -> Input:
    if input_.kind is Kind.JSON and kind is not Kind.JSON:
        return replace(input_, kind=JSON_READS[kind])
    return input_


def _widened(known: Kind, leaf: Leaf, part: Input) -> Kind:
    kinds = [known, part.kind]
    if kinds.count(Kind.JSON) == 1:
        other = kinds[1 - kinds.index(Kind.JSON)]
        kinds = [other, JSON_READS.get(other, Kind.JSON)]
    common = common_kind(*kinds)
    if common is None:
        raise RuleError(
            f"the key field {part.field!r} of {leaf.binding!r} is {part.kind}, and another leaf's "
            f"is {known}, so they are never equal: key them by fields of comparable types"
        )
    return common


def _unequal_lengths(*leaves: tuple[Leaf, tuple[Input, ...]]) -> RuleError:
    (short, short_key), (long, long_key) = sorted(leaves, key=lambda seen: len(seen[1]))
    fields = ", ".join(repr(input_.field) for input_ in long_key)
    if isinstance(short, Every):
        fix = "Every has none, so drop the key, or use At for a timer per key"
    elif short_key:
        fix = "give every leaf a key of the same length"
    else:
        fix = f"put .by({fields}) on the whole pattern, or a .by(...) on every leaf"
    has = f"a key of {len(short_key)}" if short_key else "no key"
    return RuleError(
        f"{long.binding!r} is keyed by {fields}, but {short.binding!r} has {has}: {fix}"
    )
