"""PolicyException of `kyverno.io`."""

from functools import lru_cache

from proxy.lang.names import Names
from proxy.model.fields import Field, FieldError
from proxy.model.request import Shape
from proxy.model.rule import Exemption, Rule
from proxy.model.scope import Scope, Test
from proxy.policy.classic.match import FilterGroup, selection, settled
from proxy.policy.compiling import EXPIRES, check_envelope, expiry, identity
from proxy.policy.options import CompileOptions
from proxy.rules.conditions import compile_conditions
from proxy.values.data import Json
from proxy.values.wildcard import matches


def compile_exception(document: Json, options: CompileOptions) -> Exemption:
    """An exception with a problem excuses nothing."""
    name, namespace = identity(document, options, namespaced=True)
    exemption = Exemption(name, namespace, document, covers=lambda _: False, applies=lambda _: False)
    try:
        check_envelope(document, (EXPIRES,))
        _fill(exemption, Field(document)["spec"].required(), options)
    except FieldError as error:
        exemption.problems.append(error.problem)
    return exemption


def _fill(exemption: Exemption, spec: Field, options: CompileOptions) -> None:
    spec.only("match", "exclude", "conditions", "exceptions", "podSecurity", "background")
    excused = [
        (item.only("policyName", "ruleNames")["policyName"].required().text(), item["ruleNames"].required().texts())
        for item in spec["exceptions"].required()
    ]
    match = FilterGroup(spec["match"].required())
    exclude = FilterGroup(spec["exclude"])
    conditions = compile_conditions(spec["conditions"], Names(explain=options.explain, offline=options.offline))
    expires = expiry(exemption.document)
    if spec["podSecurity"].value:
        from proxy.rules.pod_security.exclusions import compile_exclusions

        compile_exclusions(spec["podSecurity"])
        exemption.partial = spec.value

    def covers(rule: Rule) -> bool:
        return rule.policy.kind in ("ClusterPolicy", "Policy") and any(
            policy == rule.policy.key and matches(pattern, rule.name)
            for policy, patterns in excused
            for pattern in patterns
        )

    @lru_cache(maxsize=64)
    def narrowed(key: tuple[str, ...]) -> bool | Test:
        return selection(match, exclude, Shape(*key))

    def applies(scope: Scope) -> bool:
        return settled(narrowed(scope.request.key), scope) and scope.now() < expires and conditions(scope)

    exemption.concerns = lambda shape: selection(match, exclude, shape) is not False
    exemption.covers, exemption.applies = covers, applies
