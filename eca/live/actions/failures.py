"""Records and logs failed attempts, and schedules their retries."""

import logging
import random
from collections.abc import Iterable

from eca.live.actions.attempt import Attempt, AttemptResult
from eca.live.tracebacks import error_text, headline
from eca_detectors.errors import EcaError
from eca_storage import lanes, workers
from eca_storage.database import Connection
from eca_storage.lanes import DeadFiring

logger = logging.getLogger(__name__)

_LONGEST_BACKOFF = 3600.0  # seconds


def _with_safe_traceback(record: logging.LogRecord) -> bool:
    """Sets the text that log formatters print to one without passwords, of bounded length."""
    if record.exc_info and record.exc_info[1]:
        record.exc_text = error_text(record.exc_info[1])
    return True


logger.addFilter(_with_safe_traceback)


def record(connection: Connection, worker: str, attempt: Attempt, backoff: float) -> None:
    rule, firing = attempt.runnable.rule.name, attempt.firing
    fields = {"rule": rule, "firing": firing.id}
    if attempt.needs_ending:
        workers.end_transactions(connection, workers.label(worker, firing.id), attempt.xid)
    if attempt.result is AttemptResult.INTERRUPTED:
        message = "firing %s of rule %s has lost its connection"
        logger.warning(message, firing.id, rule, extra=fields)
        log_deaths(lanes.record_interruptions(connection, [firing.id]))
    elif attempt.result is not AttemptResult.LEFT and attempt.error is not None:
        text, delay = error_text(attempt.error), _retry_delay(attempt, backoff)
        if not lanes.record_failure(connection, firing, text, attempt.cause, delay):
            return
        if delay is None:
            _log_death(DeadFiring(firing.id, rule, headline(text) or ""), attempt.error)
        else:
            message = "firing %s of rule %s has failed, and runs again in %.1f s"
            logger.warning(message, firing.id, rule, delay, exc_info=attempt.error, extra=fields)


def log_deaths(deaths: Iterable[DeadFiring]) -> None:
    """Logs firings that died of too many interruptions, and so have no exception."""
    for death in deaths:
        _log_death(death, EcaError(death.error))


def _log_death(death: DeadFiring, error: BaseException) -> None:
    fields = {"rule": death.rule, "firing": death.id}
    logger.error("firing %s of rule %s is dead: %s", *death, exc_info=error, extra=fields)


def _retry_delay(attempt: Attempt, backoff: float) -> float | None:
    earlier = attempt.firing.attempts
    if attempt.result is AttemptResult.REFUSED or earlier >= attempt.runnable.rule.retries:
        return None
    return min(backoff * 2.0 ** min(earlier, 60), _LONGEST_BACKOFF) * random.uniform(0.75, 1.25)
