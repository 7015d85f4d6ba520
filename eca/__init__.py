"""Event-Condition-Action rules over Postgres row changes and application events."""

from eca_detectors.errors import EcaError, EventError, LimitError, RuleError, SnapshotError

__all__ = ["EcaError", "EventError", "LimitError", "RuleError", "SnapshotError"]
