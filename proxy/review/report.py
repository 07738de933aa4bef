"""Results in the words and the entries of a PolicyReport."""

from collections.abc import Mapping
from typing import Final

from proxy.model.result import Action, Result, Status
from proxy.model.rule import Policy, Rule
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.values.json import Json

WORDS: Final = ("pass", "fail", "warn", "error", "skip")
"""What a result is counted under, in the order of a report's summary."""


def is_scored(policy: Policy) -> bool:
    return policy.annotations.get("policies.kyverno.io/scored") != "false"


def is_broken(rule: Rule) -> bool:
    """Whether its errors repeat a problem that was found at load."""
    return any(problem.rule in ("", rule.name, rule.generated_from) for problem in rule.policy.problems)


def result_word(result: Result, *, audit_warn: bool = False) -> str:
    """The status, or `warn` for a failure that is not meant to count."""
    status = result.outcome.status
    if status is Status.FAIL and (
        not is_scored(result.rule.policy) or (audit_warn and Action.DENY not in result.action)
    ):
        return "warn"
    return status.value


def result_message(result: Result) -> str:
    """The engine builds none for a pass, but Kyverno's reports and checks have one."""
    rule, outcome = result.rule, result.outcome
    if outcome.status is Status.PASS and not outcome.message and rule.policy.kind in CLASSIC_POLICY_KINDS:
        return f"validation rule '{rule.name}' passed."
    return outcome.message


def report_entry(result: Result, word: str, resource: Mapping[str, str], seconds: int) -> Json:
    """One item of a report's `results`. `resource` is an ObjectReference, and `seconds` count from the epoch."""
    policy = result.rule.policy
    entry = {
        "policy": policy.key,
        "rule": result.rule.name,
        "result": word,
        "message": result_message(result),
        "resources": [{key: value for key, value in resource.items() if value}],
        "category": policy.annotations.get("policies.kyverno.io/category", ""),
        "severity": policy.annotations.get("policies.kyverno.io/severity", ""),
        "scored": is_scored(policy),
        "source": "admission-proxy",
        "timestamp": {"seconds": seconds, "nanos": 0},
    }
    return {key: value for key, value in entry.items() if value != ""}
