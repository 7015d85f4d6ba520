"""Decides for `auto` whether to speculate, by timing both ways on the work in hand.

Whether it wins depends on the rule, the data and on cores being free, none of which is known
beforehand. So now and then the other way gets a trial, seldom enough that a bad one costs little.
"""

_WORTHWHILE_CALL = 0.0005
_WORTHWHILE_RUN = 0.000_008
"""In seconds. With less, starting threads or handing out pieces would eat the gain."""

_FIRST_TRIAL = 0.03
_TRIAL_CALLS = 2
_TRIAL_SHARE = 1 / 50
_MARGIN = 0.9
_SMOOTHING = 0.3


class Governor:
    def __init__(self) -> None:
        self.speculates = False
        self._usual_cost = 0.0  # seconds an event, the way that has won
        self._until_trial = _FIRST_TRIAL  # seconds
        self._trial: list[tuple[float, float]] | None = None  # each call's cost and seconds

    def observe(self, events: int, runs: int, seconds: float) -> None:
        """Of one call, made the way that `speculates` said."""
        if not events or seconds < max(_WORTHWHILE_CALL, runs * _WORTHWHILE_RUN):
            # Speculation shortens both, so it is given up only when they are far too short.
            if self.speculates and seconds < _WORTHWHILE_CALL / 4:
                self.speculates, self._trial, self._until_trial = False, None, _FIRST_TRIAL
            if not (events and (self.speculates or self._trial is not None)):
                return
        cost = seconds / events
        if self._trial is not None:
            self._trial.append((cost, seconds))
            if len(self._trial) == _TRIAL_CALLS:
                self._judge(*min(self._trial))
            return
        self._usual_cost += (cost - self._usual_cost) * (_SMOOTHING if self._usual_cost else 1)
        self._until_trial -= seconds
        if self._until_trial <= 0:
            self.speculates, self._trial = not self.speculates, []

    def _judge(self, cost: float, seconds: float) -> None:
        """By the trial's best call, since the first may have had to load a kernel."""
        handicap = _MARGIN if self.speculates else 1 / _MARGIN
        if cost < handicap * self._usual_cost:
            self._usual_cost = cost
        else:
            self.speculates = not self.speculates
        self._trial, self._until_trial = None, _TRIAL_CALLS * seconds / _TRIAL_SHARE
