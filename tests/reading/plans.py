"""Small plans built by hand, so that intake is tested without the compiler."""

from eca_detectors.plan import (
    Accept,
    Change,
    EventSchema,
    Input,
    Leaf,
    Plan,
    Read,
    RulePlan,
)


def schema(type_, **fields):
    change = Change("public", *type_.split(".")) if "." in type_ else None
    return EventSchema(type_, tuple(fields.items()), change)


def plan_of(*schemas, reads=None):
    """One rule a type, which selects `reads`, or else all its fields."""
    rules = []
    for each in schemas:
        inputs = [Input(*field) for field in each.fields] if reads is None else reads
        selects = tuple((f"v{i}", Read("e", input_)) for i, input_ in enumerate(inputs))
        rules.append(RulePlan(each.type, Leaf("e", (Accept(each.type),)), selects))
    return Plan(tuple(rules), schemas)


def cells(events, field, kind, **more):
    return events[Input(field, kind, **more).column].to_pylist()
