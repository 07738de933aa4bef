"""DeletingPolicy and NamespacedDeletingPolicy. Each stored object that may be due comes as a request to create it."""

from typing import Final

from proxy.documents.fields import Field
from proxy.model.rule import Phase, Policy
from proxy.model.writes import KindUse
from proxy.policy.cel.builder import CelPolicyBuilder
from proxy.policy.cel.conditions import MatchConditions
from proxy.policy.cel.expressions import Expressions
from proxy.policy.match.constraints import ConstraintMatcher, stored_constraints
from proxy.policy.metadata import check_envelope
from proxy.policy.options import CompileOptions
from proxy.policy.writes.rule import DELETES, answering, deletion_facts, refuse_in_sidecar
from proxy.policy.writes.stored import api_version_of
from proxy.values.json import Json

_FIELDS: Final = ("matchConstraints", "conditions", "variables", "schedule", "deletionPropagationPolicy")


def compile_deleting_policy(document: Json, options: CompileOptions) -> Policy:
    """With a mistake in it, it has no rule: to delete nothing is the safe reading."""
    draft = CelPolicyBuilder(document, options)
    with draft.noting_problems():
        check_envelope(document)
        refuse_in_sidecar(draft.spec.only(*_FIELDS), options)
        _add_rule(draft, draft.spec)
    return draft.finish()


def _add_rule(draft: CelPolicyBuilder, spec: Field) -> None:
    facts, home = deletion_facts(spec), draft.policy.namespace
    constraints = stored_constraints(spec["matchConstraints"].required())
    constraints.note_reads(draft.env.recorder)
    match = ConstraintMatcher([constraints], home)
    for target in match.targets:
        draft.env.recorder.note_write(KindUse(api_version_of(target.group, target.version), target.kind, home))
    expressions = Expressions(draft.env)
    expressions.declare_variables(spec["variables"])
    conditions = MatchConditions(spec["conditions"], expressions)
    if not draft.policy.problems:
        draft.add_write_rule(Phase.DELETE, match, lambda: answering(conditions.guard(lambda _: DELETES)), facts)
