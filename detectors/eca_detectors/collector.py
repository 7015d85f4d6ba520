"""Holds Python's cycle collector off while many lasting objects are made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling 1,000 rules would have it walk the whole heap several times, to free little."""
    if not gc.isenabled():  # by the user, or by another thread, which will enable it again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
