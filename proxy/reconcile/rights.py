"""The rights that a rule needs, and the ClusterRole that would grant those that we lack."""

from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Final

import orjson

from proxy.kube.access_review import Right, Rights
from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.model.lookup import HOLE
from proxy.model.rule import Phase, Rule
from proxy.model.writes import KindUse
from proxy.reconcile.served import ServedKinds
from proxy.values.wildcard import has_wildcard

AGGREGATION_LABEL: Final = "admission-proxy/aggregate-to-reconcile"
_READ: Final = ("get", "list", "watch")
_GRANTED_FOR: Final = 300.0
_REFUSED_FOR: Final = 5.0


def literal_resources(uses: Iterable[KindUse], served: ServedKinds) -> Iterator[tuple[KindUse, Resource]]:
    for use in uses:
        if HOLE not in use.api_version + use.kind and not has_wildcard(use.kind):
            yield from ((use, resource) for resource in served.named_by(use))


def rights_for(rule: Rule, triggers: Iterable[Resource], served: ServedKinds) -> set[Right]:
    """As far as its text tells. `triggers` are the resources that it matches."""
    facts, home = rule.facts.writes, rule.policy.namespace
    assert facts is not None
    verbs = ("get", "list", "delete") if rule.phase is Phase.DELETE else _READ
    needed = {Right(verb, each.group, each.plural, home) for each in triggers for verb in verbs}
    if rule.phase is Phase.GENERATE:
        change = "patch" if facts.server_side_apply else "update"
        written: tuple[str, ...] = (*_READ, "create", change, "delete") if facts.synchronize else ("get", "create")
    else:
        written = ("get", "list", "update") if rule.phase is Phase.MUTATE_EXISTING else ()
    for uses, wanted in ((facts.written, written), (facts.cloned, _READ if facts.synchronize else ("get", "list"))):
        for use, resource in literal_resources(uses, served):
            is_literal = resource.namespaced and HOLE not in use.namespace and not has_wildcard(use.namespace)
            for verb in wanted:
                # Generated objects are watched in every namespace that their policy can reach.
                is_watch = uses is facts.written and rule.phase is Phase.GENERATE and verb in ("list", "watch")
                namespace = use.namespace if is_literal and not is_watch else ""
                subresource = use.subresource if verb in ("get", "update") else ""
                needed.add(Right(verb, resource.group, resource.plural, home or namespace, subresource=subresource))
    return needed


def describe_missing(rights: Iterable[Right]) -> str:
    verbs: dict[tuple[str, str], set[str]] = {}
    for right in rights:
        resource = "/".join(filter(None, (right.resource, right.subresource)))
        verbs.setdefault((right.group, resource), set()).add(right.verb)
    ordered = [(group, resource, sorted(each)) for (group, resource), each in sorted(verbs.items())]
    names = "-".join(resource.replace("/", "-") for _, resource, _ in ordered)[:100]
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": f"admission-proxy:reconcile-{names}", "labels": {AGGREGATION_LABEL: "true"}},
        "rules": [{"apiGroups": [group], "resources": [name], "verbs": each} for group, name, each in ordered],
    }
    lacking = ", nor ".join(f"{', '.join(each)} {name}{'.' * bool(group)}{group}" for group, name, each in ordered)
    return f"reconcile may not {lacking}. Add this ClusterRole: {orjson.dumps(role).decode()}"


class KnownRights:
    """Remembers answers, since many rules need the same."""

    def __init__(self, client: KubeClient) -> None:
        self._rights = Rights(client)
        self._answers: dict[Right, tuple[bool, float]] = {}

    async def allows(self, right: Right) -> bool:
        allowed, until = self._answers.get(right, (False, 0))
        if monotonic() >= until:
            allowed = await self._rights.allows(*right)
            self._answers[right] = allowed, monotonic() + (_GRANTED_FOR if allowed else _REFUSED_FOR)
        return allowed

    async def missing(self, needed: Iterable[Right]) -> list[Right]:
        # One answer for the whole cluster serves every tenant.
        return [
            right
            for right in needed
            if not (await self.allows(right._replace(namespace="")) or await self.allows(right))
        ]
