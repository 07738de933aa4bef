"""The policies in force, sorted into those that judge stored objects and those that only admission can run."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from time import time
from typing import Final

from proxy.findings.admitted import is_seen_only_at_admission
from proxy.kube.discovery import Resource
from proxy.kube.stored_objects import first_versions
from proxy.model.request import Shape
from proxy.model.rule import Phase, Policy, PolicyException, Rule
from proxy.policy.load import Bundle
from proxy.policy.scan_facts import counts_in_scans, scan_facts
from proxy.review.report import is_broken
from proxy.review.routing import RoutingSnapshot
from proxy.scan.formats import FORMATS

# A report on one of these would be the cause of another, without end.
_NEVER_SCANNED_GROUPS: Final = frozenset({*FORMATS, "reports.kyverno.io", "events.k8s.io"})


def shape_of(resource: Resource, operation: str = "CREATE") -> Shape:
    return Shape(resource.group, resource.version, resource.plural, "", resource.kind, operation, "")


class RuleBook:
    """With `mutations`, it holds the MutatingPolicies too, which a scan checks for having been applied."""

    def __init__(self, bundle: Bundle, *, mutations: bool) -> None:
        self.bundle = bundle
        now = time()
        self._exceptions = [each for each in bundle.exceptions if each.expires > now]
        self.expires = min((each.expires for each in self._exceptions), default=float("inf"))
        """When the first of its exceptions runs out."""
        reported = [policy for policy in bundle.policies if scan_facts(policy).reported]
        self._by_key = {(policy.kind, policy.key): policy for policy in reported}
        # A rule that cannot run would put an error in every report. Its policy's status says so once.
        working = [rule for policy in reported for rule in policy.rules if not is_broken(rule)]
        scanned: dict[Policy, list[Rule]] = {}
        self._scanned: set[Rule] = set()
        self._alike: dict[Hashable, list[Rule]] = {}
        """Rules that match the same kinds. Tenants' copies of one policy can make thousands."""
        for rule in working:
            self._alike.setdefault(rule.match.outline, []).append(rule)
            is_wanted = rule.phase is Phase.VALIDATE or (mutations and rule.policy.kind.endswith("MutatingPolicy"))
            if is_wanted and scan_facts(rule.policy).scanned:
                self._scanned.add(rule)
                scanned.setdefault(rule.policy, []).append(rule)
        self.has_mutations = any(rule.phase is Phase.MUTATE for rule in self._scanned)
        # The engine plans for policies that run at admission, and `admission: false` is just for scans.
        self.snapshot = RoutingSnapshot.of(
            (replace(policy, admission=True, rules=rules) for policy, rules in scanned.items()),
            filter(counts_in_scans, self._exceptions),
        )
        self._alone: dict[Policy, RoutingSnapshot] = {}

    def policy(self, kind: str, key: str) -> Policy | None:
        return self._by_key.get((kind, key))

    def snapshot_of(self, policy: Policy) -> RoutingSnapshot:
        """One policy as admission runs it, with every exception."""
        if policy not in self._alone:
            self._alone[policy] = RoutingSnapshot.of([policy], self._exceptions)
        return self._alone[policy]

    def rules_by_resource(self, resources: Iterable[Resource]) -> dict[Resource, list[Rule]]:
        """What has to be followed, each in one version, with the rules that can give it a finding."""
        rules = {
            resource: found
            for resource in resources
            if "list" in resource.verbs
            and resource.group not in _NEVER_SCANNED_GROUPS
            and (resource.group, resource.plural) != ("", "events")
            and (found := self._rules_for(resource))
        }
        return {resource: rules[resource] for resource in first_versions(rules)}

    def exceptions_to(self, rules: Sequence[Rule]) -> list[PolicyException]:
        return [exception for exception in self._exceptions if any(map(exception.covers, rules))]

    def _rules_for(self, resource: Resource) -> list[Rule]:
        creation, update = shape_of(resource), shape_of(resource, "UPDATE")
        found: list[Rule] = []
        for rules in self._alike.values():
            is_created = rules[0].match.covers(creation)
            if is_created or rules[0].match.covers(update):
                found += (
                    rule
                    for rule in rules
                    if (resource.namespaced or not rule.policy.namespace)
                    and ((is_created and rule in self._scanned) or is_seen_only_at_admission(rule, creation))
                )
        return found
