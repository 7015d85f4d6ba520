"""What all kinds of state have in common, for snapshots, limits and collecting the pool."""

from typing import Protocol

from eca_detectors.values.layout import Layout
from eca_detectors.values.rows import Rows


class Store(Protocol):
    layout: Layout

    @property
    def due(self) -> int:
        """The earliest heartbeat at which it has something to give or to free."""

    def __len__(self) -> int: ...

    def rows(self) -> Rows:
        """All that it holds, in `layout`, and in order within each key."""

    def add(self, rows: Rows) -> None: ...

    def clear(self) -> None: ...

    def expire(self, floor: int) -> None:
        """Is told that nothing earlier than `floor` will arrive any more."""

    def sweep(self) -> None:
        """Frees all that has expired, at a cost that grows with its size."""
