"""A set of rules: each a pattern, with a condition and an action."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from eca.language.changes import ChangeLeaf
from eca.language.durations import Duration, to_micros
from eca.language.expressions import Expression
from eca.language.patterns import Pattern, checked_pattern
from eca.language.syntax import brief, checked_name
from eca.language.tables import table_of
from eca_detectors.errors import RuleError

Function = Callable[..., Any]
Coupling = Literal["immediate", "deferred"]

_Action = TypeVar("_Action", bound=Function)
_INT32 = 2**31 - 1


@dataclass(frozen=True)
class Rule:
    """`slack` and `timeout` are in microseconds."""

    name: str
    pattern: Pattern
    action: Function | None = None
    when: Function | None = None
    slack: int | None = None
    retries: int = 5
    priority: int = 0
    timeout: int | None = None
    coupling: Coupling | None = None


@dataclass(frozen=True)
class Prohibition:
    """A change that the database refuses, with `message`."""

    leaf: ChangeLeaf
    message: str


@dataclass(frozen=True)
class Exclusion:
    """Columns that capture leaves out. `schema` is None where the table's name gives none."""

    schema: str | None
    table: str
    columns: tuple[str, ...]


class Rules:
    """Rules by name, in the order in which they were added."""

    def __init__(self) -> None:
        self._rules: dict[str, Rule] = {}
        self.prohibitions: list[Prohibition] = []
        self.exclusions: list[Exclusion] = []

    def on(
        self,
        pattern: Pattern,
        when: Function | None = None,
        name: str | None = None,
        slack: Duration | None = None,
        retries: int = 5,
        priority: int = 0,
        *,
        timeout: Duration | None = None,
        coupling: Coupling | None = None,
    ) -> Callable[[_Action], _Action]:
        """Decorates `action(match)` or `action(match, db)`, which runs for each match that passes
        `when`. The rule has the function's name, unless `name` gives another.
        """
        checked_pattern("rules.on", pattern)

        def register(action: _Action) -> _Action:
            self.add(
                pattern,
                action,
                name=name,
                when=when,
                slack=slack,
                retries=retries,
                priority=priority,
                timeout=timeout,
                coupling=coupling,
            )
            return action

        return register

    def add(
        self,
        pattern: Pattern,
        action: Function | None = None,
        name: str | None = None,
        *,
        when: Function | None = None,
        slack: Duration | None = None,
        retries: int = 5,
        priority: int = 0,
        timeout: Duration | None = None,
        coupling: Coupling | None = None,
    ) -> Rule:
        """Adds a rule without a decorator. One with no action only records its matches."""
        name = self._free_name(name, action)
        try:
            rule = Rule(
                name,
                checked_pattern("a rule", pattern),
                _function("the action", action),
                _function("when=", when),
                None if slack is None else to_micros(slack),
                _whole("retries", retries, 0),
                _whole("priority", priority, -_INT32),
                None if timeout is None else to_micros(timeout),
                coupling,
            )
            if rule.timeout == 0:
                raise RuleError("timeout= must be above zero: leave it out for none")
            if coupling not in (None, "immediate", "deferred"):
                raise RuleError(f"coupling= is 'immediate' or 'deferred', not {brief(coupling)}")
        except RuleError as error:
            raise RuleError(f"rule {name!r}: {error}") from None
        self._rules[name] = rule
        return rule

    def forbid(self, change: ChangeLeaf, message: str) -> None:
        """Makes the database refuse the change, with `message` as its error."""
        if not isinstance(change, ChangeLeaf):
            raise RuleError(
                f"forbid takes one change to a table, such as Delete(table), not {brief(change)}"
            )
        if not isinstance(message, str) or not message or "\0" in message:
            raise RuleError(f"forbid takes the text of the error to raise, not {brief(message)}")
        self.prohibitions.append(Prohibition(change, message))

    def exclude(self, table: object, *columns: str) -> None:
        """Keeps columns, such as secrets or large documents, out of the captured changes."""
        found = table_of(table)
        if not columns or not all(isinstance(column, str) for column in columns):
            raise RuleError("exclude takes column names, as in exclude(table, 'password', 'token')")
        self.exclusions.append(Exclusion(found.schema, found.name, columns))

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules.values())

    def __len__(self) -> int:
        return len(self._rules)

    def __contains__(self, name: object) -> bool:
        return name in self._rules

    def __getitem__(self, name: str) -> Rule:
        return self._rules[name]

    def __repr__(self) -> str:
        return f"<Rules: {', '.join(self._rules) or 'none'}>"

    def _free_name(self, name: str | None, action: Function | None) -> str:
        if name is None:
            name = getattr(action, "__name__", "<lambda>")
            if name == "<lambda>":
                raise RuleError("a rule whose action is not a named function needs name=")
        name = checked_name(name, "a rule's name")
        if name in self._rules:
            raise RuleError(f"two rules are named {name!r}: rename one, or give it name=")
        return name


def _function(what: str, function: Function | None) -> Function | None:
    if function is None or callable(function):
        return function
    hint = ": put an expression in the pattern's .having(...)" * isinstance(function, Expression)
    raise RuleError(f"{what} must be a function of the match, not {brief(function)}{hint}")


def _whole(what: str, number: int, least: int) -> int:
    if not isinstance(number, int) or isinstance(number, bool) or not least <= number <= _INT32:
        raise RuleError(
            f"{what}= takes a whole number from {least:,} to {_INT32:,}, not {brief(number)}"
        )
    return number
