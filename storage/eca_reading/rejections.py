"""Which rules an event is rejected for: only those that would reject it if they ran alone."""

from collections.abc import Hashable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from eca_detectors.plan import Plan
from eca_reading.fields import shapes_of
from eca_reading.history import Rejected, from_history


def fields_checked(plan: Plan) -> Hashable:
    """Equal for plans that reject the same events."""
    return frozenset((type_, frozenset(shape.fields)) for type_, shape in shapes_of(plan).items())


def alike_in_rejections(
    rows: pa.Table, rejected: Sequence[Rejected], plans: Mapping[str, Plan]
) -> list[dict[str, list[Rejected]]]:
    """Each rule's own rejections, in sets of rules that reject the same events, the largest first.

    `rejected` is what `from_history` gave for all rules together, and `plans` has each one's own.
    """
    suspects = rows.filter(pc.is_in(rows["seq"], pa.array([each.seq for each in rejected])))
    by_fields: dict[object, list[Rejected]] = {}
    by_seqs: dict[object, dict[str, list[Rejected]]] = {}
    for rule, plan in plans.items():
        if (read := fields_checked(plan)) not in by_fields:
            by_fields[read] = [
                e for e in from_history(suspects, plan)[1] if e.type in shapes_of(plan)
            ]
        own = by_fields[read]
        by_seqs.setdefault(tuple(each.seq for each in own), {})[rule] = own
    return sorted(by_seqs.values(), key=len, reverse=True)
