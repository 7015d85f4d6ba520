"""Operators that combine, choose among, or delay the occurrences of other patterns."""

from typing import ClassVar

from eca.language.durations import Duration
from eca.language.leaves import Leaf, checked_leaf
from eca.language.patterns import Part, Pattern, checked_context, checked_pattern
from eca.language.syntax import call, given
from eca_detectors.errors import RuleError
from eca_detectors.plan import Context, Pick


class Or(Pattern):
    """The occurrences of all the operands. Several of them may bind the same name."""

    operands: tuple[Pattern, ...]

    def __init__(self, *operands: Pattern) -> None:
        if not operands:
            raise RuleError("Or needs operands: write Or(x, y)")
        self._set(operands=tuple(checked_pattern("Or", operand) for operand in operands))
        self._hold(*operands)

    def _bare_code(self, full: bool) -> str:
        return call("Or", full, *self.operands)


class JoinPattern(Pattern):
    operands: tuple[Pattern, ...]
    within: Duration | None
    own_context: Context | None

    def __init__(
        self, *operands: Pattern, within: Duration | None = None, context: Context | None = None
    ) -> None:
        name = type(self).__name__
        if len(operands) < 2:
            raise RuleError(f"{name} needs two operands: write {name}(x, y)")
        self._set(
            operands=tuple(checked_pattern(name, operand) for operand in operands),
            within=within,
            own_context=None if context is None else checked_context(context),
        )
        self._hold(*operands, levels=len(operands) - 1)

    def _bare_code(self, full: bool) -> str:
        options = given(within=self.within, context=self.own_context)
        return call(type(self).__name__, full, *self.operands, **options)


class And(JoinPattern):
    """All the operands, in any order. The context says which occurrences pair."""


class Before(JoinPattern):
    """`x`, and at a later time `y`. The context says which occurrences pair."""

    def __init__(
        self, x: Pattern, y: Pattern, within: Duration | None = None, context: Context | None = None
    ) -> None:
        if isinstance(within, Part):
            raise RuleError("Before takes two operands: for more, nest it or use Seq(x, y, z)")
        super().__init__(x, y, within=within, context=context)


class Selector(Pattern):
    pick: ClassVar[Pick]
    operand: Pattern
    within: Duration | None
    per: Duration | None
    tz: str | None

    def __init__(
        self,
        x: Pattern,
        *,
        within: Duration | None = None,
        per: Duration | None = None,
        tz: str | None = None,
    ) -> None:
        self._set(operand=checked_pattern(type(self).__name__, x), within=within, per=per, tz=tz)
        self._hold(x)

    def _bare_code(self, full: bool) -> str:
        options = given(within=self.within, per=self.per, tz=self.tz)
        return call(type(self).__name__, full, self.operand, **options)


class First(Selector):
    """The oldest of a step's candidates; or the first per key, in each period or ever."""

    pick = Pick.FIRST


class Last(Selector):
    """The newest of a step's candidates; or the last per key, in each period or ever."""

    pick = Pick.LAST


class Each(Selector):
    """All of a step's candidates; as the last step of a `Scan`, every event that fits it."""

    pick = Pick.EACH


class Not(Part):
    """A step of `Seq` or `Scan` at which the leaf must not occur."""

    leaf: Leaf
    within: Duration | None

    def __init__(self, leaf: Leaf, within: Duration | None = None) -> None:
        self._set(leaf=checked_leaf("Not", leaf), within=within)

    def code(self, full: bool) -> str:
        return call("Not", full, self.leaf, **given(within=self.within))


class Seq(Pattern):
    """Steps in order, found by looking back from each occurrence of the last. Consumes nothing."""

    steps: tuple[Pattern | Not, ...]
    within: Duration | None

    def __init__(self, *steps: Pattern | Not, within: Duration | None = None) -> None:
        if not [checked_pattern("Seq", step) for step in steps if not isinstance(step, Not)]:
            raise RuleError("Seq needs a step that is not a Not: write Seq(x, Not(y), within=...)")
        self._set(steps=steps, within=within)
        self._hold(*steps)

    def _bare_code(self, full: bool) -> str:
        return call("Seq", full, *self.steps, **given(within=self.within))


class Once(Pattern):
    """One occurrence of `x` per key, then none until `cooldown` has passed or `until` occurs."""

    operand: Pattern
    cooldown: Duration | None
    until: Leaf | None

    def __init__(
        self, x: Pattern, cooldown: Duration | None = None, until: Leaf | None = None
    ) -> None:
        until = None if until is None else checked_leaf("until=", until)
        self._set(operand=checked_pattern("Once", x), cooldown=cooldown, until=until)
        self._hold(x)

    def _bare_code(self, full: bool) -> str:
        return call("Once", full, self.operand, **given(cooldown=self.cooldown, until=self.until))


class At(Pattern):
    """A timer per key: `x` sets it to `when` and occurs again then, unless `unless` clears it."""

    operand: Pattern
    when: object
    unless: Leaf | None

    def __init__(self, x: Pattern, when: object, unless: Leaf | None = None) -> None:
        unless = None if unless is None else checked_leaf("unless=", unless)
        self._set(operand=checked_pattern("At", x), when=when, unless=unless)
        self._hold(x)

    def _bare_code(self, full: bool) -> str:
        return call("At", full, self.operand, self.when, **given(unless=self.unless))
