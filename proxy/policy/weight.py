"""The memory that a policy takes once all of its code is generated, told from its document alone.

It is known before anything is compiled, and is the same on every replica. The figures are bytes, measured on the
costliest form of each part. tests/unit/policy/test_weight.py holds them against the allocator.
"""

import string
from enum import Enum
from math import prod
from typing import Final

import orjson

from proxy.policy.classic.autogen import ANNOTATION
from proxy.values.json import Json, dig, list_at, text_at

_POLICY: Final = 5000
_RULE: Final = 2500
_LOOP: Final = 1200
_TARGET: Final = 160
_BYTE: Final = 8
_WITH_AUTOGEN: Final = 3
_MARKS: Final = string.punctuation.encode()
_PATTERN_MARKS: Final = "|&(<>!*?$"


class _CompiledForm(Enum):
    """What a value is compiled to, with the cost of one value."""

    DATA = 250
    FILTER = 850
    PATCH = 1000
    LOGIC = 1100
    PATTERN = 1900


_PARTS: Final = {
    **dict.fromkeys(("match", "exclude", "matchConstraints"), _CompiledForm.FILTER),
    **dict.fromkeys(("pattern", "anyPattern"), _CompiledForm.PATTERN),
    "patchStrategicMerge": _CompiledForm.PATCH,
    **dict.fromkeys(("value", "default", "message"), _CompiledForm.DATA),
}
_EXPRESSIONS: Final = frozenset({"expression", "messageExpression", "valueExpression", "jmesPath", "list"})
_EXPRESSION_MARK: Final = 1400
_EXPRESSION_SPACE: Final = 250
_TEMPLATE_MARK: Final = 450
_MASKED_MARK: Final = 1500
"""More, where the template may be compiled again to tell the requester's wildcards from the author's."""
_NEVER_MASKED: Final = frozenset({"message", "key", "patchesJson6902", "urlPath"})
_PATTERN_TEMPLATE: Final = 1500
_PATTERN_MARK: Final = 750
_TEXT_MARK: Final = 100


def weigh(document: Json, most: float = float("inf")) -> int:
    """The count stops once it is past `most`."""
    data, spec = orjson.dumps(document), dig(document, "spec")
    copies = _WITH_AUTOGEN if _may_generate_rules(document, data) else 1
    fixed = _POLICY + len(data) * _BYTE
    weight = _RULE * max(len(list_at(spec, "rules")), 1) + _TARGET * _targets(spec)
    stack: list[tuple[str, Json, _CompiledForm]] = [
        (key, value, _PARTS.get(key, _CompiledForm.LOGIC))
        for key, value in (spec.items() if type(spec) is dict else ())
        if type(value) in (dict, list)
    ]
    while stack and fixed + weight * copies <= most:
        key, value, part = stack.pop()
        if type(value) is dict:
            weight += part.value + (_LOOP if part is _CompiledForm.LOGIC and "list" in value else 0)
            for name, child in value.items():
                weight += _text("", name, part)
                stack.append((name, child, _PARTS.get(name, part) if part is _CompiledForm.LOGIC else part))
        elif type(value) is list:
            # The cost of a list of plain values is in its items, of which most go into one set.
            plain = part in (_CompiledForm.FILTER, _CompiledForm.LOGIC)
            weight += part.value if part in (_CompiledForm.PATTERN, _CompiledForm.PATCH) else _CompiledForm.DATA.value
            stack += ((key, item, _CompiledForm.DATA if plain and type(item) is str else part) for item in value)
        else:
            weight += _CompiledForm.DATA.value if key == "name" and part is _CompiledForm.LOGIC else part.value
            weight += _text(key, value, part) if type(value) is str else 0
    return fixed + weight * copies


def _text(key: str, text: str, part: _CompiledForm) -> int:
    if text.isalnum():
        return 0
    data = text.encode()
    marks = len(data) - len(data.translate(None, _MARKS))
    # A dot or a quote generates far less code than an operator, and indentation generates none.
    light = sum(map(text.count, ".'\"_/"))
    if key in _EXPRESSIONS:
        return (marks - light) * _EXPRESSION_MARK + (light + len(text.split())) * _EXPRESSION_SPACE
    if "((" in text and key == "value":  # The template of a GeneratingPolicy, which may be all expressions.
        return marks * _EXPRESSION_MARK
    if "{{" in text or "$(" in text:
        masked = 0 if key in _NEVER_MASKED or part is _CompiledForm.PATCH else (marks - light) * _MASKED_MARK
        return marks * _TEMPLATE_MARK + masked + (_PATTERN_TEMPLATE if part is _CompiledForm.PATTERN else 0)
    return marks * _TEXT_MARK + (sum(map(text.count, _PATTERN_MARKS)) * _PATTERN_MARK if key != "message" else 0)


def _targets(spec: Json) -> int:
    """A resource rule becomes one target for each combination of its lists."""
    rules = [*list_at(spec, "matchConstraints", "resourceRules")]
    rules += list_at(spec, "matchConstraints", "excludeResourceRules")
    return sum(prod(len(list_at(rule, key)) for key in ("apiGroups", "apiVersions", "resources")) for rule in rules)


def _may_generate_rules(document: Json, data: bytes) -> bool:
    if list_at(document, "spec", "rules") and text_at(document, "metadata", "annotations", ANNOTATION) == "none":
        return False
    return b"Pod" in data or b"pods" in data
