"""An immutable set of policies, indexed by the shape of a request."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from typing import Final

from proxy.engine.step import Step, make_step
from proxy.engine.subresource_steps import with_parent_rules
from proxy.model.memory_budget import Account, Holding, MemoryBudget, Tenure
from proxy.model.request import Request, Shape
from proxy.model.rule import ADMISSION_PHASES, WRITE_PHASES, Phase, Policy, PolicyException, Rule
from proxy.model.scope import Test
from proxy.model.webhook_path import FailurePolicy

_PLANS_PART: Final = 8
"""Past one part in so many of the memory budget, plans are made afresh. What follows is in bytes."""
_PLAN: Final = 600
_SHARED_STEP: Final = 8
_STEP: Final = 400
_TEST: Final = 300
_CANDIDATE: Final = 120

_COMMON_SHAPES: Final = (
    Shape("", "v1", "pods", "", "Pod", "CREATE", ""),
    Shape("apps", "v1", "deployments", "", "Deployment", "CREATE", ""),
)
_MOST_BUILT_AHEAD: Final = 256
"""A policy is not in force until they are built, so a very large set leaves the rest for first use."""


class _Candidates:
    """The cluster-scoped rules for one kind and operation, by the namespaces that they are limited to."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._anywhere: list[tuple[int, Rule]] = []
        self._by_namespace: dict[str, list[tuple[int, Rule]]] = {}
        self.steps: dict[Rule, Step] = {}
        """The steps that are the same in every namespace, so that plans can share them."""
        self.size = 1
        for position, rule in enumerate(rules):
            namespaces = rule.match.namespaces
            self.size += 1 + len(namespaces or ())
            if namespaces is None:
                self._anywhere.append((position, rule))
            for namespace in namespaces or ():
                self._by_namespace.setdefault(namespace, []).append((position, rule))

    def in_namespace(self, namespace: str) -> list[Rule]:
        return [rule for _, rule in sorted(self._anywhere + self._by_namespace.get(namespace, []))]


