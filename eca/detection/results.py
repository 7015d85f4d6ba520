"""From the engine's output to what a call returns, or raises."""

from collections.abc import Mapping

from eca.detection.store import EventStore
from eca.matches import Matches, MatchPages
from eca_detectors.engine import Limits
from eca_detectors.errors import LimitError
from eca_detectors.output import Output

DEFAULT_LIMITS = Limits()


def matches_of(output: Output, events: EventStore) -> Matches:
    return Matches([(MatchPages(output, events), range(len(output)))], events.plan)


def stopped(failures: Mapping[str, LimitError], matches: Matches) -> LimitError:
    """One error for the rules that stopped in a call, holding what the others found in it."""
    error = LimitError("; ".join(map(str, failures.values())))
    error.matches = matches
    return error
