"""The project's Markdown pages, taken apart."""

import inspect
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
SOURCE = ("eca", "detectors", "storage", "migrations", "spark_bridge")
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])

_FENCE = re.compile(r"^(<!-- not run -->\n+)?( *)```(\w*)\n(.*?)^\2```$", re.M | re.S)


class Block(NamedTuple):
    line: int
    text: str
    is_run: bool


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    return [
        Block(text.count("\n", 0, found.start(4)), inspect.cleandoc("\n" + found[4]), not found[1])
        for found in _FENCE.finditer(text)
        if found[3] in languages
    ]


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def run_python(page, monkeypatch, **given):
    """Top to bottom, as one module. A traceback points into the page."""
    module = ModuleType(f"page_{page.stem}")
    vars(module).update(given)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks(page, "python"):
        code = compile("\n" * block.line + block.text, str(page), "exec")
        if block.is_run:
            exec(code, vars(module))
    return module


def run_tests(module, request):
    """Calls the tests that a page defines, with their fixtures."""
    for name, test in list(vars(module).items()):
        if name.startswith("test_"):
            test(*map(request.getfixturevalue, inspect.signature(test).parameters))