class PolicySet:
    def __init__(
        self,
        policies: Iterable[Policy],
        exceptions: Iterable[PolicyException] = (),
        *,
        explain: bool = False,
        account: Account | None = None,
    ) -> None:
        account = account or MemoryBudget().account("plans", Tenure.STANDING)
        self._held = Holding(account, "")
        self._most_weight = account.budget.total // _PLANS_PART
        self.policies: Sequence[Policy] = sorted(policies, key=_order)
        self._by_home: dict[str, list[Policy]] = {}
        """By namespace, so that a tenant's rules cost neither time nor memory in the plans of others."""
        for policy in self.policies:
            self._by_home.setdefault(policy.namespace, []).append(policy)
        self.exceptions: Sequence[PolicyException] = sorted(exceptions, key=lambda each: each.key)
        self._explain = explain
        self._candidates: dict[object, _Candidates] = {}
        self._plans: dict[object, Sequence[Step]] = {}
        self._weight = 0
        self._covering: dict[Rule, Sequence[PolicyException]] = {}

    def plan(self, phase: Phase, request: Request, lane: FailurePolicy | None = None) -> Sequence[Step]:
        """The steps that may apply to a request, in order. Plans are kept by shape; verdicts never are."""
        steps = self._plans.get((request.key, phase, lane))
        if steps is None:
            if self._weight > self._most_weight:
                self._weight = 0
                self._plans.clear()
                self._candidates.clear()
            steps = self._plans[request.key, phase, lane] = self._make_plan(phase, request.shape, lane)
            self._weight += len(steps) * _SHARED_STEP + _PLAN
            self._held.resize(self._weight)
        return steps

    def build_common_rules(self) -> None:
        """Generates the code for Pods and Deployments now, so that the first review of each does not wait for it."""
        rules = [rule for phase in ADMISSION_PHASES for rule in _rules(self._by_home.get("", ()), phase, None)]
        common = (rule for shape in _COMMON_SHAPES for rule in rules if rule.match.covers(shape))
        for rule in islice(common, _MOST_BUILT_AHEAD):
            # One rule's fault must not keep the set from loading. A review that needs the rule meets it again.
            with suppress(Exception):
                rule.build()

    def _make_plan(self, phase: Phase, shape: Shape, lane: FailurePolicy | None) -> Sequence[Step]:
        steps = self._steps(phase, lane, shape)
        if shape.subresource and phase not in WRITE_PHASES:
            steps = with_parent_rules(shape, steps, partial(self._steps, phase, lane))
            self._weight += len(steps) * _STEP
        if phase is Phase.MUTATE:
            steps = sorted(steps, key=lambda step: step.rule.facts.pins_images)  # Others may replace an image.
        return _chained(steps)

    def _steps(self, phase: Phase, lane: FailurePolicy | None, shape: Shape) -> Sequence[Step]:
        if self._explain:
            return [
                self._step(rule, shape, rule.match.covers(shape) and rule.match.narrow(shape))
                for rule in _rules(self.policies, phase, lane)
            ]
        key = shape._replace(namespace=""), phase, lane
        candidates = self._candidates.get(key)
        if candidates is None:
            covering = (rule for rule in _rules(self._by_home.get("", ()), phase, lane) if rule.match.covers(shape))
            candidates = self._candidates[key] = _Candidates(covering)
            self._weight += candidates.size * _CANDIDATE
        rules = candidates.in_namespace(shape.namespace)
        if shape.namespace and (tenants := self._by_home.get(shape.namespace)):
            rules += (rule for rule in _rules(tenants, phase, lane) if rule.match.covers(shape))
            rules.sort(key=lambda rule: _order(rule.policy))
        steps = []
        for rule in rules:
            matched = rule.match.narrow(shape)
            is_plain = not (rule.policy.namespace or rule.policy.apply_one or self._exceptions_of(rule))
            if matched is True and is_plain:
                if rule not in candidates.steps:
                    candidates.steps[rule] = self._step(rule, shape, matched)
                    self._weight += _STEP
                steps.append(candidates.steps[rule])
            elif matched is not False:
                self._weight += _STEP + (0 if matched is True else _TEST * len(rule.match.targets))
                steps.append(self._step(rule, shape, matched))
        return steps

    def _exceptions_of(self, rule: Rule) -> Sequence[PolicyException]:
        if self.exceptions and rule not in self._covering:
            self._covering[rule] = [exception for exception in self.exceptions if exception.covers(rule)]
        return self._covering.get(rule, ())

    def _step(self, rule: Rule, shape: Shape, matched: bool | Test) -> Step:
        exceptions = [each for each in self._exceptions_of(rule) if self._explain or each.concerns(shape)]
        return make_step(rule, shape, matched, exceptions, self._explain)


def _order(policy: Policy) -> tuple[str, str, str]:
    return policy.name, policy.namespace, policy.kind


def _rules(policies: Iterable[Policy], phase: Phase, lane: FailurePolicy | None) -> Iterable[Rule]:
    if phase in WRITE_PHASES:
        return (rule for policy in policies for rule in policy.write_rules if rule.phase is phase)
    return (
        rule
        for policy in policies
        if policy.admission or policy.offline
        for rule in policy.rules
        if rule.phase is phase and (lane is None or lane is lane_of(rule))
    )


def lane_of(rule: Rule) -> FailurePolicy:
    return FailurePolicy.FAIL if rule.fails_closed else FailurePolicy.IGNORE


def _chained(steps: Sequence[Step]) -> Sequence[Step]:
    """Under `applyRules: One`, a policy's later steps hang from its first."""
    heads: list[Step] = []
    for policy, group in groupby(steps, key=lambda step: step.rule.policy):
        head, *later = group
        if policy.apply_one:
            head.otherwise, later = later, []
        heads += [head, *later]
    return tuple(heads)
