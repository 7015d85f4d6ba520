"""Checks patterns and turns them into a plan: plain data, free of user code."""

from eca.compiler.rules import compile_plan
from eca.compiler.sources import Catalog

__all__ = ["Catalog", "compile_plan"]
