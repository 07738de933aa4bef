"""PolicyException of `kyverno.io`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from proxy.documents.fields import Field, FieldError, Problem
from proxy.lang.template.known_names import NameCheck, declared_names
from proxy.lang.template.placeholders import has_variables
from proxy.lang.template.variables import Names
from proxy.model.errors import EvaluationError
from proxy.model.request import Shape
from proxy.model.rule import Policy, PolicyException, Rule
from proxy.model.scope import Reader, Scope, Test
from proxy.model.taint import HIDDEN
from proxy.policy.classic.rule import BodyBuilder
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.policy.match.classic import FilterGroup, selection, settled
from proxy.policy.metadata import new_exception
from proxy.policy.options import CompileOptions
from proxy.rules.conditions.compiler import compile_conditions
from proxy.values.json import Json
from proxy.values.wildcard import matches


def compile_exception(document: Json, options: CompileOptions) -> PolicyException:
    return new_exception(document, options, _fill)


def _fill(exception: PolicyException, spec: Field, options: CompileOptions) -> None:
    spec.only("match", "exclude", "conditions", "exceptions", "podSecurity", "background")
    excused = [
        (item.only("policyName", "ruleNames")["policyName"].required().text(), item["ruleNames"].required().texts())
        for item in spec["exceptions"].required()
    ]
    match = FilterGroup(spec["match"].required())
    exclude = FilterGroup(spec["exclude"])
    conditions = _conditions(spec["conditions"], options)
    if spec["podSecurity"].value:
        from proxy.rules.pod_security.exclusions import compile_exclusions

        compile_exclusions(spec["podSecurity"])
        exception.partial = spec.value

    def covers(rule: Rule) -> bool:
        return rule.policy.kind in CLASSIC_POLICY_KINDS and any(
            policy == rule.policy.key and matches(pattern, rule.name)
            for policy, patterns in excused
            for pattern in patterns
        )

    @lru_cache(maxsize=64)
    def narrowed(key: tuple[str, ...]) -> bool | Test:
        return selection(match, exclude, Shape(*key))

    def applies(scope: Scope) -> bool:
        return settled(narrowed(scope.request.key), scope) and scope.now() < exception.expires and conditions(scope)

    exception.concerns = lambda shape: selection(match, exclude, shape) is not False
    exception.covers, exception.applies = covers, applies


def _conditions(field: Field, options: CompileOptions) -> Test:
    """They see the context of the rule that they excuse."""
    if type(field.value) is dict and field.value.get("any") == []:
        field = Field({**field.value, "any": None}, field.path)  # In a rule it would be false. Here it asks nothing.
    names = Names(explain=options.explain, offline=options.offline, others=NameCheck(options.given_names))
    without_context = compile_conditions(field, names.opened(), excuses=True)
    if not has_variables(field.value):
        return without_context

    @lru_cache(maxsize=64)
    def with_context(names: Names) -> Test:
        entries = {name: _unless_hidden(read) for name, read in names.entries.items()}
        return compile_conditions(field, replace(names, entries=entries).opened(), excuses=True)

    def hold(scope: Scope) -> bool:
        build = scope.rule.build
        if isinstance(build, BodyBuilder) and build.names.entries:
            return with_context(build.names)(scope)
        return without_context(scope)

    return hold


def unknown_variable(
    exception: PolicyException, policies: Mapping[str, Policy], options: CompileOptions
) -> Problem | None:
    """Which names the conditions may read is known only when every policy that they excuse is at hand."""
    spec = Field(exception.document)["spec"]
    excused = [item["policyName"].text() for item in spec["exceptions"]]
    if not (has_variables(spec["conditions"].value) and all(key in policies for key in excused)):
        return None
    entries = declared_names([policies[key].document["spec"] for key in excused])
    try:
        compile_conditions(spec["conditions"], Names(others=NameCheck(options.given_names.union(entries))))
    except FieldError as error:
        return error.problem
    return None


def _unless_hidden(read: Reader) -> Reader:
    """An exception's author could learn fetched data from the verdicts, one guess at a time."""

    def guarded(scope: Scope) -> Json:
        value, taint = scope.traced(read)
        if taint & HIDDEN:
            raise EvaluationError("an exception cannot read fetched data")
        return value

    return guarded
