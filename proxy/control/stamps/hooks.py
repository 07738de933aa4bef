"""The webhooks that bring `serve` the requests which it stamps. They exist only once `reconcile` is installed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from proxy.control.stamps.format import REQUESTER_STAMP, TTL_LABEL, TTL_STAMP, StampPath
from proxy.control.webhooks.coverage import Channel, CoverageKey
from proxy.control.webhooks.exclusion_conditions import exclusion_conditions
from proxy.control.webhooks.layout import write_rules
from proxy.control.webhooks.namespace_selector import name_term
from proxy.control.webhooks.rule_needs import Catalog
from proxy.kube.discovery import Resource
from proxy.model.rule import Phase, Rule
from proxy.model.webhook_path import Path, Write
from proxy.policy.kind_registry import POLICY_RESOURCES
from proxy.review.exclusions import Exclusions, Requesters
from proxy.values.json import Json, list_at

_CHANNEL: Final = Channel(Path(Phase.MUTATE, False))


def _differs(field: str, key: str) -> str:
    return f"object.metadata.?{field}[?'{key}'] != oldObject.metadata.?{field}[?'{key}']"


_REINVOKED: Final = {"reinvocationPolicy": "IfNeeded"}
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


class StampHook(NamedTuple):
    name: str
    path: str
    fields: Json
    """What it has besides the fields that all of our webhooks share."""
    tenants: frozenset[str] = frozenset()
    """The namespaces that it is limited to, if it is."""

    def written_over(self, shared: Json, exclusions: Exclusions | None) -> Json:
        terms = [*shared["namespaceSelector"]["matchExpressions"], *self._terms()]
        hook: Json = shared | self.fields | {"namespaceSelector": {"matchExpressions": terms}}
        if exclusions and self.path in (StampPath.TTL, StampPath.NO_TTL):
            # To be spared the policies must neither void a user's TTL label, nor let them bring a stamp of their own.
            exclusions = exclusions._replace(requesters=Requesters((), ()))
        if conditions := exclusion_conditions(exclusions):
            hook["matchConditions"] = [*list_at(hook, "matchConditions"), *conditions]
        return hook

    def is_among(self, registered: Iterable[Json]) -> bool:
        return any(
            (hook["name"], hook.get("rules")) == (self.name, self.fields["rules"])
            and list_at(hook, "namespaceSelector", "matchExpressions")[1:] == self._terms()
            for hook in registered
        )

    def _terms(self) -> list[Json]:
        return [name_term("In", self.tenants)] if self.tenants else []


def stamp_hooks(rules: Sequence[Rule], resources: Sequence[Resource]) -> dict[Phase, list[StampHook]]:
    """Their names put the mutating ones after our own mutations, which may set the TTL label."""
    catalog, on_create = Catalog(resources), {"matchConditions": [_TOUCHES_REQUESTER], **_REINVOKED}
    notes = StampHook("validate.note", StampPath.NOTE, {})
    requesters = StampHook("mutate.stamp-requester", StampPath.REQUESTER, on_create)
    return {
        Phase.VALIDATE: [*_for_rules(notes, {"DELETE", "CONNECT"}, rules, catalog)],
        Phase.MUTATE: [*_for_rules(requesters, {"CREATE"}, rules, catalog), *_for_ttl(resources)],
    }


def _for_rules(hook: StampHook, operations: set[str], rules: Sequence[Rule], catalog: Catalog) -> Iterator[StampHook]:
    """What tenants need has a webhook of its own, so that they have no say in other namespaces."""
    shared, of_tenants, tenants = set[Write](), set[Write](), set[str]()
    for rule in rules:
        needed = needed_operations(rule) & operations
        for write in (need.write for need in catalog.needs_of(rule)) if needed else ():
            if write.operation in needed and (write.operation == "CONNECT" or "/" not in write.resource):
                # An UPDATE must leave the stamp as it is.
                writes = {write, write._replace(operation="UPDATE")} if write.operation == "CREATE" else {write}
                (of_tenants if rule.policy.namespace else shared).update(writes)
                tenants.add(rule.policy.namespace)
    if shared:
        yield StampHook(f"{hook.name}.admission-proxy", hook.path, hook.fields | {"rules": _rules(shared, "*")})
    if of_tenants - shared:
        fields = hook.fields | {"rules": _rules(of_tenants - shared, "Namespaced")}
        yield StampHook(f"{hook.name}.namespaced.admission-proxy", hook.path, fields, frozenset(tenants - {""}))


def _for_ttl(resources: Sequence[Resource]) -> Iterator[StampHook]:
    writes = set()
    for each in resources:
        if "delete" in each.verbs:
            writes |= {Write(each.group, each.plural, "CREATE"), Write(each.group, each.plural, "UPDATE")}
            # The status of many kinds can carry a change of labels.
            if "status" in each.subresources and (each.group, each.plural) not in POLICY_RESOURCES:
                writes.add(Write(each.group, f"{each.plural}/status", "UPDATE"))
    labelled = {"matchExpressions": [{"key": TTL_LABEL, "operator": "Exists"}]}
    shared = {"rules": _rules(writes, "*"), "objectSelector": labelled, **_REINVOKED}

    def hook(suffix: str, path: str, *conditions: Json, failure: str = "Ignore") -> StampHook:
        fields = shared | {"matchConditions": [_TOUCHES_TTL, *conditions], "failurePolicy": failure}
        return StampHook(f"mutate.stamp-ttl{suffix}.admission-proxy", path, fields)

    may_not = {"name": "may-not-delete", "expression": f"!{_MAY_DELETE}"}
    has_stamp = {"name": "has-stamp", "expression": f"object.metadata.?annotations[?'{TTL_STAMP}'].hasValue()"}
    yield hook("", StampPath.TTL, {"name": "may-delete", "expression": _MAY_DELETE})
    # An old stamp could otherwise be put back while no replica answers. Only a write that brings one is refused then.
    yield hook("-unstamp", StampPath.NO_TTL, may_not, has_stamp, failure="Fail")
    yield hook("-warn", StampPath.NO_TTL, may_not)


def _rules(writes: Iterable[Write], scope: str) -> list[Json]:
    return write_rules((CoverageKey(_CHANNEL, write, "*") for write in writes), scope)
