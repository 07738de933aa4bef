"""What Kyverno refuses at `kubectl apply`, though we could run it.

These are no problems of a compiled policy: one that is stored already keeps running as it is written.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from proxy.documents.fields import Field, FieldError, Problem, dotted
from proxy.policy.kind_registry import CEL_GROUP, CLASSIC_GROUP, CLASSIC_POLICY_KINDS
from proxy.policy.match.kind_pattern import parse_kind
from proxy.values.json import Json, text_at
from proxy.values.wildcard import matches

_LONGEST_TIMEOUT: Final = 30
_LONGEST_NAME: Final = 63
_MOST_REFUSALS: Final = 20
_MOST_COMPARED: Final = 100
"""Namespaces of earlier overrides, so that a long list costs no more than its length."""
_SET_BACKGROUND: Final = ". Set spec.background=false to disable background mode for this policy"
_PLACEHOLDER: Final = re.compile(r"(?<!\\)\{\{[^{}]*\}\}")
_REQUESTER: Final = re.compile(
    r"(?<![.\w])(?:serviceAccountName(?:space)?|request\.(?:userInfo|roles|clusterRoles))\b",
)
_KINDS_OF_SUBRESOURCES: Final = frozenset(
    {"Scale", "Eviction", "TokenRequest", "PodExecOptions", "PodAttachOptions", "PodPortForwardOptions"}
    | {"PodProxyOptions", "NodeProxyOptions", "ServiceProxyOptions"}
)


def refusals(document: Json) -> list[Problem]:
    """Where a field has the wrong type, the compiler says so, and the rest is not looked at."""
    found: list[Problem] = []
    with suppress(FieldError):
        spec = Field(document)["spec"]
        if _is_classic(document):
            found += _of_timeouts(spec["webhookTimeoutSeconds"], spec["webhookConfiguration"]["timeoutSeconds"])
            found += _of_switches(spec)
            found += _of_overrides(spec)
            found += _of_replaced_fields(spec)
            found += (problem for rule in spec["rules"] for problem in _of_rule(rule))
            # Kyverno's CRDs set it by default. Where nothing sets it, a scan leaves such rules out.
            found += _of_background(spec) if spec["background"].flag() else ()
        elif text_at(document, "apiVersion").startswith(f"{CEL_GROUP}/"):
            found += _of_timeouts(spec["webhookConfiguration"]["timeoutSeconds"])
    return found


def new_refusals(document: Json, old: Json) -> list[Problem]:
    """Those that the stored version lacks, so that a policy that got in stays editable."""
    known = {problem.message for problem in refusals(old)}
    return [problem for problem in refusals(document) if problem.message not in known][:_MOST_REFUSALS]


def _is_classic(document: Json) -> bool:
    is_ours = text_at(document, "apiVersion").startswith(f"{CLASSIC_GROUP}/")
    return is_ours and text_at(document, "kind") in CLASSIC_POLICY_KINDS


def _of_timeouts(*fields: Field) -> Iterator[Problem]:
    for field in fields:
        if field and not 1 <= field.integer() <= _LONGEST_TIMEOUT:
            yield field.error(f"the timeout value must be between 1 and {_LONGEST_TIMEOUT} seconds").problem


def _of_switches(spec: Field) -> Iterator[Problem]:
    admission = spec["admission"]
    if admission.flag(True):
        return
    if not spec["background"].flag(True):
        yield admission.error("disabling both admission and background processing is not allowed").problem
    elif any(rule[kind].value for rule in spec["rules"] for kind in ("mutate", "generate", "verifyImages")):
        yield admission.error("disabling admission processing is only allowed with validation policies").problem


def _of_overrides(spec: Field) -> Iterator[Problem]:
    own = (rule["validate"]["failureActionOverrides"] for rule in spec["rules"])
    for overrides in (spec["validationFailureActionOverrides"], *own):
        earlier: dict[str, list[str]] = {"audit": [], "enforce": []}
        for override in overrides:
            action, names = override["action"].text().lower(), override["namespaces"]
            opposed = earlier["audit" if action == "enforce" else "enforce"][:_MOST_COMPARED]
            for name in names:
                if any(matches(other, name.text()) or matches(name.text(), other) for other in opposed):
                    yield name.error(f"conflicting namespaces found: {name.value} is both audited and enforced").problem
            earlier.setdefault(action, []).extend(names.texts())


def _of_replaced_fields(spec: Field) -> Iterator[Problem]:
    for old, new in (("failurePolicy", "failurePolicy"), ("webhookTimeoutSeconds", "timeoutSeconds")):
        if spec[old] and spec["webhookConfiguration"][new]:
            yield spec[old].error(f"remove the deprecated field, since spec.webhookConfiguration.{new} is set").problem


def _of_rule(rule: Field) -> Iterator[Problem]:
    if len(rule["name"].text()) > _LONGEST_NAME:
        yield rule["name"].error(f"a rule's name has at most {_LONGEST_NAME} characters").problem
    if rule["exclude"].value and rule["exclude"].value == rule["match"].value:
        yield rule["exclude"].error("it excludes all that the rule matches").problem
    for selection in _selections(rule):
        resources = selection["resources"]
        if resources["name"].value and resources["names"].value:
            yield resources["name"].error("name and names cannot both be given").problem
        for role in selection["roles"]:
            if ":" not in role.text():
                yield role.error("a Role is written as namespace:name").problem
        for subject in selection["subjects"]:
            if subject["kind"].value == "ServiceAccount" and not subject["namespace"].value:
                yield subject["namespace"].error("a ServiceAccount needs its namespace").problem
    for entry in rule["context"]:
        if (variable := entry["variable"])["default"] and not variable["jmesPath"].value:
            yield variable["default"].error("a default needs a jmesPath").problem


def _of_background(spec: Field) -> Iterator[Problem]:
    """A scan has neither a requester nor a subresource."""
    knows_requester = any(rule["mutate"]["targets"].value for rule in spec["rules"])
    for rule in spec["rules"]:
        for selection in _selections(rule):
            for key in () if knows_requester else ("subjects", "roles", "clusterRoles"):
                if selection[key].value:
                    place = dotted(selection[key].path).replace(".", "/")
                    yield selection[key].error(f"invalid variable used at path: {place}{_SET_BACKGROUND}").problem
            for kind in selection["resources"]["kinds"] if rule["validate"].value else ():
                if _is_subresource(kind.text()):
                    yield kind.error(f"background scan enabled with subresource {kind.value}{_SET_BACKGROUND}").problem
        for field in () if knows_requester else _each_text(rule):
            if variable := next(filter(_REQUESTER.search, _PLACEHOLDER.findall(field.value)), None):
                why = "only select variables are allowed in background mode"
                yield field.error(f"variable {variable} is not allowed: {why}{_SET_BACKGROUND}").problem


def _selections(rule: Field) -> Iterator[Field]:
    for group in (rule["match"], rule["exclude"]):
        yield from (group, *group["any"], *group["all"])


def _is_subresource(text: str) -> bool:
    try:
        kind = parse_kind(text)
    except ValueError:
        return False
    return bool(kind.subresource) or (kind.kind in _KINDS_OF_SUBRESOURCES and kind.group in ("*", "", "autoscaling"))


def _each_text(root: Field) -> Iterator[Field]:
    waiting = [root]
    while waiting:
        field = waiting.pop()
        if type(field.value) is str:
            yield field
        elif type(field.value) is list:
            waiting += reversed(list(field))
        elif type(field.value) is dict:
            waiting += (field[key] for key in reversed(field.value))
