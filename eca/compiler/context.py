"""What the compiler passes down a pattern, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from eca.compiler.keys import RuleKeys
from eca.compiler.schemas import SchemaRegistry
from eca.compiler.scope import Bindings
from eca.language.patterns import Key, Pattern
from eca_detectors.errors import RuleError
from eca_detectors.plan import Context, Node


@dataclass(frozen=True, eq=False)
class CompileContext:
    """The nearest `by` and `context`, and what the whole rule shares."""

    schemas: SchemaRegistry
    keys: RuleKeys
    key: Key = ()
    context: Context = Context.ALL

    def inside(self, pattern: Pattern) -> "CompileContext":
        by, context = pattern.modifiers.by, pattern.modifiers.context
        if by is None and context is None:
            return self
        return replace(self, key=self.key if by is None else by, context=context or self.context)

    def refuse_context(self, operator: str, instead: str) -> None:
        if self.context is not Context.ALL:
            raise RuleError(
                f".context({self.context.name}) reaches a {operator}, which has no contexts: give "
                f"context= to the Before or And itself, put .context(ALL) on the {operator}, "
                f"or {instead}"
            )


@dataclass(frozen=True)
class CompiledPattern:
    node: Node
    bindings: Bindings


Build = Callable[[Pattern, CompileContext], CompiledPattern]
