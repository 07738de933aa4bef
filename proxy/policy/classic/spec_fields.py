"""The fields of a classic policy that hold for all of its rules."""

from collections.abc import Sequence
from typing import Final

from proxy.documents.fields import Field, Problem
from proxy.model.scope import Test
from proxy.policy.classic.autogen import Variant, variants_of
from proxy.policy.environment import Environment
from proxy.policy.metadata import check_envelope, problem_of, rule_timeouts

_FIELDS: Final = (
    "rules",
    "applyRules",
    "admission",
    "emitWarning",
    "failurePolicy",
    "validationFailureAction",
    "validationFailureActionOverrides",
    "webhookConfiguration",
    "webhookTimeoutSeconds",
)
# These steer background work, and change no verdict at admission.
_INERT_FIELDS: Final = (
    "background",
    "generateExisting",
    "generateExistingOnPolicyUpdate",
    "mutateExistingOnPolicyUpdate",
    "schemaValidation",
    "useServerSideApply",
)


class SpecFields:
    """Reading stops at the first mistake, so what decides the requests that get its error is read first."""

    def __init__(self, spec: Field, rules: Sequence[Field], env: Environment) -> None:
        self.spec = spec
        self.variants: list[Variant] = []
        self.timeouts: dict[str, float] = {}
        self.gate: Test | None = None
        """The policy's `matchConditions`."""
        try:
            self._read(rules, env)
        except Exception as error:
            env.policy.problems.append(problem_of(error))
        self.fault: Problem | None = next(iter(env.policy.problems), None)
        """A problem of the whole policy, which stops all of its rules."""

    def _read(self, rules: Sequence[Field], env: Environment) -> None:
        policy, spec = env.policy, self.spec
        webhook = spec["webhookConfiguration"]
        failure_policy = webhook["failurePolicy"] or spec["failurePolicy"]
        policy.fail_closed = failure_policy.choice("Fail", "Ignore", default="Fail") == "Fail"
        policy.admission = spec["admission"].flag(True)
        policy.apply_one = spec["applyRules"].choice("All", "One", default="All") == "One"
        policy.warns_of_mutations = spec["emitWarning"].flag()
        metadata = Field(policy.document)["metadata"]
        self.variants = variants_of(metadata, [rule.value for rule in rules], offline=env.options.offline)

        check_envelope(policy.document)
        spec.only(*_FIELDS, *_INERT_FIELDS)
        webhook.only("failurePolicy", "timeoutSeconds", "matchConditions")
        seconds = (webhook["timeoutSeconds"] or spec["webhookTimeoutSeconds"]).integer()
        self.timeouts = rule_timeouts(policy, _names(rules), seconds if seconds > 0 else env.options.rule_timeout)
        if webhook["matchConditions"].value:
            from proxy.policy.cel.rule import compile_match_conditions

            self.gate = compile_match_conditions(webhook["matchConditions"], env)


def _names(rules: Sequence[Field]) -> set[str]:
    names: set[str] = set()
    for rule in rules:
        name = rule["name"].required().text()
        if name in names:
            raise rule["name"].error(f'two rules are named "{name}"')
        names.add(name)
    return names
