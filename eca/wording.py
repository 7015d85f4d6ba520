"""Phrases that messages and reports share."""

from collections.abc import Collection
from difflib import get_close_matches


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def suggestion(wanted: str, known: Collection[str]) -> str:
    """What to append to an error about an unknown name; empty if no known one is like it."""
    near = get_close_matches(wanted, known)
    return f" (did you mean {' or '.join(map(repr, near))}?)" if near else ""
