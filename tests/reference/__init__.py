"""The language's meaning, in the plainest Python: lists, loops and no thought of speed.

It reads patterns as users write them, and shares nothing with the compiler or the engine but the
parsing of durations, so it checks both. It assumes that the pattern is legal.
"""

from tests.reference.interpreter import Found, TooMany, interpret

__all__ = ["Found", "TooMany", "interpret"]
