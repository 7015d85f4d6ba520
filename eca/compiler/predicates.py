"""Types the comparisons and logical operations."""

from collections.abc import Sequence
from decimal import Decimal

from eca.compiler.coercion import as_test, comparable, read_as
from eca.compiler.constants import exactly, json_constant
from eca_detectors.errors import RuleError
from eca_detectors.plan import NUMBERS, TEXTS, Call, Constant, Expression, Kind, Op


def test(op: Op, *operands: Expression) -> Expression:
    return Call(op, Kind.BOOL, operands)


def connect(op: Op, terms: Sequence[Expression]) -> Expression:
    """AND or OR of the terms, as a balanced tree: a long chain would nest too deep."""
    if len(terms) == 1:
        return as_test(terms[0])
    half = len(terms) // 2
    return test(op, connect(op, terms[:half]), connect(op, terms[half:]))


def equate(op: Op, left: Expression, right: Expression) -> Expression:
    return test(op, *comparable(left, right))


def order(op: Op, left: Expression, right: Expression) -> Expression:
    if any(isinstance(value, Constant) and value.value is None for value in (left, right)):
        raise RuleError("nothing is less or greater than None: use .is_null()")
    if left.kind is not Kind.JSON or right.kind is not Kind.JSON:
        return test(op, *comparable(left, right))
    if isinstance(left, Constant) or isinstance(right, Constant):
        raise RuleError("JSON objects and arrays have no order: compare one of their members")
    kinds = (Kind.DECIMAL, Kind.TEXT)
    return test(Op.COALESCE, *(test(op, read_as(left, k), read_as(right, k)) for k in kinds))


def is_in(value: Expression, *members: Expression) -> Expression:
    if not members:
        # False even for null, as in SQL; and it still mentions the value's names.
        return test(Op.AND, test(Op.IS_NULL, value), test(Op.NOT, test(Op.IS_NULL, value)))
    constants = [m for m in members if isinstance(m, Constant) and m.value is not None]
    terms = _among(value, constants) if constants else []
    terms += [equate(Op.EQUAL, value, m) for m in members if not isinstance(m, Constant)]
    if Constant(Kind.TEXT, None) in members:
        terms.append(test(Op.EQUAL, value, Constant(value.kind, None)))
    return connect(Op.OR, terms)


def _among(value: Expression, members: list[Constant]) -> list[Expression]:
    """IN takes constants of the value's own kind, and JSON is read once for each kind."""
    groups: dict[Expression, dict[Constant, None]] = {}
    mixed = value.kind is Kind.JSON and len({_family(member.kind) for member in members}) > 1
    for member in members:
        read, written = comparable(value, _as_json(member) if mixed else member)
        assert isinstance(written, Constant)
        group = groups.setdefault(read, {})
        if read.kind not in NUMBERS:
            group[Constant(read.kind, written.value)] = None
        elif equal := exactly(written, read.kind):
            group[equal] = None
    return [
        # Where no member can be equal, the answer is still null for null.
        test(Op.IN, read, *sorted(group, key=repr)) if group else test(Op.LESS, read, read)
        for read, group in groups.items()
    ]


def _family(kind: Kind) -> Kind:
    return Kind.DECIMAL if kind in NUMBERS else Kind.TEXT if kind in TEXTS else kind


def _as_json(member: Constant) -> Constant:
    match _family(member.kind):
        case Kind.DECIMAL:
            return json_constant(Decimal(str(member.value)))
        case Kind.BOOL:
            return json_constant(bool(member.value))
        case Kind.TEXT:
            return json_constant(member.value)
    return member
