"""What the whole-policy CEL kinds share: their settings, and how a problem leaves their rules in force."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Final

from proxy.documents.fields import Field
from proxy.model.facts import RuleFacts
from proxy.model.result import Action
from proxy.model.rule import Body, Matcher, Phase, Policy, Rule
from proxy.model.writes import WriteFacts
from proxy.policy.environment import Environment
from proxy.policy.facts import mentions_replicas
from proxy.policy.match.constraints import ConstraintMatcher, Constraints, ResourceRule
from proxy.policy.match.salvage import resources_meant, spec_meant
from proxy.policy.metadata import broken_body, new_policy, problem_of, rule_timeouts
from proxy.policy.options import CompileOptions
from proxy.values.json import Json

Recipe = Callable[[], Body]
"""A checked body whose code is not generated yet."""

_ACTIONS: Final = {"Deny": Action.DENY, "Warn": Action.WARN, "Audit": Action.AUDIT}


def read_actions(field: Field) -> Action:
    action = Action.AUDIT if list(field) else Action.DENY
    for item in field:
        action |= _ACTIONS[item.choice(*_ACTIONS)]
    return action


class CelPolicyBuilder:
    """A policy being compiled. If it has a problem, each of its rules is an error for the requests that it matches."""

    def __init__(self, document: Json, options: CompileOptions) -> None:
        kind = document["kind"]
        self.policy: Policy = new_policy(document, options, namespaced=kind.startswith("Namespaced"))
        self.spec = spec_meant(document)
        self.env = Environment.of(self.policy, options)
        self.phase = Phase.MUTATE if "Mutating" in kind else Phase.VALIDATE
        self._timeout = options.rule_timeout
        # The API server runs its own kinds on no subresource that they do not name.
        self._reaches_subresources = not kind.endswith("AdmissionPolicy")
        self._facts = RuleFacts(follows_scale=self._reaches_subresources and mentions_replicas(self.spec.value))
        with self.noting_problems():
            self.policy.fail_closed = self.spec["failurePolicy"].choice("Fail", "Ignore", default="Fail") == "Fail"
            reinvocation = self.spec["reinvocationPolicy"].choice("Never", "IfNeeded", default="Never")
            self.policy.reinvoke = reinvocation == "IfNeeded"
            seconds = self.spec["webhookConfiguration"].only("timeoutSeconds")["timeoutSeconds"]
            if seconds.integer() < 0:
                raise seconds.error("it cannot be negative")
            self._timeout = rule_timeouts(self.policy, [""], seconds.integer() or self._timeout)[""]

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.policy.problems.append(problem_of(error))

    def constraints(self) -> Constraints:
        """With a mistake in them, their widest reading, so that the mistake does not end enforcement."""
        field = self.spec["matchConstraints"]
        with self.noting_problems():
            constraints = Constraints(field.required())
            if not constraints.rules:
                raise field["resourceRules"].error("at least one resource rule is required")
            constraints.note_reads(self.env.recorder)
            self._facts = replace(self._facts, namespaces=constraints.namespace_needs())
            return constraints
        anywhere = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"]}
        rule = ResourceRule.read(Field(anywhere | {"resources": resources_meant(self.spec.value)}))
        return Constraints(Field(None), [rule])

    def matcher(self, *constraints: Constraints) -> Matcher:
        return ConstraintMatcher(constraints, self.policy.namespace, pod_edits=self._reaches_subresources)

    def add_rule(self, match: Matcher, recipe: Recipe | None, action: Action, *, generated: bool = False) -> None:
        problems = self.policy.problems
        build = cache(recipe) if recipe and not problems else partial(broken_body, problems[0])
        self._facts = self.env.recorder.take(self._facts)
        rule = Rule(
            policy=self.policy,
            name="",
            phase=self.phase,
            match=match,
            build=build,
            timeout=self._timeout,
            action=action,
            may_deny=Action.DENY in action,
            generated_from="" if generated else None,
            facts=self._facts,
        )
        self.policy.rules.append(rule)

    def add_write_rule(self, phase: Phase, match: Matcher, recipe: Recipe | None, writes: WriteFacts) -> None:
        problems = self.policy.problems
        rule = Rule(
            policy=self.policy,
            name="",
            phase=phase,
            match=match,
            build=cache(recipe) if recipe and not problems else partial(broken_body, problems[0]),
            timeout=self._timeout,
            action=Action.AUDIT,
            may_deny=False,
            facts=self.env.recorder.take(replace(self._facts, writes=writes)),
        )
        self.policy.write_rules.append(rule)

    def finish(self) -> Policy:
        return self.env.recorder.finish(self.policy)
