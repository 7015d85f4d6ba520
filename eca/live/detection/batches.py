"""Reads the history for groups, once for all those that stand at the same seq."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

import pyarrow as pa

from eca.live.detection.groups import GroupResult, RuleGroup
from eca_detectors.errors import LimitError
from eca_storage import history
from eca_storage.database import Connection
from eca_storage.stored_rules import Place

_NO_ROWS = history.SCHEMA.empty_table()


class HistoryBatch(NamedTuple):
    groups: list[RuleGroup]
    rows: pa.Table
    place: Place  # Where the groups stand after these rows.


def next_batches(
    connection: Connection, groups: Iterable[RuleGroup], end: Place, most: int = history.BATCH_ROWS
) -> list[HistoryBatch]:
    """A step of at most `most` events towards `end`, for every group that is not there yet."""
    together = defaultdict(list)
    for group in groups:
        if group.place < end:
            together[group.position].append(group)
    return [_batch(connection, alike, end, most) for alike in together.values()]


def _batch(connection: Connection, groups: list[RuleGroup], end: Place, most: int) -> HistoryBatch:
    after = groups[0].place.seq
    reached = min(group.next_stop(end.seq) for group in groups)
    types = {type_ for group in groups for type_ in group.types}
    rows = _NO_ROWS
    if types and reached > after:
        selection = history.Selection(types, existing_upto=groups[0].existing_upto)
        rows, reached = history.read_batch(connection, after, min(reached, after + most), selection)
    place = end if reached == end.seq else Place(reached, history.arrival(connection, reached))
    return HistoryBatch(groups, rows, place)


logger = logging.getLogger(__name__)


class FeedReport(NamedTuple):
    group: RuleGroup
    findings: GroupResult
    events: int
    seconds: float
    cpu_seconds: float  # of the feeding thread
    seconds_by_rule: dict[str, float]  # Empty unless the group was measured.


def feed(batch: HistoryBatch, measured: Container[RuleGroup] = ()) -> list[FeedReport]:
    fed = []
    for group in batch.groups:
        began, cpu_began = time.perf_counter(), time.thread_time()
        if group in measured:
            with group.engine.measuring() as by_rule:
                findings = _findings(group, batch)
        else:
            findings, by_rule = _findings(group, batch), {}
        taken = time.perf_counter() - began, time.thread_time() - cpu_began
        fed.append(FeedReport(group, findings, batch.rows.num_rows, *taken, by_rule))
    return fed


def _findings(group: RuleGroup, batch: HistoryBatch) -> GroupResult:
    members, before = dict(group.members), group.place
    try:
        return group.feed(batch.rows, batch.place)
    except Exception as error:
        # It would happen again on every restart. Each rule is tried alone, to find whose it is.
        if not (is_limit := isinstance(error, LimitError)):
            logger.exception("detection has failed for %s", ", ".join(members))
        group.members.clear()
        findings = GroupResult(max(before, batch.place))
        if not group.is_isolated:
            findings.evicted = [member.having_reached(before) for member in members.values()]
        else:
            cause = str(error) if is_limit else f"detection failed: {error!r}"
            findings.of(*members).failure = cause
        return findings


class BackgroundJob:
    """Until it is done, nothing else may touch its groups. It never uses the database."""

    def __init__(self, batch: HistoryBatch, is_last: bool, wake: Callable[[], None]) -> None:
        """`wake` is called at the end, unless it `is_last` and has found nothing."""
        self.groups = batch.groups
        self.rules = {name for group in batch.groups for name in group.members}
        self.started_at = time.monotonic()
        self.fed: list[FeedReport] | None = None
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

    def _run(self, batch: HistoryBatch, is_last: bool, wake: Callable[[], None]) -> None:
        self.fed = feed(batch)
        results = (result for each in self.fed for result in each.findings.results.values())
        if not is_last or any(result.matches for result in results):
            wake()
