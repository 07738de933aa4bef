"""From the results of rules to the answer, in the words that Kyverno's users know."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Final, NamedTuple

import orjson

from proxy.model.request import Request
from proxy.model.result import Action, Result, Status
from proxy.values.json import EMPTY

_PLAIN: Final = re.compile(r"(?!(?:true|false|null|yes|no|on|off|y|n)$)[a-z](?:[^:#]|:(?=[^ ])|(?<! )#)*(?<! )", re.I)
_ORDER: Final = attrgetter("rule.policy.name", "rule.policy.namespace", "rule.name")
_AUDIT: Final = Action.AUDIT
_UNWANTED: Final = (Status.FAIL, Status.ERROR)


class Decision(NamedTuple):
    allowed: bool = True
    message: str = ""
    warnings: Sequence[str] = ()
    audit_annotations: Mapping[str, str] = EMPTY


ALLOWED: Final = Decision()


def bearing_on_answer(results: Sequence[Result]) -> list[Result]:
    """Those that can refuse, warn or annotate. Most mutations and audited failures do none of it."""
    return [
        result
        for result in results
        if (outcome := result.outcome).annotations
        or (result.action is not _AUDIT and outcome.status in _UNWANTED)
        or (outcome.patched is not None and result.rule.policy.warns_of_mutations)
    ]


def decide(request: Request, results: Sequence[Result]) -> Decision:
    if not results:
        return ALLOWED
    refusals: dict[str, list[Result]] = {}
    warnings: list[str] = []
    annotations: dict[str, str] = {}
    for result in sorted(results, key=_ORDER):
        rule, outcome, action = result
        if outcome.annotations:
            annotations.update(outcome.annotations)
        if result.denies:
            refusals.setdefault(rule.policy.key, []).append(result)
        elif (outcome.status in _UNWANTED and action is not Action.AUDIT) or (
            outcome.patched is not None and rule.policy.warns_of_mutations
        ):
            # An enforcing rule whose error is ignored warns too: the requester should know that it did not decide.
            warnings.append(f"policy {rule.policy.name}{'.' if rule.name else ''}{rule.name}: {outcome.message}")
    return Decision(not refusals, _denial(request, refusals) if refusals else "", warnings, annotations)


def _denial(request: Request, refusals: Mapping[str, Sequence[Result]]) -> str:
    name = request.name
    name = name if name.isprintable() else _scalar(name)
    resource = f"{request.kind}/{request.scoped_namespace}/{name}"
    lines = [f"\n\nresource {resource} was blocked due to the following policies \n"]
    for results in refusals.values():
        policy = _name(results[0].rule.policy.name)
        if not results[0].rule.name:
            lines.append(f"{policy}: {_scalar('; '.join(result.outcome.message for result in results))}")
            continue
        lines.append(f"{policy}:")
        lines += [f"  {_name(result.rule.name)}: {_scalar(result.outcome.message)}" for result in results]
    return "\n".join(lines) + "\n"


def _scalar(text: str) -> str:
    """One line of YAML, so that no value can forge another policy's line or reach a terminal as a control code."""
    text = text.strip()
    if not text.isprintable():
        quoted = orjson.dumps(text).decode()
        return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)
    if ": " not in text and _PLAIN.fullmatch(text):
        return text
    return "'" + text.replace("'", "''") + "'"


_name: Final = lru_cache(maxsize=1024)(_scalar)
