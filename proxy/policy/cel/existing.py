"""`mutateExisting` of a MutatingPolicy. In its mutations `object` is the target, and `request.object` the trigger."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.cel.parser import parse
from proxy.lang.cel.tree import CelNode, Op
from proxy.model.errors import EvaluationError, LookupFailed
from proxy.model.lookup import ApiPath, LookupFailure
from proxy.model.request import Request
from proxy.model.result import Outcome
from proxy.model.rule import Body, Phase
from proxy.model.scope import Reader, Scope
from proxy.model.writes import KindUse, WriteFacts
from proxy.policy.cel.autogen import PodTemplatePath
from proxy.policy.cel.builder import CelPolicyBuilder, Recipe
from proxy.policy.cel.conditions import MatchConditions
from proxy.policy.cel.expressions import Expressions
from proxy.policy.cel.generated_kinds import whole_fetches
from proxy.policy.cel.mutations import Mutations
from proxy.policy.match.classic import settled
from proxy.policy.match.constraints import ConstraintMatcher, Constraints, stored_constraints
from proxy.policy.writes.changes import TargetChanges
from proxy.policy.writes.fetched import FetchedObjects, each_object, not_found
from proxy.policy.writes.rule import UNREADABLE, answering, refuse_in_sidecar, with_request_needs
from proxy.policy.writes.stored import ServedKind, StoredObjects, api_version_of
from proxy.values.json import Json, text_at

_Found = tuple[ServedKind, str, Json]
"""A target's kind, the subresource to write it through, and the target."""
_Finder = Callable[[Scope, TargetChanges], Iterator[_Found]]

# A mutation replaces `request.object` with its result, so the trigger's request is kept as the run's parameter.
_NAMES: Final = {"request": CelNode(Op.READ, object, lambda scope: scope.run.parameter or scope.request_value)}


def add_existing_rule(draft: CelPolicyBuilder, triggers: Constraints) -> None:
    """Without `targetMatchConstraints`, each trigger is its own target."""
    facts, recipe = UNREADABLE, None
    match = ConstraintMatcher([triggers], draft.policy.namespace)
    if not draft.policy.problems:
        with draft.noting_problems():
            refuse_in_sidecar(draft.spec["evaluation"]["mutateExisting"], draft.env.options)
            recipe = _recipe(draft, triggers)
            facts = _read_facts(draft.spec)
    draft.add_write_rule(Phase.MUTATE_EXISTING, match, recipe, facts)


def _read_facts(spec: Field) -> WriteFacts:
    evaluation, changes_trigger = spec["evaluation"], not spec["targetMatchConstraints"].value
    facts = WriteFacts(
        on_requests=evaluation["admission"]["enabled"].flag(True),
        on_existing=evaluation["background"]["enabled"].flag(True) or changes_trigger,
        changes_trigger=changes_trigger,
        skips_own_writes=evaluation["skipBackgroundRequests"].flag(True),
    )
    return with_request_needs(facts, spec.value)


def _recipe(draft: CelPolicyBuilder, triggers: Constraints) -> Recipe:
    spec, stored = draft.spec, StoredObjects(draft.env)
    expressions = Expressions(draft.env, _NAMES, objects=True)
    expressions.declare_variables(spec["variables"])
    conditions = MatchConditions(spec["matchConditions"], expressions)
    target_conditions = MatchConditions(spec["targetMatchConditions"], expressions)
    mutations = Mutations(spec["mutations"], expressions, PodTemplatePath(), PodTemplatePath())
    field = spec["targetMatchConstraints"]
    selection = Field({key: value for key, value in field.mapping().items() if key != "expression"}, field.path)
    expression = expressions.check(field["expression"]) if field["expression"].value else None
    constraints = stored_constraints(selection, needs_rules=expression is None) if field.value else None
    if constraints is not None:
        draft.env.access.always_read_live()
        constraints.note_reads(draft.env.recorder)
    for api_version, resource, namespace in whole_fetches(parse(expression.text)) if expression else ():
        draft.env.recorder.note_write(KindUse(api_version, resource, stored.tenant or namespace))
    for rule in (constraints or triggers).rules:
        for target in rule.targets:
            if constraints is not None and target.kind == "*":
                raise field["resourceRules"].error("name the resources of the targets, with no wildcard")
            api_version = api_version_of(target.group, target.version)
            draft.env.recorder.note_write(KindUse(api_version, target.kind, stored.tenant, target.subresource))

    def build() -> Body:
        find: _Finder = partial(_trigger_itself, stored)
        if expression is not None:
            find = partial(_given_by, expression.reader(), stored)
        elif constraints is not None:
            find = partial(_selected_by, constraints, stored)
        change = partial(_changed, constraints, target_conditions.guard(mutations.body()))
        return answering(conditions.guard(partial(_change_targets, find, change)))

    return build


