"""Compiles an expression: resolves its names, and types its operations."""

from collections.abc import Callable, Iterable
from functools import partial

from eca.compiler import arithmetic, functions, predicates
from eca.compiler.aggregates import aggregate, with_default
from eca.compiler.coercion import as_test
from eca.compiler.constants import constant
from eca.compiler.scope import Scope
from eca.language.aggregates import AggregateFunction
from eca.language.expressions import Field, Operation, split
from eca.language.syntax import brief
from eca_detectors.errors import RuleError
from eca_detectors.functions import FUNCTIONS
from eca_detectors.plan import Expression, Op, Terms

_OPERATIONS: dict[str, Callable[..., Expression]] = {
    "+": arithmetic.add,
    "-": arithmetic.subtract,
    "*": arithmetic.multiply,
    "/": arithmetic.divide,
    "negate": partial(arithmetic.signed, Op.NEGATE),
    "abs": partial(arithmetic.signed, Op.ABS),
    "total_seconds": arithmetic.total_seconds,
    "==": partial(predicates.equate, Op.EQUAL),
    "!=": partial(predicates.equate, Op.NOT_EQUAL),
    "is_distinct_from": partial(predicates.equate, Op.DISTINCT),
    "<": partial(predicates.order, Op.LESS),
    "<=": partial(predicates.order, Op.LESS_EQUAL),
    ">": lambda left, right: predicates.order(Op.LESS, right, left),
    ">=": lambda left, right: predicates.order(Op.LESS_EQUAL, right, left),
    "&": lambda *terms: predicates.connect(Op.AND, terms),
    "|": lambda *terms: predicates.connect(Op.OR, terms),
    "~": lambda term: predicates.test(Op.NOT, as_test(term)),
    "is_null": partial(predicates.test, Op.IS_NULL),
    "is_in": predicates.is_in,
    **{function.method: partial(functions.call, op) for op, function in FUNCTIONS.items()},
}


def translate(written: object, scope: Scope) -> Expression:
    match written:
        case Field():
            return scope.read(written)
        case AggregateFunction(default=None):
            return _with_code_in_errors(written, aggregate, written, scope)
        case AggregateFunction():
            value = _with_code_in_errors(written, aggregate, written, scope)
            return _with_code_in_errors(
                written, with_default, value, translate(written.default, scope)
            )
        case Operation():
            operands = [translate(operand, scope) for operand in written.operands]
            return _with_code_in_errors(written, _OPERATIONS[written.operator], *operands)
        case _:
            return constant(written, lambda: scope.labels)


def terms(tests: Iterable[object], scope: Scope) -> Terms:
    """The tests, split at each top-level `&`."""
    written = (term for test in tests for term in split(test, "&"))
    return tuple(_with_code_in_errors(term, as_test, translate(term, scope)) for term in written)


def _with_code_in_errors(
    written: object, make: Callable[..., Expression], *operands: object
) -> Expression:
    try:
        return make(*operands)
    except RuleError as error:
        raise RuleError(f"in {brief(written)}, {error}") from None
