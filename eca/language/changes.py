"""Leaves for changes to a table's rows."""

from collections.abc import Callable
from typing import ClassVar

from eca.language.expressions import Expression, Field, Fields, Named
from eca.language.leaves import Leaf
from eca.language.patterns import checked_tests
from eca.language.syntax import Verbatim, brief, call
from eca.language.tables import Table, change_type, table_of
from eca_detectors.errors import RuleError
from eca_detectors.plan import SELF


class ChangeLeaf(Leaf):
    operations: ClassVar[tuple[str, ...]]
    table: Table

    def __init__(self, table: object) -> None:
        found = table_of(table)
        name = change_type(found.schema, found.name, self._verb())
        self._set(table=found, names=(name,))

    @classmethod
    def _verb(cls) -> str:
        return cls.operations[0]

    def _source_code(self, full: bool) -> str:
        return f"{type(self).__name__}({self.table.code})"


class Insert(ChangeLeaf):
    """Each row inserted into a table: a SQLAlchemy mapped class or `Table`, or a name."""

    operations = ("insert",)


class Delete(ChangeLeaf):
    """Each row deleted from a table. Its fields are the old row's."""

    operations = ("delete",)


class Truncate(ChangeLeaf):
    """Each `TRUNCATE` of a table. It has no fields."""

    operations = ("truncate",)


class Update(ChangeLeaf):
    """Each updated row; with `columns`, only those where one of them really changed."""

    operations = ("update",)
    columns: tuple[str, ...]

    def __init__(self, table: object, *columns: str) -> None:
        super().__init__(table)
        for column in columns:
            if not isinstance(column, str):
                raise RuleError(
                    f"Update takes column names, as in Update(t, 'a', 'b'), not {brief(column)}"
                )
        self._set(columns=columns)

    def _source_code(self, full: bool) -> str:
        return call("Update", full, Verbatim(self.table.code), *self.columns)


class ConditionRow(Named):
    """The row that the condition of `Enters` or `Leaves` tests, before and after the change."""

    @property
    def binding(self) -> str:
        return SELF

    def __getitem__(self, column: str) -> Field:
        return Fields(self)[column]

    def reference(self, full: bool) -> str:
        return "row"

    def code(self, full: bool) -> str:
        return "row"


class Transition(ChangeLeaf):
    test: Expression | None
    equal: tuple[tuple[str, object], ...]

    def __init__(
        self,
        table: object,
        cond: Callable[[ConditionRow], Expression] | None = None,
        /,
        **equal: object,
    ) -> None:
        super().__init__(table)
        name = type(self).__name__
        if not (callable(cond) or (cond is None and equal)):
            raise RuleError(
                f"{name} needs a condition: keywords, as in {name}(t, status='open'), or a "
                f"function, as in {name}(t, lambda row: row['total'] > 100)"
            )
        test = (
            None
            if cond is None
            else checked_tests(f"{name}'s function", (cond(ConditionRow()),))[0]
        )
        self._set(test=test, equal=tuple(equal.items()))

    @property
    def condition(self) -> list[Expression]:
        """The terms that a row must pass."""
        terms = [ConditionRow()[column] == value for column, value in self.equal]
        return terms if self.test is None else [self.test, *terms]

    def _source_code(self, full: bool) -> str:
        test = [] if self.test is None else [Verbatim(f"lambda row: {self.test.code(full)}")]
        return call(type(self).__name__, full, Verbatim(self.table.code), *test, **dict(self.equal))


class Enters(Transition):
    """A change after which the row passes the condition, and before which it did not."""

    operations = ("insert", "update")

    @classmethod
    def _verb(cls) -> str:
        return "enters"


class Leaves(Transition):
    """A change before which the row passed the condition, and after which it does not."""

    operations = ("update", "delete")

    @classmethod
    def _verb(cls) -> str:
        return "leaves"
