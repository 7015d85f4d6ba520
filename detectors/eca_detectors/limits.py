"""How large a rule's state and output may grow before the rule is stopped."""

from dataclasses import dataclass

from eca_detectors.errors import EcaError, LimitError


@dataclass(frozen=True)
class Limits:
    max_state: int = 10_000_000  # entries of one operator
    max_matches: int = 20_000_000  # of one rule, or one operator's results, in one call

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not isinstance(value, int) or value < 1:
                raise EcaError(f"{name} must be a whole number of at least 1, not {value!r}")

    def check_state(self, entries: int) -> None:
        if entries > self.max_state:
            raise LimitError(
                f"it holds more than {self.max_state:,} waiting entries; bound it with `within`, "
                "narrow it with `where`, or raise `max_state`"
            )

    def check_matches(self, count: int) -> None:
        if count > self.max_matches:
            raise LimitError(
                f"it gives more than {self.max_matches:,} results at once; narrow it with `by`, "
                "`within`, `First` or `Last`, push fewer events at a time, or raise `max_matches`"
            )
