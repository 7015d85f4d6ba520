"""Holds each operator to `max_state`, and the copies that share its keys to it together."""

from collections.abc import Sequence

from eca_detectors.limits import Limits
from eca_detectors.operators.base import Operator


def check_at_rest(copies: Sequence[Operator], limits: Limits) -> None:
    """While none of the copies is running."""
    if _size(copies) > limits.max_state:
        for copy in copies:
            _sweep(copy)
        limits.check_state(_size(copies))


def check_after_step(
    operator: Operator, copies: Sequence[Operator], swept: dict[object, int], limits: Limits
) -> None:
    """Other copies may be running, on other sections, so each sweeps only itself.

    `swept` belongs to the section, and has the true sizes of those that have.
    """
    if _size(copies) > limits.max_state:
        _sweep(operator)
        swept[operator] = operator.size
        limits.check_state(sum(swept.get(copy, 0) for copy in copies))


def _size(copies: Sequence[Operator]) -> int:
    """It includes what has expired since the last sweep."""
    return sum([copy.size for copy in copies])


def _sweep(operator: Operator) -> None:
    for store in operator.stores.values():
        store.sweep()
