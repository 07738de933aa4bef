"""Coverage as the `webhooks` of a configuration, and back. Every default is written, so equal means unchanged."""

import math
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

import orjson

from proxy.control.coverage import Channel, Coverage, Entry, Reach, joined
from proxy.control.installation import Installation
from proxy.control.namespace_limits import NAME_LABEL, Requirement, read_limits, write_limits
from proxy.control.policy_kinds import watched_kinds
from proxy.control.settings import LONGEST_WEBHOOK_TIMEOUT, ClusterSettings
from proxy.control.virtual_resources import is_virtual
from proxy.engine.scope_rules import SYSTEM_NAMESPACES
from proxy.model.rule import Phase, Rule
from proxy.values.data import Json, list_at

POLICY_HOOK: Final = "policies.check.admission-proxy"

_HOOK_NAME: Final = re.compile(
    r"(validate|mutate)\.(fail|ignore)(?:\.to-([a-z0-9-]+))?(\.namespaced)?\.admission-proxy"
)
_SHADOW_TIMEOUT: Final = 2

# The API server's own writes include the IPAddress of every new Service, in kube-system too.
_NOT_THE_CONTROL_PLANE: Final = {
    "name": "not-the-control-plane",
    "expression": "!has(request.userInfo.groups) || "
    "!('system:nodes' in request.userInfo.groups || request.userInfo.username == 'system:apiserver')",
}


def left_out_namespaces(installation: Installation) -> frozenset[str]:
    return frozenset({*SYSTEM_NAMESPACES, installation.namespace})


class Webhooks(NamedTuple):
    installation: Installation
    settings: ClusterSettings
    shadow: bool
    rule_timeout: float
    """That of a rule which asks for none."""

    def render(self, phase: Phase, coverage: Coverage, ca_bundle: bytes, rules: Sequence[Rule] = ()) -> list[Json]:
        rules = [rule for rule in rules if rule.phase is phase]
        groups: dict[tuple[Channel, bool], Coverage] = defaultdict(dict)
        for entry, reach in coverage.items():
            if entry.channel.phase is phase:
                groups[entry.channel, reach.namespaces is not None][entry] = reach
        hooks = [
            self._for_channel(channel, part, ca_bundle) | {"timeoutSeconds": self._timeout(channel, rules)}
            for (channel, _), part in groups.items()
        ]
        if phase is Phase.MUTATE:
            reinvoke = _reinvoke(rules)
            hooks = [hook | {"reinvocationPolicy": "IfNeeded" if reinvoke else "Never"} for hook in hooks]
        elif watched_kinds(self.settings) and not self.shadow:
            hooks.append(self._for_policies(ca_bundle))
        return sorted(hooks, key=lambda hook: hook["name"])

    def _timeout(self, channel: Channel, rules: Sequence[Rule]) -> int:
        """A cluster-scoped policy that asks for more time gets it. A tenant's may not hold up the others."""
        timeout = int(self.settings.webhook_timeout)
        if self.shadow:
            return min(timeout, _SHADOW_TIMEOUT)
        for rule in rules:
            asks = rule.timeout > timeout and rule.timeout != self.rule_timeout
            if asks and not rule.policy.namespace and rule.fails_closed == channel.fails_closed:
                timeout = math.ceil(rule.timeout)
        return min(timeout, LONGEST_WEBHOOK_TIMEOUT)

    def _for_channel(self, channel: Channel, coverage: Coverage, ca_bundle: bytes) -> Json:
        lane = "fail" if channel.fails_closed else "ignore"
        namespaces = sorted({name for reach in coverage.values() for name in reach.namespaces or ()})
        conversion = channel.converted_to and f"to-{channel.converted_to}"
        parts = (channel.phase, lane, conversion, "namespaced" if namespaces else "", "admission-proxy")
        hook = self._hook(".".join(filter(None, parts)), f"/{channel.phase}/{lane}", ca_bundle)
        hook["rules"] = list(_rules(coverage, "Namespaced" if namespaces else "*"))
        hook["matchConditions"] = [_NOT_THE_CONTROL_PLANE]
        if any(entry.operation == "DELETE" and entry.resource.startswith("clusterrole") for entry in coverage):
            hook["matchConditions"].append(self._not_our_removal())
        if conversion:
            expression = f"request.requestResource.version != '{channel.converted_to}'"
            hook["matchConditions"].append({"name": "converted", "expression": expression})
        limits = frozenset.intersection(*(reach.limits for reach in coverage.values()))
        narrower = [_namespaces("In", namespaces)] if namespaces else write_limits(limits)
        hook["namespaceSelector"]["matchExpressions"] += narrower
        if channel.fails_closed and not self.shadow:
            hook["failurePolicy"] = "Fail"
        return hook

    def _for_policies(self, ca_bundle: bytes) -> Json:
        """It fails open, so that a policy can be corrected while no replica answers."""
        channel, reach = Channel(Phase.VALIDATE, False), Reach(frozenset("*"), None)
        coverage = {
            Entry(channel, k.group, k.plural, verb): reach
            for k in watched_kinds(self.settings)
            for verb in ("CREATE", "UPDATE")
        }
        return self._hook(POLICY_HOOK, "/policies", ca_bundle) | {"rules": list(_rules(coverage, "*"))}

    def _not_our_removal(self) -> Json:
        name = self.installation.name
        return {
            "name": "not-our-removal",
            "expression": "!(request.operation == 'DELETE' && request.resource.group == 'rbac.authorization.k8s.io'"
            " && request.resource.resource.startsWith('clusterrole') && has(request.name)"
            f" && (request.name == '{name}' || request.name.startsWith('{name}:')))",
        }

    def _hook(self, name: str, path: str, ca_bundle: bytes) -> Json:
        settings, installation = self.settings, self.installation
        address = {"namespace": installation.namespace, "name": installation.name, "port": settings.service_port}
        client: Json = (
            {"url": settings.webhook_url + path} if settings.webhook_url else {"service": address | {"path": path}}
        )
        if ca_bundle:
            client["caBundle"] = b64encode(ca_bundle).decode()
        return {
            "name": name,
            "clientConfig": client,
            "failurePolicy": "Ignore",
            "matchPolicy": "Equivalent",
            "namespaceSelector": {
                "matchExpressions": [_namespaces("NotIn", sorted(left_out_namespaces(installation)))]
            },
            "objectSelector": {},
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": int(settings.webhook_timeout),
            "admissionReviewVersions": ["v1"],
        }


