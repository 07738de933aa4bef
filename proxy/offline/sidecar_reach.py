"""Whether the API server would ever send a sidecar a request that a rule matches."""

from collections.abc import Iterable, Sequence
from typing import Final

from proxy.documents.fields import Fault, Problem
from proxy.model.rule import ADMISSION_PHASES, Rule, Target
from proxy.schemas.catalog import KindCatalog
from proxy.values.json import Json, list_at, text_at
from proxy.values.kubernetes.plurals import possible_plurals
from proxy.values.wildcard import has_wildcard, matches

DEFAULT_RULES: Final = (
    {
        "apiGroups": ["", "apps", "batch", "autoscaling", "networking.k8s.io", "policy", "rbac.authorization.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["*", "pods/ephemeralcontainers", "pods/resize"],
    },
)
"""The chart's `sidecar.rules`."""


def webhook_rules(documents: Iterable[Json]) -> Sequence[Json]:
    """From the chart's values or a sidecar's webhook configurations, if either is among the documents."""
    rules: list[Json] = []
    for document in documents:
        rules += list_at(document, "sidecar", "rules")
        if text_at(document, "metadata", "name").endswith(".sidecar.admission-proxy"):
            rules += [rule for webhook in list_at(document, "webhooks") for rule in list_at(webhook, "rules")]
    return rules or DEFAULT_RULES


class SidecarReach:
    def __init__(self, namespace: str, rules: Sequence[Json], catalog: KindCatalog) -> None:
        self._namespace = namespace
        self._rules = rules
        self._catalog = catalog

    def problem(self, rule: Rule) -> Problem | None:
        namespaces = rule.match.namespaces
        if rule.phase not in ADMISSION_PHASES:
            return _never(rule, "a sidecar only answers reviews, and this rule is for `reconcile`")
        if namespaces is not None and self._namespace not in namespaces:
            return _never(rule, f'the sidecar is sent only the requests of namespace "{self._namespace}"')
        targets = [target for target in rule.match.targets if not self._is_cluster_scoped(target)]
        if rule.match.targets and not targets:
            return _never(rule, "the sidecar is sent no request for a cluster-scoped object")
        if targets and not any(self._is_sent(target, each) for target in targets for each in self._rules):
            wanted = ", ".join(dict.fromkeys(f"{each.kind}/{each.subresource}".removesuffix("/") for each in targets))
            operations = " or ".join(sorted({name for each in targets for name in each.operations}))
            message = f"the sidecar's webhook is sent no {operations} of {wanted}"
            return Problem(Fault.NEEDS_SETTING, (), message, rule.name, setting="sidecar.rules")
        return None

    def _known(self, target: Target) -> list[tuple[str, str, bool]]:
        """The group and plural of each resource of this name, and whether it is namespaced."""
        return [
            (each.group, each.plural, each.namespaced)
            for each in self._catalog.resources
            if matches(target.group, each.group) and target.kind in (each.kind, each.plural)
        ]

    def _is_cluster_scoped(self, target: Target) -> bool:
        scopes = {namespaced for _, _, namespaced in self._known(target)}
        return scopes == {False}

    def _is_sent(self, target: Target, rule: Json) -> bool:
        if not any(each == "*" or each in target.operations for each in list_at(rule, "operations")):
            return False
        names = [(group, plural) for group, plural, _ in self._known(target)]
        is_custom = not (names or has_wildcard(target.kind))
        groups = [str(each) for each in list_at(rule, "apiGroups")]
        if is_custom:
            groups = [each for each in groups if each not in self._catalog.built_in_groups]
        for group, plural in names or [(target.group, each) for each in (target.kind, *possible_plurals(target.kind))]:
            if any(_overlap(group, each) for each in groups):
                for resource in list_at(rule, "resources"):
                    name, _, subresource = str(resource).partition("/")
                    if _overlap(plural, name) and _overlap(target.subresource, subresource):
                        return True
        return False


def _overlap(ours: str, theirs: str) -> bool:
    return theirs == "*" or matches(ours, theirs)


def _never(rule: Rule, message: str) -> Problem:
    return Problem(Fault.UNSUPPORTED, (), message, rule.name)
