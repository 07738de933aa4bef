"""ClusterPolicy and Policy."""

from collections.abc import Callable
from functools import cache, partial
from typing import Final, TypeVar

from proxy.model.fields import Field, FieldError, Problem
from proxy.model.request import OPERATIONS
from proxy.model.result import Action
from proxy.model.rule import Body, Phase, Policy, Rule
from proxy.model.scope import Test
from proxy.policy.classic.action import Actions, compile_actions
from proxy.policy.classic.autogen import Variant, is_for_pods, variants_of
from proxy.policy.classic.existing_violations import allowing_existing
from proxy.policy.classic.match import ClassicMatcher
from proxy.policy.classic.rule import compile_body
from proxy.policy.compiling import broken_body, check_envelope, new_policy, rule_timeouts
from proxy.policy.environment import Environment
from proxy.policy.options import CompileOptions
from proxy.values.data import Json, dig, list_at, text_at

T = TypeVar("T")

_SPEC_FIELDS: Final = (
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
_INERT_SPEC_FIELDS: Final = (
    "background",
    "generateExisting",
    "generateExistingOnPolicyUpdate",
    "mutateExistingOnPolicyUpdate",
    "schemaValidation",
    "useServerSideApply",
)
_DENY: Final = Actions(Action.DENY, may_deny=True)


def compile_policy(document: Json, options: CompileOptions) -> Policy:
    policy = new_policy(document, options, namespaced=document["kind"] == "Policy")
    _PolicyCompiler(policy, options).add_rules()
    return policy


class _PolicyCompiler:
    def __init__(self, policy: Policy, options: CompileOptions) -> None:
        self._policy = policy
        self._env = Environment.of(policy, options)
        self._spec = Field(policy.document)["spec"].required()
        self._rules = list(self._spec["rules"].required())
        self._timeouts: dict[str, float] = {}
        self._variants: list[Variant] = []
        self._gate: Test | None = None
        try:
            self._read_settings()
        except FieldError as error:
            policy.problems.append(error.problem)
        self._fault = next(iter(policy.problems), None)
        """A problem of the whole policy, which stops all of its rules."""

    def _read_settings(self) -> None:
        policy, spec = self._policy, self._spec
        webhook = spec["webhookConfiguration"].only("failurePolicy", "timeoutSeconds", "matchConditions")
        failure_policy = webhook["failurePolicy"] or spec["failurePolicy"]
        policy.fail_closed = failure_policy.choice("Fail", "Ignore", default="Fail") == "Fail"
        policy.admission = spec["admission"].flag(True)
        policy.apply_one = spec["applyRules"].choice("All", "One", default="All") == "One"
        self._variants = variants_of(Field(policy.document))
        check_envelope(policy.document)
        spec.only(*_SPEC_FIELDS, *_INERT_SPEC_FIELDS)
        names = [rule["name"].required().text() for rule in self._rules]
        if not names:
            raise spec["rules"].error("a policy needs at least one rule")
        if len(set(names)) < len(names):
            index = next(index for index, name in enumerate(names) if name in names[:index])
            raise self._rules[index]["name"].error(f'two rules are named "{names[index]}"')
        seconds = (webhook["timeoutSeconds"] or spec["webhookTimeoutSeconds"]).integer()
        self._timeouts = rule_timeouts(policy, names, seconds if seconds > 0 else self._env.options.rule_timeout)
        if webhook["matchConditions"].value:
            from proxy.policy.cel.rule import compile_match_conditions

            self._gate = compile_match_conditions(webhook["matchConditions"], self._env)

    def add_rules(self) -> None:
        generated = [extra for field in self._rules for extra in self._add_rule(field)]
        written = {rule.name for rule in self._policy.rules}
        self._policy.rules += [rule for rule in generated if rule.name not in written]

    def _add_rule(self, field: Field) -> list[Rule]:
        """Adds the rule as it is written, and returns those that autogen makes of it."""
        name = text_at(field.value, "name")
        problems: list[Problem] = []
        phase = Phase.MUTATE if dig(field.value, "mutate") else Phase.VALIDATE
        matcher = _attempt(problems, lambda: self._matcher(field, phase))
        actions = _attempt(problems, lambda: self._actions(field, phase)) or _DENY
        body = _attempt(problems, lambda: compile_body(field, self._env))
        for problem in problems:
            if not any(known.path == problem.path for known in self._policy.problems):
                self._policy.problems.append(problem._replace(rule=name))
        selection = field if matcher else _kinds_alone(field.value)
        matcher = matcher or _attempt([], lambda: self._matcher(selection, phase))
        if matcher is None or dig(field.value, "generate") or dig(field.value, "mutate", "targets"):
            return []
        fault = self._fault or next(iter(problems), None)
        timeout = self._timeouts.get(name, self._env.options.rule_timeout)

        def rule_for(rule_name: str, match: ClassicMatcher, build: Callable[[], Body], source: str | None) -> Rule:
            if fault is not None:
                build = partial(broken_body, fault)
            rule = Rule(self._policy, rule_name, phase, match, build, timeout, *actions, generated_from=source)
            if (
                phase is Phase.VALIDATE
                and actions.may_deny
                and dig(field.value, "validate", "allowExistingViolations") is not False
            ):
                rule.for_update = allowing_existing
            return rule

        def generated(variant: Variant) -> Rule:
            match = self._matcher(
                Field({**selection.value, **variant.selection_of(selection.value)}, field.path), phase, variant.implied
            )
            build = cache(lambda: compile_body(Field(variant.body_of(field.value), field.path), self._env))
            return rule_for(variant.name_for(name), match, build, name)

        self._policy.rules.append(rule_for(name, matcher, lambda: body or broken_body(problems[0]), None))
        return [generated(variant) for variant in self._variants] if name and is_for_pods(field.value) else []

    def _matcher(self, rule: Field, phase: Phase, implied: bool = False) -> ClassicMatcher:
        return ClassicMatcher(rule, _operations(rule.value, phase), self._policy.namespace, self._gate, implied=implied)

    def _actions(self, rule: Field, phase: Phase) -> Actions:
        if phase is Phase.MUTATE:
            return _DENY
        rule["validate"]["allowExistingViolations"].flag()
        image_checks = list_at(rule.value, "verifyImages")
        return compile_actions(
            self._spec,
            Field({"failureAction": dig(image_checks[0], "failureAction")}) if image_checks else rule["validate"],
        )


def _attempt(problems: list[Problem], compile_part: Callable[[], T]) -> T | None:
    try:
        return compile_part()
    except FieldError as error:
        problems.append(error.problem)
        return None


def _operations(rule: Json, phase: Phase) -> frozenset[str]:
    """A rule that needs a new object has nothing to say to a DELETE, so the webhook need not be asked."""
    if phase is Phase.MUTATE:
        return frozenset({"CREATE", "UPDATE", *(["CONNECT"] if _asks_for_connect(rule) else [])})
    needs_object = any(dig(rule, "validate", kind) for kind in ("pattern", "anyPattern", "podSecurity"))
    return frozenset(OPERATIONS) - {"DELETE"} if needs_object or dig(rule, "verifyImages") else frozenset(OPERATIONS)


def _filters(rule: Json) -> list[Json]:
    match = dig(rule, "match")
    return [match, *list_at(match, "any"), *list_at(match, "all")]


def _asks_for_connect(rule: Json) -> bool:
    return any("CONNECT" in list_at(each, "resources", "operations") for each in _filters(rule))


def _kinds_alone(rule: Json) -> Field:
    """The widest reading of a `match` that has a mistake in it, so that the mistake does not end enforcement."""
    kinds = [kind for each in _filters(rule) for kind in list_at(each, "resources", "kinds")]
    return Field({"match": {"resources": {"kinds": kinds}}, "exclude": None, "validate": dig(rule, "validate")})
