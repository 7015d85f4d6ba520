"""Plans as versioned JSON, and the canonical hashes that identify their parts.

A field at its default is left out, so adding a field changes neither stored plans nor hashes.
"""

import dataclasses
import hashlib
import json
from enum import Enum
from typing import Any

from eca_detectors.errors import RuleError
from eca_detectors.plan import Plan, RulePlan, base, kinds, nodes, rules

VERSION = 1

# A class's name is its tag in stored plans and in hashes, so none may be renamed.
_CLASSES: dict[str, Any] = {
    name: value
    for module in (base, kinds, nodes, rules)
    for name, value in vars(module).items()
    if isinstance(value, type) and (dataclasses.is_dataclass(value) or issubclass(value, Enum))
}


def dumps(plan: Plan) -> str:
    return json.dumps({"version": VERSION, "plan": _encode(plan)}, separators=(",", ":"))


def loads(text: str) -> Plan:
    try:
        stored = json.loads(text)
        if stored["version"] != VERSION:
            raise RuleError(
                f"the stored plan has format {stored['version']}, and this release of eca reads "
                f"format {VERSION}: upgrade eca"
            )
        plan = _decode(stored["plan"])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise RuleError(
            f"the stored plan is damaged, or was written by a newer eca ({error!r})"
        ) from error
    if not isinstance(plan, Plan):
        raise RuleError("the stored text holds no plan")
    return plan


def canonical_hash(*parts: object) -> str:
    """The same for equal parts of plans, in every process and release."""
    text = json.dumps(_encode(parts), sort_keys=True, separators=(",", ":"))
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def pattern_hash(rule: RulePlan) -> str:
    """Identifies what a rule detects and reports, whatever it is called."""
    return canonical_hash(rule.root, rule.values)


def _encode(part: object) -> Any:
    if isinstance(part, Enum):
        return {"is": type(part).__name__, "value": part.value}
    if isinstance(part, tuple):
        return [_encode(item) for item in part]
    if dataclasses.is_dataclass(part):
        fields = {
            field.name: _encode(value)
            for field in dataclasses.fields(part)
            if (value := getattr(part, field.name)) != field.default
        }
        return {"is": type(part).__name__, **fields}
    return part


def _decode(stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(_decode(item) for item in stored)
    if not isinstance(stored, dict):
        return stored
    build = _CLASSES[stored["is"]]
    if issubclass(build, Enum):
        return build(stored["value"])
    return build(**{name: _decode(value) for name, value in stored.items() if name != "is"})
