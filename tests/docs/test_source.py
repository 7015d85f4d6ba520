"""A newcomer can tell what a module or a class is from its name and its first line."""

import ast
from collections import defaultdict

from tests.docs.pages import ROOT, SOURCE, name_of

MODULES = {
    name_of(path): ast.parse(path.read_text(encoding="utf-8"))
    for folder in SOURCE
    for path in (ROOT / folder).rglob("*.py")
}


def test_every_module_says_what_it_is_for():
    assert [name for name, tree in MODULES.items() if not ast.get_docstring(tree)] == [
        "eca/__main__.py"
    ]


def test_only_a_pattern_and_its_plan_node_share_a_name():
    homes = defaultdict(set)
    for module, tree in MODULES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].add(module)
    for name, modules in homes.items():
        folders = sorted(module.rpartition("/")[0] for module in modules)
        assert len(folders) == 1 or folders == ["detectors/eca_detectors/plan", "eca/language"], (
            name
        )
