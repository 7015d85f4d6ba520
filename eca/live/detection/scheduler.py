"""Decides which rules run together, and where, so that none can hold up the others.

All rules of one slack belong in one group on the leader's thread, which costs the least. A rule
leaves it while it is slow, has too many matches waiting to be stored, or must pass over an event
that the others read. A slow rule, and any group that is far behind, runs in the background.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from eca.live.detection.backlog import MatchBacklog, RuleResult
from eca.live.detection.batches import BackgroundJob, FeedReport, HistoryBatch, feed, next_batches
from eca.live.detection.groups import GroupMember, RuleGroup
from eca.live.detection.recovery import recover
from eca_detectors.errors import LimitError
from eca_detectors.limits import Limits
from eca_detectors.runtime import StateIds
from eca_runner import partition
from eca_storage.database import Connection
from eca_storage.head import Head
from eca_storage.stored_rules import Place

logger = logging.getLogger(__name__)

# What a rule may take of one batch on the leader's thread. Past these, it is cut off at once.
_PUSH_WORK = 2_000_000
_PUSH_MATCHES = 250_000

# A rule that stays below those is still slow if it often takes more CPU seconds than this.
_BATCH_SECONDS, _EVENT_SECONDS = 0.002, 5e-6
_MAX_EXCESS = 0.05  # in all, less what it has left unused since
_MEASURED_BATCHES = 200  # Measuring costs, so it is done only for so long after a slow batch.
_RULE_SECONDS = 1e-4  # What each rule may add to a batch before that counts as slow.

_MAX_BACKLOG = 100_000  # With more matches than this yet to store, a rule reads no further.
_FAR_BEHIND = 5_000  # events; also the size of a batch in the background

# A job that has run this many seconds makes room for another, so that it starves no lighter one.
_SHORT_JOB = 1.0
_MAX_SHORT_JOBS, _MAX_JOBS = 2, 32

_FIRST_WAIT, _LONGEST_WAIT = 10.0, 3600.0  # seconds of calm before a rule rejoins the others
_REGROUPING_SHARE = 0.2  # of the leader's time, at most
_REGROUP_EVERY = 0.1  # seconds
_SMALL_STATE = 100_000  # Larger ones are moved only when that costs less than staying apart has.
_ENTRIES_A_BATCH = 1000  # Moving this many entries costs about as much as one more group's batch.


@dataclass
class _GroupStats:
    """What the scheduler remembers of a group. Times are seconds."""

    wait: float = 0.0  # how long it must stay calm before it may be joined with others
    calm_since: float = 0.0  # when it was last slow or flooded, or set an event aside
    built_at: float = field(default_factory=time.monotonic)
    compared_at: float = 0.5  # its age when its operators' states were last compared
    batches: int = 0  # since it was built
    measured_until: int = 0  # Its rules are timed until `batches` reaches this.
    started_at: float = 0.0  # when its last background job began
    end_seq: int | None = None  # the end of the history at that time

    @property
    def is_calm(self) -> bool:
        return time.monotonic() - self.calm_since >= self.wait


class Scheduler:
    def __init__(
        self,
        connection: Connection,
        limits: Limits,
        backlog: MatchBacklog,
        wake: Callable[[], None],
    ) -> None:
        self._connection, self._backlog, self._wake = connection, backlog, wake
        self._limits = limits
        self._shared_limits = replace(limits, push_work=_PUSH_WORK, push_matches=_PUSH_MATCHES)
        self._groups: dict[RuleGroup, _GroupStats] = {}
        self._jobs: list[BackgroundJob] = []
        self._departures: Counter[str] = Counter()
        self._excess: dict[str, float] = {}
        self._regroup_at = 0.0

    def idle(self) -> list[RuleGroup]:
        """The groups whose engines are built, and not in use by a background job."""
        return [group for group in self._free() if group.runner.is_built]

    def keep_only(self, rules: set[str]) -> set[str]:
        """Drops all other rules, and any that share a job with one. Returns those that remain."""
        for job in list(self._jobs):
            if not job.rules <= rules:
                job.cancel()
                self._jobs.remove(job)
                for group in job.groups:
                    del self._groups[group]
        for group in self._free():
            if rules.isdisjoint(group.members):
                del self._groups[group]
            elif gone := group.members.keys() - rules:
                group.drop(gone)
        free = {name for group in self._free() for name in group.members}
        return free.union(*(job.rules for job in self._jobs))

    def add(self, members: Iterable[GroupMember], head: Head) -> None:
        """Recovers the rules' state as of their places."""
        recovered = recover(self._connection, members, head, self._shared_limits)
        self._groups |= {group: _GroupStats() for group in recovered.groups}
        for name, cause in recovered.failures.items():
            self._backlog.add(RuleResult(name, Place(head.seq, head.clock), failure=cause))
        self._rebuild_isolated(recovered.evicted, head)

    def foreground_batches(self, end: Place) -> list[HistoryBatch]:
        """The next batches of the groups that run on the leader's thread."""
        groups, _ = self._runnable()
        front = max((group.place for group in groups), default=end)
        if front.seq + _FAR_BEHIND < end.seq and any(g.place.seq < front.seq for g in groups):
            end = front  # Let the others catch up, so that all share their reads from there on.
        return next_batches(self._connection, groups, end)

    def background_batch(self, end: Place) -> HistoryBatch | None:
        """The next batch of the background group that has waited longest, if a thread is free."""
        if not (waiting := self._waiting(end)):
            return None
        first = min(waiting, key=lambda group: self._groups[group].started_at)
        stats, groups = self._groups[first], [first]
        if not first.is_isolated:
            groups = [g for g in waiting if g.position == first.position and not g.is_isolated]
        # The leader's thread reads it, so it is short; but long enough to gain on the writers.
        written = end.seq - (end.seq if stats.end_seq is None else stats.end_seq)
        [batch] = next_batches(self._connection, groups, end, _FAR_BEHIND + 2 * written)
        return batch

    def feed(self, batches: Iterable[HistoryBatch]) -> list[FeedReport]:
        measured = {g for g, own in self._groups.items() if own.batches < own.measured_until}
        return [each for batch in batches for each in feed(batch, measured)]

    def start(self, batch: HistoryBatch, end: Place) -> None:
        for group in batch.groups:
            self._groups[group].started_at, self._groups[group].end_seq = time.monotonic(), end.seq
        self._jobs.append(BackgroundJob(batch, batch.place == end, self._wake))

    def finished(self) -> list[FeedReport]:
        """Takes back the groups whose background jobs are done."""
        done = {job: job.reports for job in self._jobs if job.reports is not None}
        self._jobs = [job for job in self._jobs if job not in done]
        return [report for reports in done.values() for report in reports]

    def accept(self, reports: Iterable[FeedReport], head: Head) -> None:
        """Queues what was found, and moves the rules that must leave their groups."""
        for report in reports:
            for result in report.result.by_rule.values():
                self._backlog.add(result)
            for group in report.result.split:
                if group.members:
                    self._set_apart(group)
            self._isolate_slow(report)
            if not report.group.members:
                del self._groups[report.group]
            self._rebuild_isolated(report.result.evicted, head)
        if flooded := self._backlog.longer_than(_MAX_BACKLOG):
            self._isolate_flooded(flooded)

    def has_work(self, end: Place) -> bool:
        return any(group.place < end for group in self._runnable()[0]) or bool(self._waiting(end))

    def next_due(self) -> int | None:
        """The earliest clock at which a group has work. One that is not built yet counts as due."""
        runners = (group.runner for group in self._free())
        due = (runner.engine.next_due() if runner.is_built else 0 for runner in runners)
        return min((at for at in due if at is not None), default=None)

    def regroup(self, end: Place) -> None:
        """Makes one change towards one group for each slack, if it is time to."""
        if (began := time.monotonic()) < self._regroup_at:
            return
        if groups := next(self._joinable(end), None):
            self._rebuild(groups)
        taken = time.monotonic() - began
        self._regroup_at = began + max(taken / _REGROUPING_SHARE, _REGROUP_EVERY)

    def stop(self, patience: float) -> None:
        """Abandons the background jobs, with their groups."""
        jobs, self._jobs, deadline = self._jobs, [], time.monotonic() + patience
        for job in jobs:
            job.cancel()
        for job in jobs:
            job.wait(deadline - time.monotonic())
            for group in job.groups:
                del self._groups[group]

    def _free(self) -> list[RuleGroup]:
        """The groups that no background job holds."""
        busy = {group for job in self._jobs for group in job.groups}
        return [group for group in self._groups if group not in busy]

    def _runnable(self) -> tuple[list[RuleGroup], list[RuleGroup]]:
        """The free groups that may read on: for the leader's thread, and for the background."""
        flooded = self._backlog.longer_than(_MAX_BACKLOG)
        groups = [group for group in self._free() if flooded.isdisjoint(group.members)]
        sharing = [group for group in groups if not group.is_isolated]
        front = max((group.place.seq for group in sharing), default=0)
        near = {group: None for group in sharing if front - group.place.seq <= _FAR_BEHIND}
        return list(near), [group for group in groups if group not in near]

    def _waiting(self, end: Place) -> list[RuleGroup]:
        """The background groups that have events to read, or none if no job may start."""
        short = sum(time.monotonic() - job.started_at < _SHORT_JOB for job in self._jobs)
        if short >= _MAX_SHORT_JOBS or len(self._jobs) >= _MAX_JOBS:
            return []
        return [group for group in self._runnable()[1] if group.place < end]

    def _isolate_slow(self, report: FeedReport) -> None:
        """Isolates the rules that keep taking more than their share of the leader's thread."""
        group, stats = report.group, self._groups[report.group]
        allowed = _BATCH_SECONDS + report.events * _EVENT_SECONDS
        stats.batches += bool(report.events)
        if group.is_isolated:
            if report.cpu_seconds > 2 * allowed:  # Its intake counts too.
                stats.calm_since = time.monotonic()
            return
        if stats.wait and any(result.set_aside for result in report.result.by_rule.values()):
            stats.calm_since = time.monotonic()
        if report.seconds > 2 * allowed + len(group.members) * _RULE_SECONDS:
            stats.measured_until = stats.batches + _MEASURED_BATCHES
        for name, seconds in report.seconds_by_rule.items():
            # One slow batch is not enough: it may have loaded a kernel, or collected garbage.
            excess = self._excess.pop(name, 0) + min(seconds - allowed, 0.4 * _MAX_EXCESS)
            if excess > _MAX_EXCESS and name in group.members:
                logger.info("rule %s is slow, and runs in the background for now", name)
                self._set_apart(group.isolate(name, self._limits))
            elif excess > 0:
                self._excess[name] = excess

    def _rebuild_isolated(self, members: Iterable[GroupMember], head: Head) -> None:
        """Gives each rule that has lost its state an isolated group, which recovers it."""
        recovered = recover(self._connection, members, head, self._limits, is_isolated=True)
        for group in recovered.groups:
            logger.info("rule %s is rebuilt in the background, and runs there", *group.members)
            self._set_apart(group)

    def _isolate_flooded(self, flooded: set[str]) -> None:
        """Isolates rules with many matches yet to store, so that their groups can read on."""
        for group in self.idle():
            if len(own := flooded.intersection(group.members)) == len(group.members):
                self._groups[group].calm_since = time.monotonic()
                continue
            for name in own:
                self._set_apart(group.isolate(name, self._limits))

    def _set_apart(self, group: RuleGroup) -> None:
        """Keeps a group from being joined for a while: twice as long each time that it leaves."""
        doublings = min(max(self._departures[name] for name in group.members), 16)
        self._departures.update(group.members.keys())
        wait = min(_FIRST_WAIT * 2**doublings, _LONGEST_WAIT)
        self._groups[group] = _GroupStats(wait, time.monotonic())

    def _joinable(self, end: Place) -> Iterator[list[RuleGroup]]:
        """Sets of groups that would cost less if they were built again, as one."""
        flooded, by_place = self._backlog.longer_than(_MAX_BACKLOG), defaultdict(list)
        for group in self.idle():
            stats = self._groups[group]
            if not (stats.is_calm and flooded.isdisjoint(group.members)):
                continue
            if not group.is_isolated:
                by_place[group.runner.slack, group.place, group.position].append(group)
            elif group.live_rules and group.place.seq + _FAR_BEHIND >= end.seq:
                yield [group]  # On the leader's thread it will catch up with the others.
        for groups in by_place.values():
            is_alone = len(groups) == 1  # the usual case, which is not worth comparing schemas for
            for chosen in [groups] if is_alone else partition(groups, lambda g: g.members.values()):
                if len(chosen) == 1:
                    if self._would_shrink(*chosen):
                        yield chosen
                elif _is_worth_moving(chosen, sorted(self._groups[g].batches for g in chosen)[:-1]):
                    yield chosen

    def _would_shrink(self, group: RuleGroup) -> bool:
        """Whether its engine has many rules that have left, or operators that could now be one."""
        stats = self._groups[group]
        if 4 * len(group.runner.engine.failures) > len(group.members):
            return _is_worth_moving([group], [stats.batches])
        # Comparing states costs, so it is done each time that the group's age has doubled.
        age = time.monotonic() - stats.built_at
        if age < min(2 * stats.compared_at, stats.compared_at + _LONGEST_WAIT):
            return False
        stats.compared_at = age
        return (
            group.runner.engine.has_variants()
            and _is_worth_moving([group], [stats.batches])
            and StateIds(group.runner.engine.states()).has_duplicates()
        )

    def _rebuild(self, groups: list[RuleGroup]) -> None:
        try:
            whole = RuleGroup.joined(groups, self._shared_limits)
        except LimitError:  # A Scan runs its open windows again, which may take too long.
            for group in groups:
                self._set_apart(group)
            return
        old, *others = (self._groups.pop(group) for group in groups)
        self._groups[whole] = new = _GroupStats()
        if not (others or groups[0].is_isolated):
            # Equal operators stay apart while their inputs differ, so this must still back off.
            new.built_at, new.compared_at = old.built_at, old.compared_at


def _is_worth_moving(groups: list[RuleGroup], wasted_batches: list[int]) -> bool:
    """Whether moving the state costs less than the wasted batches. It blocks the leader."""
    size = sum(group.state_size for group in groups)
    return size <= max(_SMALL_STATE, _ENTRIES_A_BATCH * sum(wasted_batches))
