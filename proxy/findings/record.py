"""One rule's finding about one object. It holds no part of the object, so many can be kept."""

from typing import Final, NamedTuple

from proxy.model.result import Result
from proxy.model.rule import Rule
from proxy.values.json import Json, text_at
from proxy.values.kubernetes.owners import ObjectName

LONGEST_MESSAGE: Final = 1024


class ObjectFinding(NamedTuple):
    result: str
    """A word of a report, such as `fail`, or a change that `impact` found, such as `newly refused`."""
    policy: str
    rule: str
    namespace: str
    kind: str
    name: str
    message: str = ""
    workload: str = ""
    """`Deployment/web` for a Pod of that Deployment. An object with no controller is its own workload."""
    severity: str = ""
    category: str = ""
    occurrences: int = 1
    """How many objects or requests it stands for. It then describes the first of them."""
    user: str = ""
    """Who made the request, where that is known."""


def shown_message(result: Result, kind: str) -> str:
    """A rule's message may quote the object, and whoever reads a finding may not be allowed to read Secrets."""
    return "" if kind == "Secret" else result.outcome.message[:LONGEST_MESSAGE]


def finding_of(result: Result, word: str, value: Json, workload: ObjectName) -> ObjectFinding:
    return rule_finding(result.rule, word, value, workload, shown_message(result, text_at(value, "kind")))


def rule_finding(rule: Rule, word: str, value: Json, workload: ObjectName, message: str) -> ObjectFinding:
    policy, subject = rule.policy, ObjectName.of(value)
    return ObjectFinding(
        result=word,
        policy=policy.key,
        rule=rule.name,
        namespace=text_at(value, "metadata", "namespace"),
        kind=subject.kind,
        name=subject.name,
        message=message,
        workload=str(workload),
        severity=str(policy.annotations.get("policies.kyverno.io/severity", "")),
        category=str(policy.annotations.get("policies.kyverno.io/category", "")),
    )
