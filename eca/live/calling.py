"""Calls a condition or an action, which may take the connection or not."""

import inspect
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from eca.rules import Function, Rule
from eca_detectors.errors import RuleError

Caller = Callable[[Any, Any], Any]

CAUGHT_FAILURE = (
    "a statement failed and its error was caught, but the transaction cannot go on: "
    "run that statement under `with db.begin_nested():`"
)


def callers(rule: Rule) -> tuple[Caller | None, Caller | None]:
    """The rule's condition and action, each as a function of the match and the connection."""
    return (
        rule.when and _caller(rule.when, f"the condition of rule {rule.name!r}"),
        rule.action and _caller(rule.action, f"the action of rule {rule.name!r}"),
    )


def chain_text(rules: Iterable[str]) -> str:
    """Names the rules of a chain of firings, each caused by the one before."""
    runs = ((rule, len(list(run))) for rule, run in groupby(rules))
    return " -> ".join(rule if count == 1 else f"{rule} ({count} times)" for rule, count in runs)


def _caller(function: Function, what: str) -> Caller:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-ins do not say.
        return lambda match, db: function(match)
    parameters = signature.parameters
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise RuleError(f"{what} is a generator, whose body would never run: remove its `yield`")
    if "db" in parameters and _takes(signature, None, db=None):
        return lambda match, db: function(match, db=db)
    # In `lambda match, limit=limit: ...`, the second parameter is not meant for the connection.
    if _takes(signature, None):
        return lambda match, db: function(match)
    if _takes(signature, None, None):
        return function
    raise RuleError(f"{what} must take (match) or (match, db), not {signature}")


def _takes(signature: inspect.Signature, *args: None, **kwargs: None) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
