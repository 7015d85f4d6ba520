"""The hook firings that wait in one transaction. Rolling back a write removes its firings."""

import heapq
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from eca.hooks.matcher import HookFiring
from eca.rules import Coupling


class QueuedFiring(NamedTuple):
    rank: int
    number: int
    firing: HookFiring
    chain: tuple[str, ...]  # The rules whose actions led to it, the earliest first.


class FiringQueue:
    def __init__(self) -> None:
        self._waiting: dict[Coupling | None, list[QueuedFiring]] = {"immediate": [], "deferred": []}
        self._numbers = count(1)
        self._savepoints: list[tuple[int, list[QueuedFiring]]] = []
        self._failure: tuple[int, BaseException] | None = None

    @property
    def failure(self) -> BaseException | None:
        """The exception of a hook, until the write that triggered it is rolled back."""
        return self._failure[1] if self._failure else None

    def __bool__(self) -> bool:
        return any(self._waiting.values())

    def add(self, firings: Iterable[HookFiring], chain: tuple[str, ...]) -> None:
        for firing in firings:
            due = QueuedFiring(-firing.rule.priority, next(self._numbers), firing, chain)
            heapq.heappush(self._waiting[firing.rule.coupling], due)

    def take(self, committing: bool) -> QueuedFiring | None:
        waiting = self._waiting["immediate"] or (self._waiting["deferred"] if committing else [])
        if not waiting:
            return None
        due = heapq.heappop(waiting)
        for mark, taken in self._savepoints:
            if due.number < mark:
                taken.append(due)
        return due

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or (next(self._numbers), error)

    def save(self) -> None:
        self._savepoints.append((next(self._numbers), []))

    def release(self) -> None:
        del self._savepoints[-1:]

    def roll_back(self, *, wholly: bool) -> None:
        """Drops the firings queued since the savepoint, and requeues older ones run since."""
        if wholly:
            self._savepoints.clear()
        mark, taken = self._savepoints.pop() if self._savepoints else (0, [])
        for coupling, waiting in self._waiting.items():
            again = {due.number: due for due in taken if due.firing.rule.coupling == coupling}
            kept = {due.number: due for due in waiting if due.number < mark}
            waiting[:] = sorted((kept | again).values())
        if self._failure and self._failure[0] > mark:
            self._failure = None
