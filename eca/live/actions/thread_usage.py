"""Decides which rules may take an action thread, so that none can keep the others from running.

`concurrency` attempts run at a time. Slow or hung attempts could come to hold all those threads.
While they do, each other rule may use half of the spare threads that are free, so that some are
left even if it hangs too.
"""

from collections import Counter
from collections.abc import Mapping

SLOW = 1.0
"""Seconds after which an attempt no longer keeps quick rules waiting."""

HUNG = 10.0
"""Seconds after which it does not keep slow rules waiting either, and shows in the status."""

SPARE_THREADS = 8

MAX_LEFT_BEHIND = 32
"""A rule with so many threads stuck past its timeout gets no more. Python cannot end them."""


class ThreadUsage:
    """A snapshot of which rules hold the action threads, and for how long."""

    def __init__(
        self,
        concurrency: int,
        ages: list[tuple[str, float]],  # The rule and the age of each running attempt.
        left_behind: Counter[str],
        seconds_each: Mapping[str, float],
    ) -> None:
        self.running = Counter(rule for rule, _ in ages)
        self._concurrency = concurrency
        self._ages = ages
        self._left_behind = left_behind
        self._seconds_each = seconds_each
        # If one attempt of a rule is slow, its newer ones count as slow too.
        self._slow_rules = {rule for rule, age in ages if age > SLOW} | left_behind.keys()
        self._slow = sum(self.running[rule] for rule in self._slow_rules)

    @property
    def is_quiet(self) -> bool:
        """Whether all running attempts are slow ones, so that none will end soon."""
        return self._slow == len(self._ages)

    @property
    def is_clogged(self) -> bool:
        """Whether slow attempts hold all the ordinary threads."""
        return self._slow >= self._concurrency

    def is_blocked(self, rule: str) -> bool:
        return self._left_behind[rule] >= MAX_LEFT_BEHIND

    def may_start(self, rule: str) -> bool:
        if self.is_blocked(rule):
            return False
        return len(self._ages) < self._concurrency or self.running[rule] < self.spare_share(rule)

    def spare_share(self, rule: str) -> int:
        """How many attempts the rule may run at once while others hold the ordinary threads."""
        others = len(self._ages) - self.running[rule]
        half = (self._concurrency + SPARE_THREADS - others + 1) // 2
        if self._seconds_each.get(rule, 0) > SLOW:  # `concurrency` is meant to limit just these.
            return min(half, sum(age > HUNG for _, age in self._ages) >= self._concurrency)
        if not self.is_clogged:
            return 0
        return min(half, 1 if rule in self._slow_rules else self._concurrency)
