"""What the author of a rule that writes should know before it runs."""

from collections.abc import Sequence

from proxy.documents.fields import Field
from proxy.model.lookup import HOLE
from proxy.model.rule import Phase, Policy
from proxy.model.writes import KindUse
from proxy.policy.lint.notebook import Notebook, Topic
from proxy.values.wildcard import matches

_NOT_STORED = "it is passed on to `reconcile` on a best-effort basis, and is lost while that or `serve` is down"


def check_write_rules(notebook: Notebook, policy: Policy, tenant_writes: Sequence[str]) -> None:
    for rule in policy.write_rules:
        facts, notebook.rule = rule.facts.writes, rule.name
        assert facts is not None
        place = Field(None, policy.path_of_rule(rule.name))
        operations = {operation for target in rule.match.targets for operation in target.operations}
        if facts.on_requests and any("CONNECT" in each.operations and each.subresource for each in rule.match.targets):
            notebook.warn(Topic.BEST_EFFORT, place, f"nothing is stored of a CONNECT, so {_NOT_STORED}")
        if facts.on_requests and facts.needs_requester and "DELETE" in operations:
            notebook.warn(Topic.BEST_EFFORT, place, f"the requester of a DELETE is not stored, so {_NOT_STORED}")
        for use in facts.written if rule.phase is Phase.GENERATE and rule.name else ():
            if fault := _scope_fault(notebook, use):
                notebook.warn(Topic.SCOPE, place, fault)
        if policy.namespace and not (
            tenant_writes and all(_is_listed(notebook, each, tenant_writes) for each in facts.written)
        ):
            kinds = ", ".join(sorted({each.kind for each in facts.written if HOLE not in each.kind})) or "its kinds"
            message = f"a namespaced policy writes nothing until `reconcile --tenant-writes` lists {kinds}"
            notebook.warn(Topic.TENANT_WRITES, place, message)


def _is_listed(notebook: Notebook, use: KindUse, tenant_writes: Sequence[str]) -> bool:
    from proxy.policy.writes.stored import ServedKind, tenants_may_write  # The rule that writes has imported it.

    known = [ServedKind(each.api_version, each.kind, each.plural, True) for each in notebook.catalog.named(use.kind)]
    meant = [each for each in known if matches(use.api_version.removeprefix("*/"), each.api_version)]
    return all(
        tenants_may_write(tenant_writes, each)
        for each in meant or [ServedKind(use.api_version, use.kind, use.kind, True)]
    )


def _scope_fault(notebook: Notebook, use: KindUse) -> str:
    """The compiler knows the scope of built-in kinds alone."""
    for known in notebook.catalog.named(use.kind):
        if known.api_version == use.api_version and known.namespaced != bool(use.namespace):
            fault = "has a namespace, and the rule names none" if known.namespaced else "has no namespace"
            return f"{use.kind} of {use.api_version} {fault}"
    return ""
