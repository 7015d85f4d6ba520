"""How the live path stands: its backlog, its workers and each rule."""

from collections import Counter
from dataclasses import dataclass

from eca.live import troubles, watching
from eca.live.needs import Plans
from eca.live.troubles import Trouble
from eca_storage import head, reports, stored_rules, workers
from eca_storage.database import Connection
from eca_storage.stored_rules import SetAside, StoredRule
from eca_storage.workers import LiveWorker

_SHOWN_SET_ASIDE = 3


@dataclass(frozen=True)
class RuleStatus:
    rule: str
    state: str  # "active", "paused", "stopped" or "removed"
    lag: float  # The age, in seconds, of its oldest unread event or overdue deadline.
    state_size: int
    matches: int
    pending: int
    stranded: int  # Pending firings that no live worker can run.
    dead: int
    late: int
    rejected: int
    problem: str | None
    set_aside: list[SetAside]  # The last few late or rejected events.
    failing: int  # Pending firings whose last attempt failed.
    last_error: str | None  # The latest of their errors, with its traceback.
    hung: int  # Attempts that have held a thread for long without a timeout, or past it.
    queue_wait: float  # For how many seconds a due firing has waited for a thread.


@dataclass(frozen=True)
class Status:
    events: int  # All that have ever come to the history.
    inbox: int
    future: int
    workers: list[LiveWorker]
    rules: list[RuleStatus]
    troubles: list[Trouble]  # Those of the whole database come first.
    clock_ahead: float  # Seconds by which the stored clock is ahead of the database's.


def status(connection: Connection) -> Status:
    """A removed rule shows only while it has firings that are pending or dead."""
    stored = stored_rules.load(connection)
    plans = Plans(rule for rule in stored.values() if not rule.removed)
    stops = {name: rule.failure for name, rule in stored.items() if rule.failure}
    stops |= plans.problems(connection)
    warnings = watching.uncaptured(connection, plans)
    backlog = reports.backlog(connection)
    figures = reports.rule_figures(connection)
    set_aside = reports.last_set_aside(connection, _SHOWN_SET_ASIDE)
    live = workers.live(connection)
    clock = reports.clock(connection)
    hung = Counter[str]()
    for attempts in (each for worker in live for each in worker.report.attempts):
        hung[attempts.rule] += attempts.hung + attempts.left_behind
    rules = []
    for name, rule in sorted(stored.items()):
        own = figures[name]
        if rule.removed and not own.pending + own.dead:
            continue
        lag = 0.0 if rule.removed else round(max(own.lag, backlog.age), 3)
        rules.append(
            RuleStatus(
                rule=name,
                state=_state(rule, name in stops),
                problem=stops.get(name) or warnings.get(name),
                set_aside=[event for event in set_aside if event.rule == name],
                hung=hung[name],
                **own._replace(lag=lag, queue_wait=round(own.queue_wait, 3))._asdict(),
            )
        )
    events = head.read(connection).seq
    found = troubles.of_database(connection, live, clock)
    found += [each for rule in rules for each in troubles.of_rule(rule, live)]
    ahead = round(max(clock.ahead, 0), 3)
    return Status(events, backlog.inbox, backlog.future, live, rules, found, ahead)


def _state(rule: StoredRule, stopped: bool) -> str:
    if rule.removed:
        return "removed"
    return "stopped" if stopped else "paused" if rule.paused else "active"
