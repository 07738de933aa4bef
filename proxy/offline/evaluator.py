"""One object through every policy: mutations, then validations of what they made."""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.engine.evaluate import mutate, validate
from proxy.engine.policy_set import PolicySet
from proxy.model.result import Action, Result, Status
from proxy.model.rule import Phase, Policy, Rule
from proxy.model.scope import Scope
from proxy.offline.file_lookups import FileLookups, LiveSource
from proxy.offline.mock_inputs import MockInputs, Variables, overlay
from proxy.offline.requests import Identity, Subject, build_request
from proxy.offline.static_discovery import StaticDiscovery
from proxy.offline.variable_overrides import VariableOverrides
from proxy.policy.load import Bundle
from proxy.values.json import Json


class Evaluation(NamedTuple):
    subject: Subject
    results: list[Result]
    patched: Json
    """The object after every mutation."""
    outputs: dict[Policy, Json]
    """The object after each policy's mutations, where policies ran one by one."""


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
    if outcome.status is Status.PASS and not outcome.message and rule.policy.kind in ("ClusterPolicy", "Policy"):
        return f"validation rule '{rule.name}' passed."
    return outcome.message


class Evaluator:
    def __init__(
        self,
        bundle: Bundle,
        mocks: MockInputs,
        *,
        order: Sequence[Policy] | None = None,
        live: LiveSource | None = None,
        explain: bool = False,
    ) -> None:
        """Policies run as they do in the webhook, or one by one in the given order."""
        self._mocks = mocks
        self.kinds = StaticDiscovery(
            {target.kind for policy in bundle.policies for rule in policy.rules for target in rule.match.targets}
        )
        self.host = FileLookups(self.kinds, bundle.global_entries, live)
        self._presets = VariableOverrides(mocks, can_look_up=live is not None or mocks.has_cluster_objects)
        self.host.before_rule = self._presets.apply
        for resource in mocks.objects:
            self.kinds.learn(resource)
        for resource in mocks.objects:
            self.host.add(resource)
        whole = PolicySet(bundle.policies, bundle.exceptions, explain=explain)
        if order is None and mocks.by_resource:
            order = whole.policies  # Each policy may be given a request of its own.
        self._sets = [whole] if order is None else [PolicySet([p], bundle.exceptions, explain=explain) for p in order]

    def evaluate(self, subject: Subject) -> Evaluation:
        if subject.identity.kind:
            self.kinds.learn(subject.value)
        results: list[Result] = []
        outputs: dict[Policy, Json] = {}
        current = subject.value
        for phase in Phase:
            for policies in self._sets:
                variables = self._presets.variables = self._variables(policies.policies, subject.identity)
                value = subject.value if subject.is_stored and phase is Phase.VALIDATE else current
                request = build_request(subject.identity, value, variables, self._mocks, self.kinds)
                scope = Scope(request, self.host)
                run = mutate if phase is Phase.MUTATE else validate
                results += run(policies.plan(phase, request), scope, keep_passes=True)
                if phase is Phase.MUTATE:
                    if scope.object is not request.object:
                        current = scope.object
                    if len(policies.policies) == 1:
                        outputs[policies.policies[0]] = current
        return Evaluation(subject, results, current, outputs)

    def _variables(self, policies: Sequence[Policy], identity: Identity) -> Variables:
        mocks = self._mocks
        variables = mocks.everywhere
        if mocks.by_resource:
            for policy in {policies[0].name: None, policies[0].key: None}:
                for resource in (identity.name, f"{identity.namespace}/{identity.name}"):
                    variables = overlay(variables, mocks.by_resource.get((policy, resource), {}))
        return overlay(variables, mocks.forced) if mocks.forced else variables
