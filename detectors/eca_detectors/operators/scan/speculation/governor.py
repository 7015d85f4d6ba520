"""Decides for `auto` whether to speculate, by timing both ways on the work in hand.

Whether it wins depends on the rule, the data and on cores being free, none of which is known
beforehand. So now and then the other way gets a trial, seldom enough that a bad one costs little.
"""

_WORTHWHILE_CALL = 0.0005
_WORTHWHILE_RUN = 0.000_008
"""In seconds. With less, starting threads or handing out pieces would eat the gain."""

_FIRST_TRIAL = 0.03
_TRIAL_CALLS = 3
_TRIAL_SHARE = 1 / 50
_MARGIN = 0.9
_SMOOTHING = 0.3


class Governor:
    def __init__(self) -> None:
        self.speculates = False
        self._usual_cost = 0.0  # seconds a row, the way that has won
        self._until_trial = _FIRST_TRIAL  # seconds
        self._trial: list[tuple[int, float]] | None = None  # each call's rows and seconds

    def observe(self, rows: int, runs: int, seconds: float) -> None:
        """Of one call, made the way that `speculates` said. `rows` are those that runs have read,
        not counting in vain, which is the same measure of work either way."""
        if not rows:
            return
        if self._trial is not None:
            self._trial.append((rows, seconds))
            if len(self._trial) == _TRIAL_CALLS:
                self._judge(self._trial[1:])  # The first may have had to load a kernel.
        elif self.speculates or seconds >= max(_WORTHWHILE_CALL, runs * _WORTHWHILE_RUN):
            weight = _SMOOTHING if self._usual_cost else 1
            self._usual_cost += weight * (seconds / rows - self._usual_cost)
            self._until_trial -= seconds
            if self._until_trial <= 0:
                self.speculates, self._trial = not self.speculates, []

    def _judge(self, calls: list[tuple[int, float]]) -> None:
        rows, seconds = map(sum, zip(*calls, strict=True))
        if seconds / rows < self._usual_cost * (_MARGIN if self.speculates else 1 / _MARGIN):
            self._usual_cost = seconds / rows
        else:
            self.speculates = not self.speculates
        self._trial, self._until_trial = None, seconds / len(calls) * _TRIAL_CALLS / _TRIAL_SHARE
