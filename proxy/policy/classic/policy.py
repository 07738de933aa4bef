"""ClusterPolicy and Policy."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Final, TypeVar

from proxy.documents.fields import Field, FieldError, Problem
from proxy.model.facts import ANY_NAMESPACE, RuleFacts
from proxy.model.result import Action
from proxy.model.rule import WRITE_PHASES, Body, Phase, Policy, Rule
from proxy.model.writes import WriteFacts
from proxy.policy.classic import raw_rule as outline
from proxy.policy.classic.action import Actions, compile_actions
from proxy.policy.classic.autogen import Variant, is_for_pods
from proxy.policy.classic.existing_violations import allowing_existing
from proxy.policy.classic.precondition_operations import rules_out_delete
from proxy.policy.classic.rule import BodyBuilder
from proxy.policy.classic.spec_fields import SpecFields
from proxy.policy.environment import Environment
from proxy.policy.facts import mentions_replicas
from proxy.policy.match.classic import ClassicMatcher
from proxy.policy.match.salvage import EVERYTHING, kinds_meant, meant_to_enforce, rules_meant, spec_meant
from proxy.policy.metadata import broken_body, new_policy, problem_of
from proxy.policy.options import CompileOptions
from proxy.values.json import Json, dig, list_at, text_at

T = TypeVar("T")

_DENY: Final = Actions(Action.DENY, may_deny=True)


def compile_policy(document: Json, options: CompileOptions) -> Policy:
    policy = new_policy(document, options, namespaced=document["kind"] == "Policy")
    env = Environment.of(policy, options)
    spec = spec_meant(document)
    try:
        list(spec["rules"])
    except FieldError as error:
        policy.problems.append(error.problem)
    fields = [outline.without_blanks(field) for field in Field(rules_meant(spec.value), (*spec.path, "rules"))]
    settings = SpecFields(spec, fields, env)
    shared = env.recorder.take()
    sources = [_RuleSource(field, settings, env, shared) for field in fields]
    policy.rule_names = tuple(text_at(rule, "name") for rule in list_at(document, "spec", "rules"))
    policy.rules = [rule for source in sources for rule in source.written()]
    policy.write_rules = [rule for source in sources for rule in source.writing()]
    taken = {rule.name for rule in policy.rules}
    policy.rules += [rule for source in sources for rule in source.generated() if rule.name not in taken]
    return env.recorder.finish(policy)


class _RuleSource:
    """One entry of `spec.rules`. Its parts compile one by one, so that a mistake in one does not end enforcement."""

    def __init__(self, field: Field, settings: SpecFields, env: Environment, shared: RuleFacts) -> None:
        """`shared` are the facts of the policy's own fields, which hold for each of its rules."""
        self._field, self._settings, self._env = field, settings, env
        self._name = text_at(field.value, "name")
        self._phase = outline.phase_of(field.value)
        self._fault = settings.fault
        self._selection = field
        self._writes = self._phase in WRITE_PHASES
        self._match = self._attempt(lambda: self._matcher(outline.with_operations(field) if self._writes else field))
        self._actions = self._attempt(self._read_actions) or _DENY
        self._build = BodyBuilder(lambda: field, env)
        self._attempt(self._build)
        if self._match is None:
            self._widen_match()
        if self._fault and not self._actions.may_deny and meant_to_enforce(settings.spec.value, field.value):
            self._actions = _DENY
        self._facts = self._gather_facts(shared)

    def _gather_facts(self, shared: RuleFacts) -> RuleFacts:
        if self._match is not None:
            self._match.note_reads(self._env.recorder)
        noted = self._env.recorder.take(replace(shared, writes=self._write_facts()) if self._writes else shared)
        preconditions = dig(self._field.value, "preconditions")
        return RuleFacts(
            reads=noted.reads,
            lookup_names=noted.lookup_names,
            cautions=noted.cautions,
            writes=noted.writes,
            namespaces=self._match.namespace_needs() if self._match else ANY_NAMESPACE,
            idempotent=outline.is_idempotent(self._field.value) and not self._env.policy.apply_one,
            follows_scale=mentions_replicas(self._selection.value),
            skips_deletes=not (self._fault or self._writes) and rules_out_delete(preconditions),
        )

    def _write_facts(self) -> WriteFacts:
        from proxy.policy.classic.write_facts import read_write_facts
        from proxy.policy.writes.rule import UNREADABLE

        facts = self._attempt(lambda: read_write_facts(self._field, self._settings.spec))
        return UNREADABLE if facts is None or self._fault else facts

    def writing(self) -> list[Rule]:
        """One with a mistake stays too, as an error. To leave it out would say that its objects are unwanted."""
        return [self._rule(self._name, self._match, self._build)] if self._match and self._writes else []

    def written(self) -> list[Rule]:
        if self._match is None or self._writes:
            return []
        return self._with_twin(self._rule(self._name, self._match, self._build))

    def _with_twin(self, rule: Rule) -> list[Rule]:
        if not (rule.may_deny and list_at(self._field.value, "verifyImages") and isinstance(rule.build, BodyBuilder)):
            return [rule]
        from proxy.policy.images.pinning import pinning_twin

        return [rule, pinning_twin(rule, rule.build.pinning())]

    def generated(self) -> list[Rule]:
        wanted = self._name and is_for_pods(self._field.value) and self.written()
        variants = self._settings.variants if wanted else []
        return [rule for variant in variants for rule in self._with_twin(self._for_controllers(variant))]

    def _for_controllers(self, variant: Variant) -> Rule:
        field = self._field
        selection = variant.selection_of(self._selection.value)
        match = self._matcher(Field(selection, field.path), variant.implied)
        build = BodyBuilder(lambda: Field(variant.body_of(field.value), field.path), self._env)
        rule = self._rule(variant.name_for(self._name), match, build, generated_from=self._name)
        if rule.facts.follows_scale and not mentions_replicas(selection):
            # The copy's body reads the Pod template, which a change of scale leaves alone.
            rule.facts = replace(rule.facts, follows_scale=False)
        return rule

    def _rule(
        self, name: str, match: ClassicMatcher, build: Callable[[], Body], generated_from: str | None = None
    ) -> Rule:
        if self._fault is not None and dig(self._field.value, "verifyImages"):
            from proxy.policy.classic.images.rule import broken_for_its_images

            build = partial(broken_for_its_images, self._fault, self._field)
        elif self._fault is not None:
            build = partial(broken_body, self._fault)
        timeout = self._settings.timeouts.get(self._name, self._env.options.rule_timeout)
        spares_existing = self._actions.may_deny and outline.allows_existing_violations(self._field.value)
        return Rule(
            policy=self._env.policy,
            name=name,
            phase=self._phase,
            match=match,
            build=build,
            timeout=timeout,
            action=self._actions.action,
            may_deny=self._actions.may_deny,
            generated_from=generated_from,
            for_update=allowing_existing if spares_existing else None,
            facts=self._facts,
        )

    def _matcher(self, selection: Field, implied: bool = False) -> ClassicMatcher:
        operations = outline.operations_of(self._field.value)
        policy = self._env.policy
        return ClassicMatcher(
            selection, operations, policy.namespace, self._settings.gate, implied=implied, lenient_user=policy.offline
        )

    def _widen_match(self) -> None:
        """A `match` with a mistake in it is read as its kinds alone. Without those, the rule matches every kind."""
        for kinds in (kinds_meant(self._field.value), [EVERYTHING]):
            self._selection = Field({"match": {"resources": {"kinds": kinds}}})
            with suppress(FieldError):
                self._match = self._matcher(self._selection)
                return

    def _read_actions(self) -> Actions:
        if self._writes:
            return Actions(Action.AUDIT, may_deny=False)
        if self._phase is Phase.MUTATE:
            return _DENY
        validate = self._field["validate"]
        validate["allowExistingViolations"].flag()
        if image_checks := list_at(self._field.value, "verifyImages"):
            written = filter(None, (dig(entry, "failureAction") for entry in image_checks))
            validate = Field({"failureAction": next(written, None)})
        return compile_actions(self._settings.spec, validate, self._env.recorder)

    def _attempt(self, compile_part: Callable[[], T]) -> T | None:
        try:
            return compile_part()
        except Exception as error:
            self._report(problem_of(error))
            return None

    def _report(self, problem: Problem) -> None:
        self._fault = self._fault or problem
        problems = self._env.policy.problems
        if not any(known.path == problem.path for known in problems):
            problems.append(problem._replace(rule=self._name))
