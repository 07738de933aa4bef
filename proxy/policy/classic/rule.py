"""One classic rule: its context, its preconditions and its body."""

from typing import Final

from proxy.model.fields import Fault, Field
from proxy.model.result import Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.classic.context import compile_context
from proxy.policy.classic.validate import compile_validation
from proxy.policy.environment import Environment
from proxy.rules.conditions import Conditions

_FIELDS: Final = ("name", "match", "exclude", "context", "preconditions", "celPreconditions", "validate", "mutate")
# These steer background scans, reports and image verification, and change no verdict at admission.
_INERT_FIELDS: Final = ("skipBackgroundRequests", "reportProperties", "imageExtractors")


def compile_body(rule: Field, env: Environment) -> Body:
    rule.only(*_FIELDS, *_INERT_FIELDS, unsupported=("generate", "verifyImages"))
    if bool(rule["validate"].value) == bool(rule["mutate"].value):
        raise rule.error("a rule needs exactly one of validate and mutate")
    if rule["celPreconditions"].value and not rule["validate"]["cel"]:
        raise rule["celPreconditions"].error("celPreconditions go only with validate.cel", Fault.INVALID)
    env = compile_context(rule["context"], env)
    if rule["validate"].value:
        body = compile_validation(rule, env)
    else:
        from proxy.policy.classic.mutate import compile_mutation

        body = compile_mutation(rule["mutate"], env)
    return _guarded(body, Conditions(rule["preconditions"], env.names)) if rule["preconditions"].value else body


def _guarded(body: Body, preconditions: Conditions) -> Body:
    hold = preconditions.hold

    def run(scope: Scope) -> Outcome | None:
        if hold(scope):
            return body(scope)
        return Outcome(Status.SKIP, "; ".join(["preconditions not met", *preconditions.reasons(scope, False)]))

    return run
