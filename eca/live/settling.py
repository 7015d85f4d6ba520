"""Waits, by what the database shows, until all that is due has been done, by whichever worker."""

import time
from collections.abc import Callable, Mapping

from eca.live.needs import Plans
from eca_storage import head, lanes, stored_rules
from eca_storage.database import Connection
from eca_storage.stored_rules import Place

_POLL = 0.02


def settle(
    connection: Connection, patterns: Mapping[str, str], rounds: int, poke: Callable[[], None]
) -> None:
    """Each round takes in the events that the last one's actions made. With other writers about
    there is always more, hence the limit. `poke` is called between polls, and may raise.
    """
    now = head.catch_up(connection)
    for _ in range(rounds):
        while not _has_detected(connection, Place(now.seq, now.clock)):
            poke()
            time.sleep(_POLL)
        last = lanes.last_queued(connection)
        while lanes.has_work(connection, patterns, last):
            poke()
            time.sleep(_POLL)
        before, now = now, head.catch_up(connection)
        if now.seq == before.seq:
            return


def _has_detected(connection: Connection, place: Place) -> bool:
    rules = stored_rules.active(connection).values()
    behind = [rule for rule in rules if rule.place < place and not rule.failure]
    return len(Plans(behind).problems(connection)) == len(behind)
