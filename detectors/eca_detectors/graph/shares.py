"""Builds a part once for all that need it or, where keys are split, once for each share.

A part is split wherever it is needed or nowhere, so the operators of one label never hold a key
twice, and a snapshot can store them as one.
"""

from collections.abc import Callable, Iterator

from eca_detectors.graph.workshop import Part, Workshop
from eca_detectors.operators.base import Stream
from eca_detectors.operators.merge import Merge
from eca_detectors.operators.share import Deal, KeyShare
from eca_detectors.plan import Leaf, Node

ALL_KEYS, _DEALT = -1, -2

Built = dict[tuple[Part, int], Stream]
"""By part and share."""


class Shares:
    def __init__(self, shop: Workshop, count: int) -> None:
        self._shop, self._count = shop, count
        self._current = ALL_KEYS  # the share whose operators are being built

    def once(self, built: Built, part: Part, make: Callable[[], Stream]) -> Stream:
        if (stream := built.get((part, self._current))) is None:
            stream = built[part, self._current] = self._new(built, part, make)
        return stream

    def _new(self, built: Built, part: Part, make: Callable[[], Stream]) -> Stream:
        shop, current = self._shop, self._current

        def of_share(share: int) -> Stream:
            self._current = share
            stream = self.once(built, part, make)
            self._current = current
            return stream

        is_split = self._count > 1 and is_split_by_key(part.node)
        if is_split and current == ALL_KEYS:
            return shop.add(part, "shares", Merge(list(map(of_share, range(self._count)))))
        if is_split or current == ALL_KEYS:
            return make()
        if (part, _DEALT) not in built:
            built[part, _DEALT] = shop.add(part, "deal", Deal(of_share(ALL_KEYS), self._count))
        return shop.add(part, "share", KeyShare(built[part, _DEALT], current, self._count))


def is_split_by_key(node: Node) -> bool:
    """Whether copies of the node can each take a share of the keys, and that is worth it.

    Merging them restores the order only if different keys never occur at one position, as they do
    at a deadline, or for an event that is keyed in two ways.
    """
    nodes = list(node.descendants())
    leaves = [each for each in nodes if isinstance(each, Leaf)]
    keyings = {(accept.type, leaf.key) for leaf in leaves for accept in leaf.accepts}
    return (
        any(each.properties.is_stateful for each in nodes)
        and not any(each.properties.has_deadlines for each in nodes)
        and all(leaf.key for leaf in leaves)
        and len(keyings) == len(dict(keyings))
    )


def split_roots(node: Node) -> Iterator[Node]:
    """The largest parts of a pattern that are split by key."""
    if is_split_by_key(node):
        yield node
        return
    for child in node.children():
        yield from split_roots(child)
