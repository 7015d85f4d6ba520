"""Checks patterns and turns them into a plan: plain data, free of user code."""

from eca.compiler.constants import TRUE
from eca.compiler.predicates import connect, test
from eca.compiler.rules import compile_plan, compile_rule
from eca.compiler.schemas import Catalog, SchemaRegistry
