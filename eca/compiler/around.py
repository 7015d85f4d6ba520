"""What passes down a pattern as it is compiled, and what comes back up."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from eca.compiler.keys import Keys
from eca.compiler.scope import Bindings
from eca.compiler.sources import Sources
from eca.language.patterns import Key, Pattern
from eca_detectors.errors import RuleError
from eca_detectors.plan import Context, Node


@dataclass(frozen=True, eq=False)
class Around:
    """The nearest `by` and `context`, and what the whole rule shares."""

    sources: Sources
    keys: Keys
    key: Key = ()
    context: Context = Context.ALL

    def inside(self, pattern: Pattern) -> "Around":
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
class Built:
    node: Node
    bindings: Bindings


Build = Callable[[Pattern, Around], Built]
