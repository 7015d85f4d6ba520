"""Finds a worker's hung attempts and blocked threads, for its status report and /health."""

from eca.live.actions import thread_usage
from eca.live.actions.attempt import Attempt
from eca.live.actions.dispatcher import Dispatcher
from eca.live.status import duration
from eca_storage.workers import LongAttempts


def long_attempts(dispatcher: Dispatcher) -> list[LongAttempts]:
    running, left_behind = dispatcher.pool.attempts()
    usage = dispatcher.pool.usage()
    hung = [each for each in running if _is_hung(each) and each.runnable.rule.timeout is None]
    stuck = [each for each in left_behind if _is_stuck(each) or usage.is_blocked(_rule(each))]
    found = []
    for rule in sorted({_rule(each) for each in (*hung, *stuck)}):
        own = [each for each in hung if _rule(each) == rule]
        oldest = max(own, key=lambda each: each.age, default=None)
        found.append(
            LongAttempts(
                rule=rule,
                hung=len(own),
                seconds=round(oldest.age, 3) if oldest else 0,
                firing=oldest.firing.id if oldest else None,
                left_behind=sum(_rule(each) == rule for each in stuck),
                blocked=usage.is_blocked(rule),
            )
        )
    return found


def fault(dispatcher: Dispatcher, concurrency: int) -> str | None:
    """Returns why some actions cannot run in this worker, if a restart would fix that."""
    running, left_behind = dispatcher.pool.attempts()
    usage = dispatcher.pool.usage()
    if lost := sorted(dispatcher.without_loop):
        return f"its event loop is closed, so it cannot run rule {lost[0]}"
    if waits := [each.age for each in running if each.waits_for_loop and _is_hung(each)]:
        wait = duration(max(waits))
        return f"an async action has waited {wait} for the event loop, which is blocked or stopped"
    if blocked := sorted(filter(usage.is_blocked, map(_rule, left_behind))):
        return (
            f"rule {blocked[0]} has {thread_usage.MAX_LEFT_BEHIND} attempts hung past its "
            "timeout, and gets no more threads"
        )
    if sum(map(_is_hung, running)) >= concurrency + thread_usage.SPARE_THREADS:
        return f"all its action threads have been busy for more than {duration(thread_usage.HUNG)}"
    return None


def _rule(attempt: Attempt) -> str:
    return attempt.runnable.rule.name


def _is_hung(attempt: Attempt) -> bool:
    return attempt.age > thread_usage.HUNG


def _is_stuck(attempt: Attempt) -> bool:
    """Whether a cancelled attempt runs on. Most return at once, as their next statement fails."""
    return attempt.age > (attempt.runnable.rule.timeout or 0) / 1e6 + thread_usage.SLOW