def _change_targets(find: _Finder, change: Callable[[Scope, ServedKind, Json], Json], scope: Scope) -> Outcome:
    changes, seen = TargetChanges(scope), set[ApiPath]()
    for kind, subresource, target in list(find(scope, changes)):
        path = kind.path(text_at(target, "metadata", "namespace"), text_at(target, "metadata", "name"))
        if (path := path._replace(subresource=subresource)) not in seen:
            seen.add(path)
            changes.visit(path, target, partial(change, scope, kind))
    return changes.outcome()


def _changed(constraints: Constraints | None, mutate: Body, scope: Scope, kind: ServedKind, target: Json) -> Json:
    def work(scope: Scope) -> Json:
        if constraints is None or _selects(constraints, scope):
            mutate(scope)
        return scope.object

    trigger = scope.request_value
    scope.run.take_parameter(trigger, 0)
    return scope.supposing(work, _request_for(scope.request, kind, target), target, trigger)


def _selects(constraints: Constraints, scope: Scope) -> bool:
    try:
        return all(settled(verdict, scope) for _, verdict in constraints.checks(scope.request.shape))
    except LookupFailed as error:
        if error.failure is LookupFailure.NOT_FOUND:
            return False  # Its namespace has gone since the targets were listed.
        raise


def _request_for(trigger: Request, kind: ServedKind, target: Json) -> Request:
    """What selectors, `namespaceObject` and the schema of a merge go by."""
    path = kind.path(text_at(target, "metadata", "namespace"), text_at(target, "metadata", "name"))
    resource = {"group": path.group, "version": path.version, "resource": path.resource}
    return trigger.changed(
        {"kind": {"kind": kind.kind}, "resource": resource, "requestResource": resource, "subResource": ""}
        | {"namespace": path.namespace, "name": path.name, "operation": "CREATE", "object": target, "oldObject": None}
    )


def _trigger_itself(stored: StoredObjects, scope: Scope, _: TargetChanges) -> Iterator[_Found]:
    request = scope.request
    if request.operation in ("CREATE", "UPDATE") and request.shape.subresource in ("", "status"):
        api_version = api_version_of(request.group, request.version)
        kind = ServedKind(api_version, request.kind, request.resource, bool(request.scoped_namespace))
        stored.confine(kind, request.scoped_namespace)
        yield kind, request.shape.subresource, request.object


def _selected_by(constraints: Constraints, stored: StoredObjects, scope: Scope, _: TargetChanges) -> Iterator[_Found]:
    for target in (target for rule in constraints.rules for target in rule.targets):
        kind = stored.served(scope, api_version_of(target.group, target.version), target.kind)
        for item in stored.list(scope, "targets", kind, stored.tenant):
            yield kind, target.subresource, item


def _given_by(read: Reader, stored: StoredObjects, scope: Scope, changes: TargetChanges) -> Iterator[_Found]:
    try:
        given = read(scope)
    except LookupFailed as error:
        if error.failure is not LookupFailure.NOT_FOUND:
            raise
        changes.missing += not_found(scope)
        return
    fetched = FetchedObjects(scope)
    for value in each_object(scope, given):
        namespace, name = text_at(value, "metadata", "namespace"), text_at(value, "metadata", "name")
        if known := fetched.type_of(value):
            kind = stored.served(scope, *known)
            stored.confine(kind, namespace)
            yield kind, "", kind.typed(value)
            continue
        # Any other map only names its target, so that nothing but a stored object is ever changed.
        if not (name and text_at(value, "apiVersion") and text_at(value, "kind")):
            raise EvaluationError("a target needs an apiVersion, a kind and a name")
        kind = stored.served(scope, value["apiVersion"], value["kind"])
        if (found := stored.get(scope, "targets", kind, kind.path(namespace, name))) is None:
            changes.missing.append(kind.path(namespace, name))
        else:
            yield kind, "", found
