"""Calls a condition or an action, which may take the connection or not."""

import inspect
import types
from collections.abc import Awaitable, Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from eca.rules import Function, Rule
from eca_detectors.errors import RuleError

CAUGHT_FAILURE = (
    "a statement failed and its error was caught, but the transaction cannot go on: "
    "run that statement under `with db.begin_nested():`"
)


@dataclass(frozen=True)
class Callback:
    """A condition or an action, as a function of the match and the connection."""

    call: Callable[[Any, Any], Any]
    takes_db: bool

    def __call__(self, match: Any, db: Any) -> Any:
        return self.call(match, db)


def callbacks_of(rule: Rule) -> tuple[Callback | None, Callback | None]:
    """The rule's condition and action."""
    return (
        rule.when and _caller(rule.when, f"the condition of rule {rule.name!r}"),
        rule.action and _caller(rule.action, f"the action of rule {rule.name!r}"),
    )


def chain_text(rules: Iterable[str]) -> str:
    """Names the rules of a chain of firings, each caused by the one before."""
    runs = ((rule, len(list(run))) for rule, run in groupby(rules))
    return " -> ".join(rule if count == 1 else f"{rule} ({count} times)" for rule, count in runs)


async def as_coroutine(awaitable: Awaitable[Any]) -> Any:
    """Wraps any awaitable in a coroutine, which can be stepped with `send` and `throw`."""
    return await awaitable


@types.coroutine
def relay(pending: Any) -> Generator[Any, None, None]:
    """Passes what a stepped coroutine has yielded on to the event loop, and waits for it."""
    yield pending


def _caller(function: Function, what: str) -> Callback:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-ins do not say.
        return Callback(lambda match, db: function(match), takes_db=False)
    parameters = signature.parameters
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise RuleError(f"{what} is a generator, whose body would never run: remove its `yield`")
    if "db" in parameters and _takes(signature, None, db=None):
        return Callback(lambda match, db: function(match, db=db), takes_db=True)
    # In `lambda match, limit=limit: ...`, the second parameter is not meant for the connection.
    if _takes(signature, None):
        return Callback(lambda match, db: function(match), takes_db=False)
    if _takes(signature, None, None):
        return Callback(function, takes_db=True)
    raise RuleError(f"{what} must take (match) or (match, db), not {signature}")


def _takes(signature: inspect.Signature, *args: None, **kwargs: None) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
