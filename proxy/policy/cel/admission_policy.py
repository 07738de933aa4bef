"""Kubernetes' ValidatingAdmissionPolicy and MutatingAdmissionPolicy, for `apply` and `test`."""

from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.model.result import Action
from proxy.model.rule import Body, Phase, Policy
from proxy.policy.cel.autogen import PodTemplatePath
from proxy.policy.cel.bindings import JOINED
from proxy.policy.cel.builder import CelPolicyBuilder, Recipe, read_actions
from proxy.policy.cel.conditions import MatchConditions
from proxy.policy.cel.expressions import Expressions
from proxy.policy.cel.library.authorizer import AUTHORIZER_NAMES
from proxy.policy.cel.mutations import Mutations
from proxy.policy.cel.parameters import PARAMS, Parameters, check_reference
from proxy.policy.cel.validations import Validations, failing_on_errors, require_some
from proxy.policy.match.constraints import Constraints
from proxy.policy.metadata import check_envelope
from proxy.policy.options import CompileOptions
from proxy.values.json import Json

_SHARED_FIELDS: Final = ("matchConstraints", "matchConditions", "variables", "failurePolicy", "paramKind")


def _split(document: Json) -> tuple[Json, Json]:
    """The document as it was written, and what `join_bindings` added."""
    if JOINED not in document:
        message = f"the API server runs a {document['kind']} itself; here it is only for apply, test and check"
        raise Field(document)["kind"].error(message, Fault.UNSUPPORTED)
    return {key: value for key, value in document.items() if key != JOINED}, document[JOINED]


def check_binding(joined: Json) -> None:
    document, has_policy = _split(joined)
    check_envelope(document, ())
    spec = Field(document)["spec"].required()
    spec.only("policyName", "paramRef", "matchResources", *(["validationActions"] * ("Valid" in document["kind"])))
    if not has_policy:
        raise spec["policyName"].error(f'no policy named "{spec["policyName"].required().text()}" was given')
    Constraints(spec["matchResources"])
    read_actions(spec["validationActions"])
    if spec["paramRef"]:
        check_reference(spec["paramRef"])


def compile_admission_policy(joined: Json, options: CompileOptions) -> Policy:
    """One rule a binding. As in Kyverno's CLI, a policy with no binding runs as if it had one that denies."""
    document, bindings = _split(joined)
    draft = CelPolicyBuilder(document, options)
    draft.policy.admission = False
    recipe = None
    with draft.noting_problems():
        check_envelope(document)
        recipe = _recipe(draft)
    if constraints := draft.constraints():
        for binding in Field(bindings or [None], ("bindings",)):
            with draft.noting_problems():
                spec = binding["spec"]
                match = draft.matcher(constraints, Constraints(spec["matchResources"]))
                action = read_actions(spec["validationActions"]) if draft.phase is Phase.VALIDATE else Action.DENY
                draft.add_rule(match, _with_parameters(recipe, draft, spec["paramRef"]), action)
    return draft.finish()


def _with_parameters(recipe: Recipe | None, draft: CelPolicyBuilder, reference: Field) -> Recipe | None:
    if recipe is None or not (draft.spec["paramKind"] and reference):
        return recipe
    parameters = Parameters(draft.spec["paramKind"], reference, draft.env)
    return lambda: parameters.for_each(recipe())


def _recipe(draft: CelPolicyBuilder) -> Recipe:
    spec, mutates = draft.spec, draft.phase is Phase.MUTATE
    spec.only(
        *_SHARED_FIELDS, *(("mutations", "reinvocationPolicy") if mutates else ("validations", "auditAnnotations"))
    )
    names = AUTHORIZER_NAMES | PARAMS if spec["paramKind"] else AUTHORIZER_NAMES
    expressions = Expressions(draft.env, names, objects=mutates)
    expressions.declare_variables(spec["variables"])
    conditions = MatchConditions(spec["matchConditions"], expressions)
    if mutates:
        if not list(spec["mutations"]):
            raise spec["mutations"].error("at least one mutation is required")
        mutations = Mutations(
            spec["mutations"], expressions, PodTemplatePath(), PodTemplatePath(), replaces_atomic=False
        )
        return lambda: conditions.guard(mutations.body())
    require_some(spec["validations"], spec["auditAnnotations"])
    validations = Validations(spec["validations"], spec["auditAnnotations"], expressions)

    def build() -> Body:
        body = conditions.guard(validations.body(annotations_must_work=True))
        return failing_on_errors(body) if draft.policy.fail_closed else body

    return build
