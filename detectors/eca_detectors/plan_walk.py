"""Ways through a plan: a node's operands, expressions, leaves, names and inputs."""

from collections.abc import Iterable, Iterator
from typing import assert_never

from eca_detectors.plan import (
    Aggregate,
    Call,
    Choose,
    Context,
    Expression,
    Having,
    Input,
    Join,
    Kind,
    Leaf,
    Node,
    Once,
    Plan,
    Read,
    RulePlan,
    Scan,
    Sequence,
    Step,
    Ticks,
    Timer,
    Union,
    Window,
)


def operands(node: Node) -> tuple[Node, ...]:
    """The operands whose names the node binds."""
    match node:
        case Leaf() | Ticks():
            return ()
        case Union():
            return node.operands
        case Join():
            return node.left, node.right
        case Sequence():
            return tuple(step.node for step in node.steps if isinstance(step, Step))
        case Scan():
            return tuple(leaf for step in node.steps for leaf in step.leaves)
        case Choose() | Once() | Timer() | Having():
            return (node.operand,)
        case _:
            assert_never(node)


def watched(node: Node) -> tuple[Leaf, ...]:
    """The leaves that the node reads without binding them."""
    match node:
        case Sequence():
            return tuple(step.leaf for step in node.steps if not isinstance(step, Step))
        case Scan():
            return tuple(leaf for step in node.steps for leaf in step.forbidden)
        case Once(until=Leaf() as leaf) | Timer(unless=Leaf() as leaf):
            return (leaf,)
        case Having():
            return tuple(window.leaf for window in windows(node.terms))
        case _:
            return ()


def expressions(node: Node) -> tuple[Expression, ...]:
    """The node's own expressions, other than a leaf's tests."""
    match node:
        case Join() | Scan():
            return node.where
        case Sequence():
            return tuple(term for step in node.steps for term in step.where)
        case Timer():
            return (node.when,)
        case Having():
            return node.terms
        case _:
            return ()


def parts(roots: Iterable[Expression]) -> Iterator[Expression]:
    """The expressions and all their operands."""
    for expression in roots:
        yield expression
        if isinstance(expression, Call):
            yield from parts(expression.operands)


def windows(roots: Iterable[Expression]) -> list[Window]:
    return [
        part.over
        for part in parts(roots)
        if isinstance(part, Aggregate) and isinstance(part.over, Window)
    ]


def descendants(node: Node) -> Iterator[Node]:
    """The node and all below it, watched leaves too."""
    yield node
    for child in (*operands(node), *watched(node)):
        yield from descendants(child)


def selected(rule: RulePlan) -> list[Expression]:
    return [expression for _, expression in rule.values]


def leaves(rule: RulePlan) -> list[Leaf]:
    """Every leaf whose events can affect the rule."""
    found = [node for node in descendants(rule.root) if isinstance(node, Leaf)]
    return found + [window.leaf for window in windows(selected(rule))]


def key_kinds(rule: RulePlan) -> tuple[Kind, ...]:
    return next((leaf.key_kinds for leaf in leaves(rule)), ())


def names(node: Node) -> dict[str, bool]:
    """The names that the node may bind, and for each whether it holds a tuple."""
    if isinstance(node, Leaf | Ticks):
        return {node.name: False}
    if isinstance(node, Scan):
        return {leaf.name: step.repeated for step in node.steps for leaf in step.leaves}
    bound: dict[str, bool] = {}
    for operand in operands(node):
        for name, several in names(operand).items():
            bound[name] = several or bound.get(name, False)
    if isinstance(node, Join) and node.context is Context.CUMULATIVE:
        bound |= dict.fromkeys(names(node.left) if node.ordered else bound, True)
    return bound


def bound_types(node: Node) -> set[str | None]:
    """The types of the events that the node binds; None stands for ticks."""
    if isinstance(node, Leaf):
        return {accept.type for accept in node.accepts}
    if isinstance(node, Ticks):
        return {None}
    return {type_ for operand in operands(node) for type_ in bound_types(operand)}


def event_types(rule: RulePlan) -> set[str]:
    return {accept.type for leaf in leaves(rule) for accept in leaf.accepts}


def inputs(plan: Plan) -> dict[str, tuple[Input, ...]]:
    """For each event type, the inputs that an event table must hold for it."""
    declared: dict[str, dict[str | None, Kind]] = {
        schema.type: dict(schema.fields) for schema in plan.schemas
    }
    found: dict[str, dict[Input, None]] = {type_: {} for type_ in declared}
    for rule in plan.rules:
        for type_, input_ in _reads(rule):
            # Names recur in other parts of a rule, where the field may be of another kind.
            if declared[type_].get(input_.field) in (input_.kind, Kind.JSON):
                found[type_][input_] = None
    return {type_: tuple(wanted) for type_, wanted in found.items()}


def subplan(plan: Plan, rules: Iterable[RulePlan]) -> Plan:
    """The plan of some of the rules, with only the schemas that they need."""
    kept = tuple(rules)
    types = {type_ for rule in kept for type_ in event_types(rule)}
    return Plan(kept, tuple(schema for schema in plan.schemas if schema.type in types))


def _reads(rule: RulePlan) -> Iterator[tuple[str, Input]]:
    nodes = list(descendants(rule.root))
    by_name: dict[str, list[Leaf]] = {}
    for leaf in leaves(rule):
        by_name.setdefault(leaf.name, []).append(leaf)
        for accept in leaf.accepts:
            yield from ((accept.type, input_) for input_ in leaf.key)
            tests = parts(accept.where)
            yield from ((accept.type, part.input) for part in tests if isinstance(part, Read))
    for part in parts([*selected(rule), *(e for node in nodes for e in expressions(node))]):
        match part:
            case Read(previous=True, input=Input() as input_):
                read_from = leaves(rule)
            case Read(name=name, input=input_) | Aggregate(over=str(name), input=Input() as input_):
                read_from = by_name.get(name, [])
            case Aggregate(over=Window(leaf=leaf), input=Input() as input_):
                read_from = [leaf]
            case _:
                continue
        yield from ((accept.type, input_) for leaf in read_from for accept in leaf.accepts)