def _reinvoke(rules: Sequence[Rule]) -> bool:
    """Whether to be called again after another webhook's change. That would repeat a JSON patch that appends."""
    policies = {rule.policy for rule in rules}
    deciding = {policy for policy in policies if not policy.namespace} or policies
    repeatable = (
        policy.kind in ("ClusterPolicy", "Policy") and b'"patchesJson6902"' not in orjson.dumps(policy.document["spec"])
        for policy in deciding
    )
    return any(policy.reinvoke for policy in deciding) or all(repeatable)


def _namespaces(operator: str, names: list[str]) -> Json:
    return {"key": NAME_LABEL, "operator": operator, "values": names}


def _rules(coverage: Coverage, scope: str) -> Iterator[Json]:
    """One rule for the resources of a group that share their versions and operations."""
    operations = defaultdict(list)
    for entry, reach in coverage.items():
        versions = ("*",) if "*" in reach.versions else tuple(sorted(reach.versions))
        operations[entry.group, versions, entry.resource].append(entry.operation)
    resources = defaultdict(list)
    for (group, versions, resource), names in operations.items():
        resources[group, versions, tuple(sorted(names))].append(resource)
    for (group, versions, verbs), names in sorted(resources.items()):
        yield {
            "apiGroups": [group],
            "apiVersions": list(versions),
            "resources": sorted(names),
            "operations": list(verbs),
            "scope": scope,
        }


def read_coverage(hooks: Iterable[Json]) -> Coverage:
    """What stored webhooks send us. Anything that we would never have written is left out."""
    return joined(part for hook in hooks for part in _read_hook(hook))


def _read_hook(hook: Json) -> Iterator[tuple[Entry, Reach]]:
    name = _HOOK_NAME.fullmatch(hook["name"])
    if name is None:
        return
    channel = Channel(Phase(name[1]), name[2] == "fail", name[3] or "")
    limits = read_limits(list_at(hook, "namespaceSelector", "matchExpressions")[1:])  # After those left out.
    listed = next((each.values for each in limits if name[4] and each[:2] == (NAME_LABEL, "In")), None)
    where = (None, limits) if listed is None else (frozenset(listed), frozenset[Requirement]())
    for rule in list_at(hook, "rules"):
        reach = Reach(frozenset(rule["apiVersions"]), *where)
        for group in rule["apiGroups"]:
            for resource in rule["resources"]:
                if "*" not in resource and not is_virtual(group, resource):
                    yield from (
                        (Entry(channel, group, resource, each), reach) for each in rule["operations"] if each != "*"
                    )
