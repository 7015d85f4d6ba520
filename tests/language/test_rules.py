"""`Rules`, and finding them from the command line's RULES."""

import sys

import pytest

from eca import Delete, EventType, RuleError, Rules
from eca.cli.rules_loader import load_rules

A = EventType("a", x=int)
RULES = "import eca\n{0} = eca.Rules()\n{0}.add(eca.EventType('a'), name='in {0}')\n"


def test_a_rule_takes_its_name_from_its_action():
    rules = Rules()

    @rules.on(A, slack="2s", priority=3, timeout=1)
    def notify(match):
        return match

    rule = rules["notify"]
    assert (rule.action, rule.slack, rule.timeout, rule.priority) == (notify, 2_000_000, 10**6, 3)
    assert list(rules) == [rule]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "taken"}, "two rules are named 'taken'"),
        ({"action": lambda match: None}, "needs name="),
        ({"name": "a\nb"}, "printable"),
        ({"name": "r", "when": A["x"] > 1}, "rule 'r': when= .*having"),
        ({"name": "r", "slack": "soon"}, "rule 'r': 'soon' is not a duration"),
        ({"name": "r", "retries": -1}, "retries="),
        ({"name": "r", "timeout": 0}, "above zero"),
        ({"name": "r", "coupling": "now"}, "'immediate' or 'deferred'"),
    ],
)
def test_a_bad_rule_is_refused_and_not_kept(options, message):
    rules = Rules()
    rules.add(A, name="taken")
    with pytest.raises(RuleError, match=message):
        rules.add(A, **options)
    assert len(rules) == 1


def test_only_a_change_can_be_forbidden():
    rules = Rules()
    rules.forbid(Delete("ledger"), "The ledger is append-only")
    with pytest.raises(RuleError, match="one change to a table"):
        rules.forbid(A, "no")
    assert [each.message for each in rules.prohibitions] == ["The ledger is append-only"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files in a fresh working directory, and forgets their modules afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)

    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("target", "found"),
    [
        ("shop_app/alerts.py", "in rules"),
        ("shop_app.alerts", "in rules"),
        ("shop_app.alerts:extra", "in extra"),
        ("shop_app/alerts.py:extra", "in extra"),
        ("loose/my-rules.py", "in only"),
        ("loose/email.py", "in mail"),
    ],
)
def test_rules_are_found_in_files_and_modules(project, target, found):
    project(
        {
            "shop_app/__init__.py": "",
            "shop_app/shared.py": RULES.format("extra"),
            "shop_app/alerts.py": "from .shared import extra\n" + RULES.format("rules"),
            "loose/neighbour_of_rules.py": "",
            "loose/my-rules.py": "import neighbour_of_rules\n" + RULES.format("only"),
            "loose/email.py": RULES.format("mail"),
        }
    )
    assert [rule.name for rule in load_rules(target)] == [found]


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ("", "absent.py", "there is no file absent.py"),
        ("", "absent.module", "there is no module absent.module"),
        ("", "mine.py", "holds no Rules"),
        (RULES.format("a") + RULES.format("b"), "mine.py", "several Rules: name mine.py:a or"),
        (RULES.format("a"), "mine:b", "no Rules called b"),
        ("\ndef broken(:", "mine.py", r"mine.py:2: "),
        ("import absent_library", "mine", r"mine.py:1: ModuleNotFoundError"),
        (
            "import eca\n\nbool(eca.EventType('a').time)",
            "mine.py",
            r"mine.py:3: a.time has no truth",
        ),
    ],
)
def test_a_failure_to_load_says_where(project, text, target, message):
    project({"mine.py": text})
    with pytest.raises(RuleError, match=message):
        load_rules(target)
