"""Finds what keeps rules from firing on time, and puts its cause into words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eca.live.errors import headline
from eca.phrases import counted, rounded_duration
from eca_detectors.units import SECOND
from eca_storage import reports, workers
from eca_storage.database import Connection
from eca_storage.reports import ClockFigures
from eca_storage.workers import LiveWorker, LongAttempts

if TYPE_CHECKING:
    from eca.live.status import RuleStatus

DATABASE_KINDS = ("no_worker", "worker", "leader_stuck", "clock")
RULE_KINDS = ("stopped", "behind", "stranded", "hung", "failing", "queued")

PATIENCE = 10.0
"""Seconds of delay that count as trouble. An idle leader stores the clock every two."""

_HEADLINE = 300  # characters


@dataclass(frozen=True)
class Trouble:
    kind: str  # One of DATABASE_KINDS or RULE_KINDS.
    rule: str | None  # None if it concerns all rules.
    cause: str  # A sentence, without its full stop.


def of_database(
    connection: Connection, live: list[LiveWorker], clock: ClockFigures
) -> list[Trouble]:
    found = []
    if not live:
        found.append(("no_worker", "No worker is running, so nothing fires: start `eca run`"))
    for worker in live:
        if worker.report.fault:
            found.append(("worker", f"Worker {worker.id} on {worker.host}: {worker.report.fault}"))
    if clock.jump is not None:
        cause = (
            f"The database's clock has jumped ahead by {duration(clock.jump)}, and detection waits "
            "for up to two minutes to see if it comes back. If it is right, run `eca reset-clock`"
        )
        found.append(("clock", cause))
    elif clock.ahead > PATIENCE:
        cause = (
            f"The stored clock is {duration(clock.ahead)} ahead of the database's, so deadlines "
            "stand still. Put the server's clock right, then run `eca reset-clock`"
        )
        found.append(("clock", cause))
    elif live and clock.idle is not None and clock.idle > PATIENCE:
        stuck = f"Detection has stood still for {duration(clock.idle)}"
        found.append(("leader_stuck", f"{stuck}: {_why_stuck(connection, live)}"))
    return [Trouble(kind, None, cause) for kind, cause in found]


def of_rule(rule: "RuleStatus", live: list[LiveWorker]) -> list[Trouble]:
    return [Trouble(kind, rule.rule, cause) for kind, cause in _of_rule(rule, live)]


def duration(seconds: float) -> str:
    return rounded_duration(round(seconds) * SECOND)


def _of_rule(rule: "RuleStatus", live: list[LiveWorker]) -> Iterator[tuple[str, str]]:
    if rule.problem:
        yield "stopped", rule.problem
    elif rule.lag > PATIENCE:
        yield "behind", f"An event or a deadline has waited {duration(rule.lag)} for detection"
    if rule.stranded and rule.state == "removed":
        waiting = counted(rule.stranded, "pending firing")
        yield "stranded", f"The rule was removed with {waiting}: `eca install` can put it back"
    elif rule.stranded and live:
        cause = (
            f"No worker has the version of the rule that found {counted(rule.stranded, 'firing')}: "
            "`eca retry --rule` hands them to the current one"
        )
        yield "stranded", cause
    for worker in live:
        for attempts in worker.report.attempts:
            if attempts.rule == rule.rule and attempts.hung + attempts.left_behind:
                yield "hung", _hung(worker, attempts)
    if rule.failing:
        error = (headline(rule.last_error) or "")[:_HEADLINE]
        yield "failing", f"{counted(rule.failing, 'firing')} failing, with retries left: {error}"
    if live and rule.state != "paused" and not rule.stranded and rule.queue_wait > PATIENCE:
        wait = duration(rule.queue_wait)
        yield "queued", f"A due firing has waited {wait}, because the workers' threads are busy"


def _hung(worker: LiveWorker, attempts: LongAttempts) -> str:
    parts = []
    if attempts.hung:
        parts.append(
            f"{counted(attempts.hung, 'attempt')} hung or slow, the oldest for "
            f"{duration(attempts.seconds)} (firing {attempts.firing}), and the rule has no timeout="
        )
    if attempts.left_behind:
        parts.append(f"{counted(attempts.left_behind, 'attempt')} hung past the rule's timeout")
    if attempts.blocked:
        parts.append("it starts no more of this rule until one returns, or it is restarted")
    return f"Worker {worker.id} has " + "; ".join(parts)


def _why_stuck(connection: Connection, live: list[LiveWorker]) -> str:
    leader = next((worker for worker in live if worker.leads), None)
    if leader is None:
        return "no worker leads"
    if pids := reports.blockers(connection, workers.label(leader.id)):
        held_by = ", ".join(map(str, pids))
        return f"worker {leader.id} waits for a lock that is held by Postgres backend {held_by}"
    return leader.report.fault or f"worker {leader.id} leads, and has not finished its round"
