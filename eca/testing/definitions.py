"""Rules as the worker would install them."""

from collections.abc import Iterable

from eca.compiler import Catalog
from eca.live.definitions import define
from eca.rules import Rule
from eca_detectors.plan import Plan
from eca_detectors.plan import format as plan_format


def plans_and_slacks(
    rules: Iterable[Rule], catalog: Catalog
) -> tuple[dict[str, Plan], dict[str, int]]:
    definitions, errors = define(rules, catalog)
    for error in errors.values():
        raise error
    plans = {each.name: plan_format.loads(each.plan) for each in definitions}
    return plans, {each.name: each.slack for each in definitions}
