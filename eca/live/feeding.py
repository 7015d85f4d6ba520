"""Feeds a batch to its groups, at once or on a background thread, and times it."""

import logging
import threading
import time
from collections.abc import Callable, Container
from typing import NamedTuple

from eca.live.groups import Findings, Group
from eca.live.reading import Batch
from eca_detectors.errors import LimitError

logger = logging.getLogger(__name__)


class Fed(NamedTuple):
    group: Group
    findings: Findings
    events: int
    seconds: float
    cpu_seconds: float  # of the feeding thread
    seconds_by_rule: dict[str, float]  # Empty unless the group was measured.


def feed(batch: Batch, measured: Container[Group] = ()) -> list[Fed]:
    fed = []
    for group in batch.groups:
        began, cpu_began = time.perf_counter(), time.thread_time()
        if group in measured:
            with group.engine.measuring() as by_rule:
                findings = _findings(group, batch)
        else:
            findings, by_rule = _findings(group, batch), {}
        taken = time.perf_counter() - began, time.thread_time() - cpu_began
        fed.append(Fed(group, findings, batch.rows.num_rows, *taken, by_rule))
    return fed


def _findings(group: Group, batch: Batch) -> Findings:
    members, before = dict(group.members), group.place
    try:
        return group.feed(batch.rows, batch.place)
    except Exception as error:
        # It would happen again on every restart. Each rule is tried alone, to find whose it is.
        if not (is_limit := isinstance(error, LimitError)):
            logger.exception("detection has failed for %s", ", ".join(members))
        group.members.clear()
        findings = Findings(max(before, batch.place))
        if not group.is_isolated:
            findings.evicted = [member.having_reached(before) for member in members.values()]
        else:
            cause = str(error) if is_limit else f"detection failed: {error!r}"
            findings.of(*members).failure = cause
        return findings


class BackgroundJob:
    """Until it is done, nothing else may touch its groups. It never uses the database."""

    def __init__(self, batch: Batch, is_last: bool, wake: Callable[[], None]) -> None:
        """`wake` is called at the end, unless it `is_last` and has found nothing."""
        self.groups = batch.groups
        self.rules = {name for group in batch.groups for name in group.members}
        self.started_at = time.monotonic()
        self.fed: list[Fed] | None = None
        self._thread = threading.Thread(
            target=self._run, args=(batch, is_last, wake), name="eca-background", daemon=True
        )
        self._thread.start()

    def cancel(self) -> None:
        """Makes it end soon, and its groups useless."""
        for group in self.groups:
            if group.is_built:
                group.engine.interrupt()

    def wait(self, timeout: float) -> None:
        self._thread.join(max(timeout, 0))

    def _run(self, batch: Batch, is_last: bool, wake: Callable[[], None]) -> None:
        self.fed = feed(batch)
        results = (result for each in self.fed for result in each.findings.results.values())
        if not is_last or any(result.matches for result in results):
            wake()
