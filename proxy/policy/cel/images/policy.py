"""The rules of an ImageValidatingPolicy: those of a ValidatingPolicy, each with a twin that pins digests."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from proxy.documents.fields import FieldError
from proxy.lang.cel.tree import CelNode
from proxy.model.result import Outcome
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.cel.autogen import PodTemplatePath, rewrites_of
from proxy.policy.cel.builder import CelPolicyBuilder, Recipe
from proxy.policy.cel.conditions import MatchConditions
from proxy.policy.cel.expressions import Expressions
from proxy.policy.cel.images.checks import ImageChecks
from proxy.policy.cel.images.selection import ImageSelection
from proxy.policy.cel.validations import Validations
from proxy.policy.images.pinning import pinning_twin
from proxy.values.json import EMPTY, dig


def image_recipe(
    draft: CelPolicyBuilder, template: PodTemplatePath, names: Mapping[str, CelNode] = EMPTY, *, pins: bool = False
) -> Recipe:
    spec = draft.spec
    checks, rewrites = ImageChecks(spec, draft.env), rewrites_of(spec, template, mutates=False)
    expressions = Expressions(draft.env, {**names, **checks.names()}, functions=checks.functions())
    expressions.declare_variables(spec["variables"], rewrites.variables)
    checks.compile_expressions(expressions, rewrites.conditions)
    conditions = MatchConditions(spec["matchConditions"], expressions, rewrites.conditions)
    validations = Validations(spec["validations"], spec["auditAnnotations"], expressions, rewrites.conditions)

    def build() -> Body:
        verify = checks.around(validations.body())
        return conditions.guard(partial(checks.pin, verify) if pins else verify)

    return build


def complete_rules(draft: CelPolicyBuilder, templates: Sequence[PodTemplatePath]) -> None:
    """`templates` are those of the policy's rules, in order."""
    policy = draft.policy
    if policy.problems:
        _confine_to_its_images(draft)
    elif dig(draft.spec.value, "validationConfigurations", "mutateDigest") is not False:
        pairs = zip(policy.rules, templates, strict=True)
        policy.rules += [pinning_twin(rule, cache(partial(_pin, draft, each))) for rule, each in pairs if rule.may_deny]


def _pin(draft: CelPolicyBuilder, template: PodTemplatePath) -> Body:
    return image_recipe(draft, template, pins=True)()


def _confine_to_its_images(draft: CelPolicyBuilder) -> None:
    """A policy that cannot run is an error only for the images that it would have judged, if those can be told."""
    with suppress(FieldError):
        if draft.spec["matchImageReferences"].value and not draft.spec["images"].value:
            selection = ImageSelection(draft.spec, draft.env)
            for rule in draft.policy.rules:
                rule.build = partial(_for_selected, selection, rule.build)


def _for_selected(selection: ImageSelection, build: Recipe) -> Body:
    broken = build()

    def run(scope: Scope) -> Outcome | None:
        return broken(scope) if any(selection.images(scope).values()) else None

    return run
