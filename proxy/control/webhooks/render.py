"""Coverage as the `webhooks` of a configuration. Every default is written, so equal means unchanged."""

import math
from base64 import b64encode
from collections.abc import Sequence
from functools import partial
from typing import Final, NamedTuple

from proxy.control.settings import LONGEST_WEBHOOK_TIMEOUT, ClusterSettings
from proxy.control.webhooks.coverage import Channel, Coverage, CoverageKey
from proxy.control.webhooks.exclusion_conditions import exclusion_conditions
from proxy.control.webhooks.layout import PlannedWebhook, lay_out, write_rules
from proxy.control.webhooks.namespace_selector import name_term
from proxy.control.webhooks.note_hooks import note_hooks
from proxy.kube.installation import Installation
from proxy.model.rule import Phase, Rule
from proxy.model.webhook_path import Path, Write
from proxy.policy.kind_registry import watched_kinds
from proxy.review.bypass import SYSTEM_NAMESPACES
from proxy.review.exclusions import Exclusions
from proxy.values.json import Json

POLICY_HOOK: Final = "policies.check.admission-proxy"

_SHADOW_TIMEOUT: Final = 2

# The API server's own writes include the IPAddress of every new Service, in kube-system too. Any condition makes the
# API server convert the object, but a selector cannot take this one's place: nothing marks a kubelet's mirror Pod.
_NOT_THE_CONTROL_PLANE: Final = {
    "name": "not-the-control-plane",
    "expression": "!has(request.userInfo.groups) || "
    "!('system:nodes' in request.userInfo.groups || request.userInfo.username == 'system:apiserver')",
}


def left_out_namespaces(installation: Installation, exclusions: Exclusions | None = None) -> frozenset[str]:
    return frozenset({*SYSTEM_NAMESPACES, installation.namespace, *(exclusions.namespaces if exclusions else ())})


class Webhooks(NamedTuple):
    installation: Installation
    settings: ClusterSettings
    shadow: bool
    rule_timeout: float
    """That of a rule which asks for none."""
    beside_first_release: bool = False
    """Whether a replica of release 0.1.0 may still serve. It would repeat a patch if it were called again."""
    exclusions: Exclusions | None = None

    def render(self, phase: Phase, coverage: Coverage, ca_bundle: bytes, rules: Sequence[Rule] = ()) -> list[Json]:
        rules = [rule for rule in rules if rule.phase is phase]
        timeouts = {closed: self._timeout(closed, rules) for closed in (True, False)}
        laid_out = list(lay_out(coverage, phase, left_out_namespaces(self.installation, self.exclusions)))
        hooks = [
            self._for_resources(hook, ca_bundle) | {"timeoutSeconds": timeouts[hook.channel.path.fails_closed]}
            for hook in laid_out
        ]
        if phase is Phase.MUTATE:
            repeatable = all(rule.facts.idempotent for rule in rules)
            again = "Never" if self.beside_first_release and not repeatable else "IfNeeded"
            hooks = [hook | {"reinvocationPolicy": again} for hook in hooks]
            new_hook = partial(self._hook, ca_bundle=ca_bundle)
            hooks += note_hooks(laid_out, new_hook, shadow=self.shadow, leaves_notes=not repeatable)
        elif watched_kinds(self.settings) and not self.shadow:
            hooks.append(self._for_policies(ca_bundle))
        return sorted(hooks, key=lambda hook: hook["name"])

    def shared_fields(self, name: str, path: str, ca_bundle: bytes) -> Json:
        """For a webhook that runs no policy, and is spared what the exclusions name."""
        spared = name_term("NotIn", left_out_namespaces(self.installation, self.exclusions))
        return self._hook(name, path, ca_bundle) | {"namespaceSelector": {"matchExpressions": [spared]}}

    def _timeout(self, fails_closed: bool, rules: Sequence[Rule]) -> int:
        """A cluster-scoped policy that asks for more time gets it. A tenant's may not hold up the others."""
        timeout = int(self.settings.webhook_timeout)
        if self.shadow:
            return min(timeout, _SHADOW_TIMEOUT)
        for rule in rules:
            asks = rule.timeout > timeout and rule.timeout != self.rule_timeout
            if asks and not rule.policy.namespace and rule.fails_closed == fails_closed:
                timeout = math.ceil(rule.timeout)
        return min(timeout, LONGEST_WEBHOOK_TIMEOUT)

    def _for_resources(self, laid_out: PlannedWebhook, ca_bundle: bytes) -> Json:
        phase, fails_closed = laid_out.channel.path
        hook = self._hook(laid_out.name, f"/{phase}/{'fail' if fails_closed else 'ignore'}", ca_bundle)
        hook["rules"] = laid_out.rules()
        hook["namespaceSelector"] = {"matchExpressions": laid_out.selector} if laid_out.selector else {}
        hook["matchConditions"] = [_NOT_THE_CONTROL_PLANE, *laid_out.conditions, *exclusion_conditions(self.exclusions)]
        writes = (entry.write for entry in laid_out.entries)
        if any(write.operation == "DELETE" and write.resource.startswith("clusterrole") for write in writes):
            hook["matchConditions"].append(self._not_our_removal())
        if fails_closed and not self.shadow:
            hook["failurePolicy"] = "Fail"
        return hook

    def _for_policies(self, ca_bundle: bytes) -> Json:
        """It fails open, so that a policy can be corrected while no replica answers."""
        entries = [
            CoverageKey(Channel(Path(Phase.VALIDATE, False)), Write(kind.group, kind.plural, operation), "*")
            for kind in watched_kinds(self.settings)
            for operation in ("CREATE", "UPDATE")
        ]
        return self._hook(POLICY_HOOK, "/policies", ca_bundle) | {"rules": write_rules(entries, "*")}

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
            "namespaceSelector": {"matchExpressions": [name_term("NotIn", left_out_namespaces(installation))]},
            "objectSelector": {},
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": int(settings.webhook_timeout),
            "admissionReviewVersions": ["v1"],
        }
