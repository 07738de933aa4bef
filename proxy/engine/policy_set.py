"""An immutable set of policies, indexed by the shape of a request."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import groupby
from typing import Final

from proxy.engine.scope_rules import only_removes_finalizers
from proxy.engine.step import Step, make_step
from proxy.model.request import Request, Shape
from proxy.model.rule import Exemption, Phase, Policy, Rule
from proxy.model.scope import Test

_MOST_STEPS: Final = 200_000
"""In all plans together. Past it they are made afresh, so that memory does not grow with every namespace ever seen."""
_STEPS_A_PLAN: Final = 10


class Lane(StrEnum):
    """The two webhooks of a phase: what the API server does when it gets no answer."""

    FAIL = "fail"
    IGNORE = "ignore"


class _Candidates:
    """The rules for one kind and operation, by the namespaces that they are limited to."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._anywhere: list[tuple[int, Rule]] = []
        self._by_namespace: dict[str, list[tuple[int, Rule]]] = {}
        self.steps: dict[Rule, Step] = {}
        """The steps that are the same in every namespace, so that plans can share them."""
        for position, rule in enumerate(rules):
            namespaces = rule.match.namespaces
            if namespaces is None:
                self._anywhere.append((position, rule))
            for namespace in namespaces or ():
                self._by_namespace.setdefault(namespace, []).append((position, rule))

    def in_namespace(self, namespace: str) -> list[Rule]:
        return [rule for _, rule in sorted(self._anywhere + self._by_namespace.get(namespace, []))]


class PolicySet:
    def __init__(
        self, policies: Iterable[Policy], exemptions: Iterable[Exemption] = (), *, explain: bool = False
    ) -> None:
        self.policies: Sequence[Policy] = sorted(policies, key=lambda each: (each.name, each.namespace, each.kind))
        self.exemptions: Sequence[Exemption] = sorted(exemptions, key=lambda each: each.key)
        self._explain = explain
        self._candidates: dict[object, _Candidates] = {}
        self._plans: dict[object, Sequence[Step]] = {}
        self._weight = 0
        self._covering: dict[Rule, Sequence[Exemption]] = {}

    def plan(self, phase: Phase, request: Request, lane: Lane | None = None) -> Sequence[Step]:
        """The steps that may apply to a request, in order. Plans are kept by shape; verdicts never are."""
        if request.operation == "UPDATE" and only_removes_finalizers(request):
            return ()
        steps = self._plans.get((request.key, phase, lane))
        if steps is None:
            if self._weight > _MOST_STEPS:
                self._weight = 0
                self._plans.clear()
                self._candidates.clear()
            steps = self._plans[request.key, phase, lane] = self._make_plan(phase, request.shape, lane)
            self._weight += len(steps) + _STEPS_A_PLAN
        return steps

    def _make_plan(self, phase: Phase, shape: Shape, lane: Lane | None) -> Sequence[Step]:
        if self._explain:
            return _chained(
                [
                    self._step(rule, shape, rule.match.covers(shape) and rule.match.narrow(shape))
                    for rule in self._rules(phase, lane)
                ]
            )
        key = shape._replace(namespace=""), phase, lane
        candidates = self._candidates.get(key)
        if candidates is None:
            covering = (rule for rule in self._rules(phase, lane) if rule.match.covers(shape))
            candidates = self._candidates[key] = _Candidates(covering)
        steps = []
        for rule in candidates.in_namespace(shape.namespace):
            matched = rule.match.narrow(shape)
            if matched is True and not rule.policy.apply_one and not self._exemptions_of(rule):
                if rule not in candidates.steps:
                    candidates.steps[rule] = self._step(rule, shape, matched)
                steps.append(candidates.steps[rule])
            elif matched is not False:
                steps.append(self._step(rule, shape, matched))
        return _chained(steps)

    def _rules(self, phase: Phase, lane: Lane | None) -> Iterable[Rule]:
        return (
            rule
            for policy in self.policies
            if policy.admission or policy.offline
            for rule in policy.rules
            if rule.phase is phase and (lane is None or lane is lane_of(rule))
        )

    def _exemptions_of(self, rule: Rule) -> Sequence[Exemption]:
        if self.exemptions and rule not in self._covering:
            self._covering[rule] = [exemption for exemption in self.exemptions if exemption.covers(rule)]
        return self._covering.get(rule, ())

    def _step(self, rule: Rule, shape: Shape, matched: bool | Test) -> Step:
        exemptions = [each for each in self._exemptions_of(rule) if self._explain or each.concerns(shape)]
        return make_step(rule, shape, matched, exemptions, self._explain)


def lane_of(rule: Rule) -> Lane:
    return Lane.FAIL if rule.fails_closed else Lane.IGNORE


def _chained(steps: Sequence[Step]) -> Sequence[Step]:
    """Under `applyRules: One`, a policy's later steps hang from its first."""
    heads: list[Step] = []
    for policy, group in groupby(steps, key=lambda step: step.rule.policy):
        head, *later = group
        if policy.apply_one:
            head.otherwise, later = later, []
        heads += [head, *later]
    return tuple(heads)
