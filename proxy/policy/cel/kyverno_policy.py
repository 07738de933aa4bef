"""ValidatingPolicy, MutatingPolicy, ImageValidatingPolicy and their namespaced forms."""

from functools import partial
from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.model.result import Action, Outcome
from proxy.model.rule import Body, Phase, Policy
from proxy.model.scope import Scope
from proxy.policy.cel.autogen import PodTemplatePath, controller_rules, rewrites_of
from proxy.policy.cel.builder import CelPolicyBuilder, Recipe, read_actions
from proxy.policy.cel.conditions import MatchConditions
from proxy.policy.cel.expressions import PAYLOAD_NAMES, Expressions
from proxy.policy.cel.validations import Validations
from proxy.policy.match.constraints import Constraints, PayloadMatcher
from proxy.policy.metadata import check_envelope
from proxy.policy.options import CompileOptions
from proxy.values.json import EMPTY, Json, dig

_SHARED_FIELDS: Final = (
    "matchConstraints",
    "matchConditions",
    "variables",
    "failurePolicy",
    "autogen",
    "evaluation",
    "webhookConfiguration",
    "auditAnnotations",
)
_IMAGE_FIELDS: Final = (
    *("matchImageReferences", "images", "credentials", "attestors", "attestations", "validationConfigurations"),
)
_TARGET_FIELDS: Final = ("targetMatchConstraints", "targetMatchConditions")
_OTHER_MODES: Final = ("Envoy", "HTTP")
"""Those of Kyverno's authorization server. Their policies need no `matchConstraints`."""


def compile_policy(document: Json, options: CompileOptions) -> Policy:
    draft = CelPolicyBuilder(document, options)
    spec, action, recipe = draft.spec, Action.DENY, None
    with draft.noting_problems():
        action = read_actions(spec["validationActions"])
    with draft.noting_problems():
        check_envelope(document)
        _read_settings(draft)
        recipe = _recipe(draft, PodTemplatePath())
    constraints = None
    if _is_for_payloads(spec):
        draft.policy.admission = False
        with draft.noting_problems():
            # A payload has no use for these, but a mistake in them is still one.
            controller_rules(Constraints(spec["matchConstraints"]), spec["autogen"])
        draft.add_rule(PayloadMatcher(), recipe, action)
    elif _is_for_admission(spec) and (constraints := draft.constraints()):
        generated = {}
        with draft.noting_problems():
            rules = controller_rules(constraints, spec["autogen"], offline=options.offline)
            generated = {template: Constraints(spec["matchConstraints"], [rule]) for template, rule in rules.items()}
        draft.add_rule(draft.matcher(constraints), recipe, action)
        for template, selection in generated.items():
            draft.add_rule(draft.matcher(selection), partial(_build, draft, template), action, generated=True)
        if _verifies_images(draft):
            from proxy.policy.cel.images.policy import complete_rules

            complete_rules(draft, [PodTemplatePath(), *generated])
    if dig(spec.value, "evaluation", "mutateExisting", "enabled") is True:
        from proxy.policy.cel.existing import add_existing_rule

        # Added last, so that the policy still runs at admission if only this part has a mistake.
        add_existing_rule(draft, constraints or draft.constraints())
    return draft.finish()


def _verifies_images(draft: CelPolicyBuilder) -> bool:
    return draft.policy.kind.endswith("ImageValidatingPolicy")


def _is_for_payloads(spec: Field) -> bool:
    return bool(dig(spec.value, "evaluation", "mode") == "JSON")


def _is_for_admission(spec: Field) -> bool:
    if spec["targetMatchConstraints"].value:
        return False
    return bool(spec["matchConstraints"]) or dig(spec.value, "evaluation", "mode") not in _OTHER_MODES


def _read_settings(draft: CelPolicyBuilder) -> None:
    spec = draft.spec
    if draft.phase is Phase.MUTATE:
        spec.only(*_SHARED_FIELDS, "mutations", "reinvocationPolicy", *_TARGET_FIELDS)
        for name in _TARGET_FIELDS:
            if spec[name].value and not spec["evaluation"]["mutateExisting"]["enabled"].flag():
                raise spec[name].error("it needs evaluation.mutateExisting.enabled")
        switches, native = ["admission", "background", "mutateExisting"], "mutatingAdmissionPolicy"
    else:
        spec.only(
            *_SHARED_FIELDS, *(_IMAGE_FIELDS if _verifies_images(draft) else ()), "validations", "validationActions"
        )
        switches, native = ["admission", "background"], "validatingAdmissionPolicy"
    # An ApplyConfiguration always replaces atomic values here, which is all that `useServerSideApply` asks for.
    flags = ("skipBackgroundRequests", "useServerSideApply") if draft.phase is Phase.MUTATE else ()
    evaluation = spec["evaluation"].only("mode", *switches, *flags)
    if evaluation["mode"].value in _OTHER_MODES:
        raise evaluation["mode"].error(f"the mode {evaluation['mode'].value} is not supported", Fault.UNSUPPORTED)
    evaluation["mode"].choice("Kubernetes", "JSON", default="Kubernetes")
    for switch in switches:
        evaluation[switch].only("enabled")["enabled"].flag()
    draft.policy.admission = evaluation["admission"]["enabled"].flag(True)
    # It asks Kyverno to hand the policy to the API server. We run it ourselves.
    spec["autogen"].only("podControllers", native)[native].only("enabled")["enabled"].flag()


def _build(draft: CelPolicyBuilder, template: PodTemplatePath) -> Body:
    return _recipe(draft, template)()


def _recipe(draft: CelPolicyBuilder, template: PodTemplatePath) -> Recipe:
    spec = draft.spec
    if _verifies_images(draft):
        from proxy.policy.cel.images.policy import image_recipe

        return image_recipe(draft, template, PAYLOAD_NAMES if _is_for_payloads(spec) else EMPTY)
    expressions = Expressions(
        draft.env, PAYLOAD_NAMES if _is_for_payloads(spec) else EMPTY, objects=draft.phase is Phase.MUTATE
    )
    rewrites = rewrites_of(spec, template, mutates=draft.phase is Phase.MUTATE)
    expressions.declare_variables(spec["variables"], rewrites.variables)
    conditions = MatchConditions(spec["matchConditions"], expressions, rewrites.conditions)
    if draft.phase is Phase.MUTATE:
        from proxy.policy.cel.mutations import Mutations

        make_body = Mutations(spec["mutations"], expressions, template, rewrites.patches).body
        if spec["auditAnnotations"].value:
            annotations = Validations(Field(None), spec["auditAnnotations"], expressions, rewrites.conditions)
            make_body = partial(_annotated, make_body, annotations)
    else:
        make_body = Validations(spec["validations"], spec["auditAnnotations"], expressions, rewrites.conditions).body
    return lambda: conditions.guard(make_body())


def _annotated(mutations: Recipe, annotations: Validations) -> Body:
    """The annotations see the object as the mutations left it."""
    mutate, annotate = mutations(), annotations.body()

    def run(scope: Scope) -> Outcome | None:
        outcome = mutate(scope)
        annotated = outcome and annotate(scope)
        return outcome._replace(annotations=annotated.annotations) if outcome and annotated else outcome

    return run
