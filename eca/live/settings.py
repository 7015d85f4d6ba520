"""The validated options of a worker. Durations are in seconds."""

import asyncio
from dataclasses import dataclass

from eca_detectors.engine import Limits
from eca_detectors.errors import EcaError


@dataclass(frozen=True)
class WorkerSettings:
    concurrency: int  # Actions at a time.
    max_depth: int  # Firings in a chain, each caused by the one before.
    max_state: int | None  # Entries in one operator.
    max_matches: int | None  # Of one rule, from one batch of events.
    max_work: int | None  # Candidates that one operator examines for one event.
    backoff: float  # Before the first retry. It doubles with each.
    lease: float  # Until a silent worker counts as gone.
    grace: float  # For running actions to finish when the worker stops.
    loop: asyncio.AbstractEventLoop | None = None  # For async actions. None: eca's own.

    def __post_init__(self) -> None:
        for name in ("concurrency", "max_depth", "max_state", "max_matches", "max_work", "lease"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise EcaError(f"{name} must be above zero, not {value}")
        if not isinstance(self.loop, asyncio.AbstractEventLoop | None):
            raise EcaError(f"loop is an asyncio event loop, not a {type(self.loop).__name__}")

    @property
    def limits(self) -> Limits:
        return Limits(
            max_state=self.max_state or Limits.max_state,
            max_matches=self.max_matches or Limits.max_matches,
            max_work=self.max_work or Limits.max_work,
        )
