"""Which words of a row hold what."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from eca_detectors.frozen import frozen
from eca_detectors.plan import EVENT_TIME, SELF, Aggregate, Call, Input, Kind
from eca_detectors.values.rows import HEADER_WORDS, NO_SOURCE, SEQ, TIME, Words

POOLED_KINDS = frozenset({Kind.TEXT, Kind.UUID, Kind.JSON})


def words_of(kind: Kind) -> int:
    # An int has 128 bits, so that sums and products are exact and every int64 differs from NULL.
    return {Kind.INT: 2, Kind.DECIMAL: 4}.get(kind, 1)


Feature = Input | Call
"""A value of one event: an input, or a function of its inputs that Arrow computes at intake."""


@dataclass(frozen=True)
class Bound:
    """The seq of the event that is bound to a name."""

    name: str


@frozen
class Field:
    """A feature of the event that is bound to a name."""

    name: str
    feature: Feature

    @property
    def kind(self) -> Kind:
        return self.feature.kind


@dataclass(frozen=True)
class Group:
    """The pool's handle for the tuple of events that is bound to a name."""

    name: str
    features: tuple[Feature, ...]

    @cached_property
    def members(self) -> Layout:
        return Layout.of_event(SELF, self.features, ())


@dataclass(frozen=True)
class Mark:
    """A position: a time and a seq."""

    label: str


@frozen
class Computed:
    label: str | Aggregate
    kind: Kind


Slot = Bound | Field | Group | Mark | Computed

POSITION = Mark("position")
START = Mark("start")


def slot_words(slot: Slot) -> int:
    if isinstance(slot, Field | Computed):
        return words_of(slot.kind)
    return 2 if isinstance(slot, Mark) else 1


class Layout:
    """The slots that follow a row's header, and `aliases` for words that the header holds."""

    def __init__(
        self,
        slots: Iterable[Slot],
        key_kinds: tuple[Kind, ...],
        aliases: Mapping[Slot, int] | None = None,
    ) -> None:
        self.key_kinds = key_kinds
        self.aliases = {POSITION: TIME, **(aliases or {})}
        self.slots = tuple(slot for slot in dict.fromkeys(slots) if slot not in self.aliases)
        self.offsets = dict(self.aliases)
        self.width = HEADER_WORDS
        for slot in self.slots:
            self.offsets[slot] = self.width
            self.width += slot_words(slot)

    @staticmethod
    @lru_cache(maxsize=1024)
    def of_event(name: str, features: tuple[Feature, ...], key_kinds: tuple[Kind, ...]) -> Layout:
        """An event starts where it lies, so its header says all but its features."""
        aliases: dict[Slot, int] = {START: TIME, Bound(name): SEQ, Field(name, EVENT_TIME): TIME}
        return Layout((Field(name, feature) for feature in features), key_kinds, aliases)

    def __getitem__(self, slot: Slot) -> int:
        return self.offsets[slot]

    def __contains__(self, slot: Slot) -> bool:
        return slot in self.offsets

    def __repr__(self) -> str:
        return f"Layout({self.offsets})"

    @cached_property
    def bindings(self) -> dict[str, Bound | Group]:
        return {slot.name: slot for slot in self.offsets if isinstance(slot, Bound | Group)}

    def span(self, slot: Slot) -> slice:
        offset = self[slot]
        return slice(offset, offset + slot_words(slot))

    def extended(self, *slots: Slot) -> Layout:
        """The same words, with more after them."""
        return Layout((*self.slots, *slots), self.key_kinds, self.aliases)

    def unbound(self) -> Layout:
        """For state whose events no match will bind, and which need not be kept for its sake."""
        aliases: dict[Slot, int] = {
            slot: at for slot, at in self.aliases.items() if not isinstance(slot, Bound)
        }
        return Layout(self.slots, self.key_kinds, aliases)

    def sources(
        self,
        first: Layout,
        second: Layout | None = None,
        renamed: Mapping[Slot, int] | None = None,
    ) -> Words:
        """For each word of this layout, where in a row of `first` or of `second` it comes from.

        Word `w` of `second` is written `from_second(w)`. `renamed` gives other slots their source.
        """
        sources = list(range(HEADER_WORDS))
        for slot in self.slots:
            if renamed and slot in renamed:
                source = renamed[slot]
            elif slot in first:
                source = first[slot]
            elif second is not None and slot in second:
                source = from_second(second[slot])
            else:
                source = NO_SOURCE
            direction = (source > NO_SOURCE) - (source < NO_SOURCE)
            sources += [source + direction * word for word in range(slot_words(slot))]
        return np.array(sources, np.int64)


def from_second(word: int) -> int:
    return NO_SOURCE - 1 - word
