"""What a test can ask of either sandbox, and the messages with which that fails."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from eca.events import Time, micros_to_time, time_to_micros
from eca.language.durations import Duration, to_micros
from eca.language.syntax import brief
from eca.matches import Match
from eca.phrases import counted, suggestion
from eca.rules import Function, Rules
from eca_detectors.errors import EcaError
from eca_detectors.plan import Plan
from eca_detectors.units import from_micros

Which = str | Function
"""A rule's name, or its action."""


class Observed(ABC):
    """Rules whose firings can be listed, under a clock that can be moved."""

    def __init__(self, rules: Rules, plans: Mapping[str, Plan], slacks: Mapping[str, int]) -> None:
        self._rules = rules
        self._plans = plans
        self._slacks = slacks
        self._cleared: set[str] = set()

    @property
    def now(self) -> datetime:
        """The time by the rules' clock."""
        return micros_to_time(self._clock())

    def advance(self, duration: Duration | None = None, *, until: Time | None = None) -> None:
        """Lets time pass, and with it every deadline up to and including its last instant."""
        if (duration is None) == (until is None):
            raise EcaError("advance takes either a duration, as in advance('30m'), or until=")
        now = self._clock()
        end = now + to_micros(duration) if until is None else time_to_micros(until)
        if end < now:
            raise EcaError(f"the clock cannot go back to {until}: it is {micros_to_time(now)}")
        self._move_clock(time_to_micros(micros_to_time(end)) + 1)

    def fired(self, rule: Which | None = None, *, key: Any = None) -> list[Match]:
        """The matches that have fired since the start or the last `clear`, the earliest first."""
        names = self._names(rule)
        return _with_key(self._uncleared(self._firings(names)), self._key(rule, key))

    def clear(self) -> None:
        """Forgets what has fired so far. The rules keep their state."""
        self._cleared |= self._firing_ids()

    def assert_fired(self, rule: Which, *, key: Any = None, times: int = 1) -> Match:
        """Asserts that the rule has fired exactly so many times, and gives the last match."""
        __tracebackhide__ = True
        if times < 1:
            raise EcaError(f"times= must be at least 1, not {times}: see assert_not_fired")
        return self._expect(rule, key, times)[-1]

    def assert_not_fired(self, rule: Which | None = None, *, key: Any = None) -> None:
        """Asserts that the rule, or any rule, has not fired."""
        __tracebackhide__ = True
        self._expect(rule, key, 0)

    @abstractmethod
    def timeline(self) -> str:
        """The latest events and firings, one a line."""

    @abstractmethod
    def _clock(self) -> int: ...

    @abstractmethod
    def _move_clock(self, to: int) -> None: ...

    @abstractmethod
    def _firings(self, names: list[str]) -> list[Match]: ...

    @abstractmethod
    def _firing_ids(self) -> set[str]: ...

    def _held_back(self, names: list[str]) -> list[Match]:
        """Matches of the past that wait only for their rule's slack, where that can be known."""
        return []

    def _expect(self, rule: Which | None, key: Any, times: int) -> list[Match]:
        __tracebackhide__ = True
        names, found = self._names(rule), self.fired(rule, key=key)
        held = _with_key(self._held_back(names), self._key(rule, key))
        if len(found) == times and not held:
            return found
        subject = "the rules" if rule is None else f"rule {names[0]!r}"
        scope = "" if key is None else f" for the key {key!r}"
        wanted = f"to fire {_times(times)}" if times else "not to fire"
        lines = [f"expected {subject} {wanted}{scope}, and got {counted(len(found), 'firing')}"]
        if held:
            wait = from_micros(max(self._slacks[match.rule] for match in held))
            lines.append(
                f"{counted(len(held), 'further firing')} of {held[0].rule!r} will come once the "
                f"slack has passed: call advance({wait!r}) first"
            )
        elif len(found) < times and (slack := self._slacks[names[0]]):
            lines.append(f"Its slack is {from_micros(slack)}, and its matches may wait that long")
        raise AssertionError("\n".join([*lines, "", self.timeline()]))

    def _uncleared(self, matches: Iterable[Match]) -> list[Match]:
        return [match for match in matches if match.id not in self._cleared]

    def _names(self, rule: Which | None) -> list[str]:
        if rule is None:
            return list(self._plans)
        names = [each.name for each in self._rules if rule in (each.name, each.action)]
        if not names:
            known = [each.name for each in self._rules]
            wanted = rule if isinstance(rule, str) else getattr(rule, "__name__", brief(rule))
            raise EcaError(f"there is no rule {wanted!r}{suggestion(wanted, known)}")
        if len(names) > 1:
            raise EcaError(f"that is the action of several rules: name one of {names}")
        if names[0] not in self._plans:
            raise EcaError(
                f"rule {names[0]!r} is a hook, which leaves no record: assert on what it wrote"
            )
        return names

    def _key(self, rule: Which | None, key: Any) -> tuple[Any, ...] | None:
        """A key that no match can have would let `assert_not_fired` pass whatever happened."""
        if key is None:
            return None
        parts = key if isinstance(key, tuple) else (key,)
        if rule is not None:
            [name] = self._names(rule)
            if (length := len(self._plans[name].rules[0].key_kinds)) != len(parts):
                has = f"a key of {counted(length, 'field')}" if length else "no key"
                raise EcaError(f"rule {name!r} has {has}, so no match has the key {key!r}")
        return parts


def _with_key(matches: list[Match], key: tuple[Any, ...] | None) -> list[Match]:
    """A UUID or a Decimal may be given as text, as it may in an event."""
    if key is None:
        return matches
    text = list(map(str, key))
    return [match for match in matches if match.key == key or list(map(str, match.key)) == text]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
