"""CleanupPolicy and ClusterCleanupPolicy. Each stored object that may be due comes as a request to create it."""

from dataclasses import replace
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.masking import REQUESTERS
from proxy.model.facts import RuleFacts
from proxy.model.result import Action, Outcome, Status
from proxy.model.rule import Phase, Policy, Rule
from proxy.model.scope import Scope
from proxy.model.writes import KindUse
from proxy.policy.classic.context import compile_context
from proxy.policy.environment import Environment
from proxy.policy.match.classic import ClassicMatcher
from proxy.policy.match.salvage import spec_meant
from proxy.policy.metadata import check_envelope, new_policy, problem_of, rule_timeouts
from proxy.policy.options import CompileOptions
from proxy.policy.writes.rule import DELETES, answering, deletion_facts, refuse_in_sidecar
from proxy.policy.writes.stored import StoredObjects, api_version_of
from proxy.rules.conditions.compiler import compile_conditions
from proxy.values.json import Json

_FIELDS: Final = ("match", "exclude", "context", "conditions", "schedule", "deletionPropagationPolicy")
_KEPT: Final = Outcome(Status.SKIP, "conditions not met")


def compile_cleanup_policy(document: Json, options: CompileOptions) -> Policy:
    """With a mistake in it, it has no rule: to delete nothing is the safe reading."""
    policy = new_policy(document, options, namespaced=document["kind"] == "CleanupPolicy")
    env = Environment.of(policy, options)
    spec = spec_meant(document)
    try:
        policy.write_rules.append(_compile_rule(spec, env))
    except Exception as error:
        policy.problems.append(problem_of(error))
    if policy.problems:
        policy.write_rules.clear()
    return env.recorder.finish(policy)


def _compile_rule(spec: Field, env: Environment) -> Rule:
    policy = env.policy
    check_envelope(policy.document)
    refuse_in_sidecar(spec.only(*_FIELDS), env.options)
    facts = deletion_facts(spec)
    selection = {section: _for_stored_objects(spec[section]) for section in ("match", "exclude")}
    match = ClassicMatcher(Field(selection, spec.path), frozenset({"CREATE"}), policy.namespace, None)
    match.note_reads(env.recorder)
    uses = [KindUse(api_version_of(each.group, each.version), each.kind, policy.namespace) for each in match.targets]
    for use in uses:
        if use.kind == "*":
            raise spec["match"].error("each filter must name the kinds to delete")
        StoredObjects(env).check(spec["match"], use)
    names = env.names.with_entry("target", lambda scope: scope.object, REQUESTERS)
    hold = compile_conditions(spec["conditions"], compile_context(spec["context"], env.with_names(names)).names)

    def run(scope: Scope) -> Outcome:
        return DELETES if hold(scope) else _KEPT

    body = answering(run)
    return Rule(
        policy=policy,
        name="",
        phase=Phase.DELETE,
        match=match,
        build=lambda: body,
        timeout=rule_timeouts(policy, [""], env.options.rule_timeout)[""],
        action=Action.AUDIT,
        may_deny=False,
        facts=env.recorder.take(RuleFacts(writes=replace(facts, written=tuple(uses)))),
    )


def _for_stored_objects(group: Field) -> Json:
    """A stored object has no requester and no operation. Kyverno refuses the first, and passes over the second."""
    if not group:
        return None
    for key in ("subjects", "roles", "clusterRoles"):
        if group[key].value:
            raise group[key].error("a stored object has no requester to select it by")
    result = group.mapping() | {key: list(map(_for_stored_objects, group[key])) for key in ("any", "all") if group[key]}
    if group["resources"]:
        result["resources"] = group["resources"].mapping() | {"operations": None}
    return result
