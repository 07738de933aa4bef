"""One classic rule: its context, its preconditions and its body."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Final

from proxy.documents.fields import Field
from proxy.model.errors import EvaluationError
from proxy.model.request import OPERATIONS
from proxy.model.result import Outcome, Status
from proxy.model.rule import Body, BodyByOperation
from proxy.model.scope import Scope, StandaloneScope, Test
from proxy.policy.classic.context import compile_context
from proxy.policy.classic.precondition_operations import reads_only_the_operation
from proxy.policy.classic.raw_rule import acts_on_other_objects
from proxy.policy.classic.validate import compile_validation
from proxy.policy.environment import Environment
from proxy.rules.conditions.compiler import Conditions

if TYPE_CHECKING:
    from proxy.policy.classic.updates.survey import Survey

_BODIES: Final = ("validate", "mutate", "generate", "verifyImages")
_FIELDS: Final = ("name", "match", "exclude", "context", "preconditions", "celPreconditions", *_BODIES)
# These steer background scans, reports and image verification, and change no verdict at admission.
_INERT_FIELDS: Final = ("skipBackgroundRequests", "reportProperties", "imageExtractors")
_UNMET: Final = Outcome(Status.SKIP, "preconditions not met")


class BodyBuilder:
    """A rule's `build`. It compiles at its first call."""

    def __init__(self, rule: Callable[[], Field], env: Environment, *, pins: bool = False) -> None:
        self._rule, self._env, self._pins = rule, env, pins
        self._body: Body | None = None
        self.names = env.names
        """The rule's variables, once it is built. The conditions of an exception see them too."""

    def __call__(self) -> Body:
        if self._body is None:
            rule = _checked(self._rule())
            if rule["verifyImages"].value:
                return self._build_image_rule(rule)
            env = compile_context(rule["context"], self._env)
            self._body, self.names = _compile_body(rule, env), env.names
        return self._body

    def pinning(self) -> "BodyBuilder":
        """For the mutating twin of a `verifyImages` rule."""
        return BodyBuilder(self._rule, self._env, pins=True)

    def _build_image_rule(self, rule: Field) -> Body:
        from proxy.policy.classic.images.rule import VerifyImages, with_extracted_images

        env = compile_context(rule["context"], with_extracted_images(rule, self._env))
        images = VerifyImages(rule, env)
        self._body, self.names = _with_preconditions(images.pin if self._pins else images.verify, rule, env), env.names
        return self._body

    @cached_property
    def survey(self) -> "Survey":
        """Lists all failures of a validate rule that has been built. It compiles when an update first fails."""
        from proxy.policy.classic.updates.survey import compile_survey

        return compile_survey(self._rule(), self._env.with_names(self.names))


def _checked(rule: Field) -> Field:
    rule.only(*_FIELDS, *_INERT_FIELDS)
    if sum(bool(rule[name].value) for name in _BODIES) != 1:
        raise rule.error("a rule needs exactly one of validate, mutate, generate and verifyImages")
    if rule["celPreconditions"].value and not rule["validate"]["cel"]:
        raise rule["celPreconditions"].error("celPreconditions go only with validate.cel")
    return rule


def _compile_body(rule: Field, env: Environment) -> Body:
    if acts_on_other_objects(rule.value):
        return _compile_writing_body(rule, env)
    if rule["validate"].value:
        body = compile_validation(rule, env)
    else:
        from proxy.policy.classic.mutate import compile_mutation

        body = compile_mutation(rule["mutate"], env)
    if env.options.for_reports and rule["reportProperties"].value:
        from proxy.policy.classic.report_properties import with_report_properties

        body = with_report_properties(body, rule["reportProperties"], env.names)
    return _with_preconditions(body, rule, env)


def _compile_writing_body(rule: Field, env: Environment) -> Body:
    from proxy.policy.classic.generate import compile_generation
    from proxy.policy.classic.targets import compile_target_mutation
    from proxy.policy.writes.rule import answering, refuse_in_sidecar

    field = rule["generate"] if rule["generate"].value else rule["mutate"]
    refuse_in_sidecar(field, env.options)
    body = compile_generation(field, env) if rule["generate"].value else compile_target_mutation(field, env)
    return answering(_with_preconditions(body, rule, env))


def _with_preconditions(body: Body, rule: Field, env: Environment) -> Body:
    if not rule["preconditions"].value:
        return body
    preconditions = Conditions(rule["preconditions"], env.names)
    # A values file may set any operation, and an explanation shows each condition.
    if not (env.names.offline or env.names.explain) and reads_only_the_operation(rule["preconditions"].value):
        hold = preconditions.compile(True, False)
        with suppress(EvaluationError):
            return BodyByOperation({each: body if _holds_for(each, hold) else _skipped for each in OPERATIONS})
    return _guarded(body, preconditions)


def _holds_for(operation: str, hold: Test) -> bool:
    scope = StandaloneScope(inf)
    scope.replace_request_value({"operation": operation})
    return hold(scope)


def _skipped(_: Scope) -> Outcome:
    return _UNMET


def _guarded(body: Body, preconditions: Conditions) -> Body:
    def unmet(scope: Scope) -> Outcome:
        return Outcome(Status.SKIP, "; ".join([_UNMET.message, *preconditions.reasons(scope, False)]))

    return preconditions.choice(body, unmet if preconditions.has_messages else _UNMET).compiled
