"""The webhooks that bring `serve` the requests which it stamps. They exist only once `reconcile` is installed."""

from collections.abc import Callable, Iterable, Sequence
from typing import Final

from proxy.control.stamps.format import REQUESTER_STAMP, TTL_LABEL, TTL_STAMP, StampPath
from proxy.control.webhooks.coverage import Channel, CoverageKey
from proxy.control.webhooks.layout import write_rules
from proxy.control.webhooks.namespace_selector import name_term
from proxy.control.webhooks.rule_needs import Catalog
from proxy.kube.discovery import Resource
from proxy.model.rule import Phase, Rule
from proxy.model.webhook_path import Path, Write
from proxy.policy.kind_registry import POLICY_RESOURCES
from proxy.values.json import Json

NewHook = Callable[[str, str], Json]
"""It takes a name and a path."""

_CHANNEL: Final = Channel(Path(Phase.MUTATE, False))


def _differs(field: str, key: str) -> str:
    return f"object.metadata.?{field}[?'{key}'] != oldObject.metadata.?{field}[?'{key}']"


_IS_CREATE: Final = "request.operation == 'CREATE'"
_TOUCHES_REQUESTER: Final = {
    "name": "stamps",
    "expression": f"{_IS_CREATE} || {_differs('annotations', REQUESTER_STAMP)}",
}
_TOUCHES_TTL: Final = {
    "name": "touches-ttl",
    "expression": f"{_IS_CREATE} || {_differs('labels', TTL_LABEL)} || {_differs('annotations', TTL_STAMP)}",
}
# The API server answers this itself, so our account needs no right to ask about others.
_MAY_DELETE: Final = (
    "authorizer.group(request.resource.group).resource(request.resource.resource)"
    ".namespace(has(request.namespace) ? request.namespace : '').name(has(request.name) ? request.name : '')"
    ".check('delete').allowed()"
)


def needed_operations(rule: Rule) -> frozenset[str]:
    """Those of whose requests a rule needs more than a watch shows."""
    facts = rule.facts.writes
    if facts is None or not facts.on_requests or rule.phase is Phase.DELETE:
        return frozenset()
    named = frozenset[str]().union(*(target.operations for target in rule.match.targets))
    return named & ({"CREATE", "DELETE", "CONNECT"} if facts.needs_requester else {"CONNECT"})


def stamp_hooks(phase: Phase, rules: Sequence[Rule], resources: Sequence[Resource], new_hook: NewHook) -> list[Json]:
    """Their names put the mutating ones after our own mutations, which may set the TTL label."""
    if phase is Phase.VALIDATE:
        return _for_rules("validate.note", StampPath.NOTE, {"DELETE", "CONNECT"}, rules, resources, new_hook)
    hooks = _for_rules("mutate.stamp-requester", StampPath.REQUESTER, {"CREATE"}, rules, resources, new_hook)
    hooks = [hook | {"matchConditions": [_TOUCHES_REQUESTER]} for hook in hooks] + _for_ttl(resources, new_hook)
    return [hook | {"reinvocationPolicy": "IfNeeded"} for hook in hooks]


def _for_rules(
    name: str, path: str, operations: set[str], rules: Sequence[Rule], resources: Sequence[Resource], new_hook: NewHook
) -> list[Json]:
    """What tenants need has a webhook of its own, so that they have no say in other namespaces."""
    catalog, shared, of_tenants, tenants = Catalog(resources), set[Write](), set[Write](), set[str]()
    for rule in rules:
        needed = needed_operations(rule) & operations
        for need in catalog.needs_of(rule) if needed else ():
            write = need.write
            if write.operation in needed and (write.operation == "CONNECT" or "/" not in write.resource):
                writes = {write, write._replace(operation="UPDATE")} if write.operation == "CREATE" else {write}
                (of_tenants if rule.policy.namespace else shared).update(writes)
                tenants.add(rule.policy.namespace)
    hooks = [new_hook(f"{name}.admission-proxy", path) | {"rules": _rules(shared, "*")}] if shared else []
    if of_tenants - shared:
        hook = new_hook(f"{name}.namespaced.admission-proxy", path)
        terms = [*hook["namespaceSelector"]["matchExpressions"], name_term("In", tenants - {""})]
        selector = {"matchExpressions": terms}
        hooks.append(hook | {"rules": _rules(of_tenants - shared, "Namespaced"), "namespaceSelector": selector})
    return hooks


def _for_ttl(resources: Sequence[Resource], new_hook: NewHook) -> list[Json]:
    writes = set()
    for each in resources:
        if "delete" in each.verbs:
            writes |= {Write(each.group, each.plural, "CREATE"), Write(each.group, each.plural, "UPDATE")}
            # The status of many kinds can carry a change of labels.
            if "status" in each.subresources and (each.group, each.plural) not in POLICY_RESOURCES:
                writes.add(Write(each.group, f"{each.plural}/status", "UPDATE"))
    if not writes:
        return []
    shared = {
        "rules": _rules(writes, "*"),
        "objectSelector": {"matchExpressions": [{"key": TTL_LABEL, "operator": "Exists"}]},
    }
    allowed = new_hook("mutate.stamp-ttl.admission-proxy", StampPath.TTL) | shared
    allowed["matchConditions"] = [_TOUCHES_TTL, {"name": "may-delete", "expression": _MAY_DELETE}]
    # An old stamp could otherwise be put back while no replica answers. Only a write that brings one is refused then.
    refused = (
        new_hook("mutate.stamp-ttl-unstamp.admission-proxy", StampPath.NO_TTL) | shared | {"failurePolicy": "Fail"}
    )
    may_not = {"name": "may-not-delete", "expression": f"!{_MAY_DELETE}"}
    has_stamp = f"object.metadata.?annotations[?'{TTL_STAMP}'].hasValue()"
    refused["matchConditions"] = [_TOUCHES_TTL, may_not, {"name": "has-stamp", "expression": has_stamp}]
    warned = new_hook("mutate.stamp-ttl-warn.admission-proxy", StampPath.NO_TTL) | shared
    warned["matchConditions"] = [_TOUCHES_TTL, may_not]
    return [allowed, refused, warned]


def _rules(writes: Iterable[Write], scope: str) -> list[Json]:
    return write_rules((CoverageKey(_CHANNEL, write, "*") for write in writes), scope)
