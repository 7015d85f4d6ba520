"""How the live path stands: its backlog, its workers and each rule."""

from dataclasses import dataclass

from eca.live import watching
from eca.live.needs import Plans
from eca_storage import head, reports, stored_rules, workers
from eca_storage.database import Connection
from eca_storage.stored_rules import SetAside, StoredRule
from eca_storage.workers import LiveWorker

_SHOWN_SET_ASIDE = 3


@dataclass(frozen=True)
class RuleStatus:
    rule: str
    state: str  # "active", "paused", "stopped" or "removed"
    lag: float  # The age, in seconds, of the oldest event that it has yet to read.
    state_size: int
    matches: int
    pending: int
    stranded: int  # Pending firings that no live worker can run.
    dead: int
    late: int
    rejected: int
    problem: str | None
    set_aside: list[SetAside]  # The last few late or rejected events.


@dataclass(frozen=True)
class Status:
    events: int  # All that have ever come to the history.
    inbox: int
    future: int
    workers: list[LiveWorker]
    rules: list[RuleStatus]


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
    rules = []
    for name, rule in sorted(stored.items()):
        own = figures[name]
        if rule.removed and not own.pending + own.dead:
            continue
        lag = 0.0 if rule.removed else round(max(own.lag, backlog.inbox_age), 3)
        rules.append(
            RuleStatus(
                rule=name,
                state=_state(rule, name in stops),
                problem=stops.get(name) or warnings.get(name),
                set_aside=[event for event in set_aside if event.rule == name],
                **own._replace(lag=lag)._asdict(),
            )
        )
    events = head.read(connection).seq
    return Status(events, backlog.inbox, backlog.future, workers.live(connection), rules)


def _state(rule: StoredRule, stopped: bool) -> str:
    if rule.removed:
        return "removed"
    return "stopped" if stopped else "paused" if rule.paused else "active"
