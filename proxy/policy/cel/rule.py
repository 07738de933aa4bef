"""CEL within a classic policy."""

from proxy.documents.fields import Field
from proxy.model.rule import Body
from proxy.model.scope import Test
from proxy.policy.cel.conditions import MatchConditions
from proxy.policy.cel.expressions import Expressions
from proxy.policy.cel.library.authorizer import AUTHORIZER_NAMES
from proxy.policy.cel.parameters import PARAMS, Parameters
from proxy.policy.cel.validations import Validations, failing_on_errors, require_some
from proxy.policy.environment import Environment


def compile_cel_validation(validate: Field, rule: Field, env: Environment) -> Body:
    cel = validate["cel"].only("expressions", "variables", "auditAnnotations", "paramKind", "paramRef", "generate")
    cel["generate"].flag()  # It asks Kyverno to hand the rule to the API server. We run it ourselves.
    if bool(cel["paramKind"]) != bool(cel["paramRef"]):
        raise cel.error("paramKind and paramRef go together")
    expressions = Expressions(env, AUTHORIZER_NAMES | PARAMS if cel["paramKind"] else AUTHORIZER_NAMES)
    expressions.declare_variables(cel["variables"])
    message = validate["message"].text().strip()
    require_some(cel["expressions"], cel["auditAnnotations"])
    validations = Validations(cel["expressions"], cel["auditAnnotations"], expressions, message=message)
    body = MatchConditions(rule["celPreconditions"], expressions).guard(validations.body())
    if env.policy.fail_closed:
        body = failing_on_errors(body)
    return Parameters(cel["paramKind"], cel["paramRef"], env).for_each(body) if cel["paramKind"] else body


def compile_match_conditions(field: Field, env: Environment) -> Test:
    return MatchConditions(field, Expressions(env, AUTHORIZER_NAMES)).test()
