"""Runs an `async def` hook to its end, from the synchronous code of a flush."""

import asyncio
import types
from collections.abc import Awaitable, Generator
from typing import Any

from sqlalchemy.util import await_


def wait_for(awaitable: Awaitable[Any], *, in_greenlet: bool) -> Any:
    """An async session runs its flush in a greenlet, and `db` works only there.

    So the hook is stepped through here, and only what it waits for goes to the event loop.
    """
    if not in_greenlet:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(_awaited(awaitable))
    steps = _awaited(awaitable)
    try:
        pending = steps.send(None)
        while True:
            try:
                await_(_awaited(_relayed(pending)))
            except BaseException as error:
                pending = steps.throw(error)
            else:
                pending = steps.send(None)
    except StopIteration as finished:
        return finished.value


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


@types.coroutine
def _relayed(pending: Any) -> Generator[Any, None, None]:
    yield pending
