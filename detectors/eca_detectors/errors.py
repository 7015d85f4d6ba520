"""What detection can refuse, and why."""

from collections.abc import Sequence
from typing import Any


class EcaError(Exception):
    """A mistake in what eca was given. The message names the cause."""


class RuleError(EcaError):
    """A pattern or rule breaks the language."""


class EventError(EcaError):
    """An event does not fit its type."""


class LimitError(EcaError):
    """A rule's state, output or arithmetic has passed a limit, and the rule has stopped."""

    matches: Sequence[Any] = ()
    """What the other rules found in the call of `detect` or a `Detector` that raised this."""


class SnapshotError(EcaError):
    """A snapshot is damaged, of an unknown version, or of other rules."""
