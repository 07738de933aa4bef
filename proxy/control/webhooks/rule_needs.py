"""The requests that one rule needs, among those of the resources that the API server serves."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from proxy.kube.discovery import Resource
from proxy.kube.paths import DNS_LABEL
from proxy.model.request import OPERATIONS, Shape
from proxy.model.rule import Rule, Target
from proxy.model.subresources import POD_EDITS, follows_into
from proxy.model.webhook_path import Write
from proxy.policy.kind_registry import POLICY_RESOURCES
from proxy.policy.match.kind_pattern import UNWATCHED_KINDS, is_passed_over
from proxy.review.routing import is_named
from proxy.values.kubernetes.plurals import likely_plurals
from proxy.values.kubernetes.virtual_resources import is_virtual
from proxy.values.wildcard import has_wildcard, matches

ANY_VERSION: Final = frozenset({"*"})

_VERBS: Final = {"CREATE": {"create"}, "UPDATE": {"update", "patch"}, "DELETE": {"delete", "deletecollection"}}
_SUBRESOURCE_OPERATIONS: Final[dict[str, tuple[str, ...]]] = {
    **dict.fromkeys(("attach", "exec", "portforward", "proxy"), ("CONNECT",)),
    **dict.fromkeys(("binding", "eviction", "token"), ("CREATE",)),
    **dict.fromkeys(("approval", "ephemeralcontainers", "finalize", "resize", "scale", "status"), ("UPDATE",)),
    "log": (),
}
_SENT_WHOLE: Final = ("", "status", *POD_EDITS)
"""Where the request holds the parent's kind."""
_GROUP: Final = re.compile(r"\*|[a-z0-9.-]{0,253}")


class Need(NamedTuple):
    write: Write
    namespaced: bool
    only_metadata: bool
    """Whether only the writes that change the object's metadata are needed."""
    versions: frozenset[str]
    """The rule takes the request in any one of these. ANY_VERSION is for a kind that is not served yet."""


class Catalog:
    """One state of discovery."""

    def __init__(self, resources: Sequence[Resource]) -> None:
        self._resources = resources
        self._versions: dict[tuple[str, str], frozenset[str]] = {}
        for each in resources:
            key = each.group, each.plural
            self._versions[key] = self._versions.get(key, frozenset()) | {each.version}
        self.matching = lru_cache(maxsize=2048)(self._find_matching)

    def versions_of(self, write: Write) -> frozenset[str]:
        return self._versions.get((write.group, write.plural), ANY_VERSION)

    def needs_of(self, rule: Rule) -> Iterator[Need]:
        versions: dict[Need, frozenset[str]] = {}
        skipped = {"DELETE"} if rule.facts.skips_deletes else set()
        for target in {each._replace(operations=each.operations - skipped) for each in rule.match.targets}:
            found = self.matching(target.group, target.version, target.kind)
            for resource in found:
                for need in _needs(rule, target, resource):
                    versions[need] = versions.get(need, frozenset()) | {resource.version}
            for plural in () if found else self._likely_plurals(target):
                for operation in target.operations & _VERBS.keys():
                    yield Need(Write(target.group, plural, operation), True, False, ANY_VERSION)
        yield from (need._replace(versions=each) for need, each in versions.items())

    def _find_matching(self, group: str, version: str, kind: str) -> list[Resource]:
        return [
            each
            for each in self._resources
            if (matches(kind, each.kind) or matches(kind, each.plural))
            and matches(group, each.group)
            and matches(version, each.version)
        ]

    def _likely_plurals(self, target: Target) -> list[str]:
        """For a kind that is not served yet, so that even an object applied together with its CRD is checked."""
        if target.implied or target.subresource or not _GROUP.fullmatch(target.group):
            return []
        plurals = [target.kind] if target.kind == target.kind.lower() else likely_plurals(target.kind)
        return [
            plural
            for plural in plurals
            if DNS_LABEL.fullmatch(plural)
            and not is_virtual(target.group, plural)
            and not self.matching(target.group, "*", plural)
        ]


def _needs(rule: Rule, target: Target, resource: Resource) -> Iterator[Need]:
    """How a target reaches one version of a resource. The needs have no versions yet."""
    holds_policies = (resource.group, resource.plural) in POLICY_RESOURCES
    if is_virtual(resource.group, resource.plural) or (holds_policies and not is_named(target)):
        return
    if (resource.group, resource.kind) in UNWATCHED_KINDS and is_passed_over(target, ""):
        return
    if resource.verbs == ("create",) and has_wildcard(target.kind):
        return  # An extension server's own kind of review.
    # We write a policy's status, so nothing may stand in the way of that.
    for subresource in ("",) if holds_policies else ("", *resource.subresources):
        if (resource.group, subresource) == ("", "binding") and is_passed_over(target, subresource):
            continue
        if subresource:
            operations = _SUBRESOURCE_OPERATIONS.get(subresource, OPERATIONS)
        else:
            operations = tuple(name for name, verbs in _VERBS.items() if not verbs.isdisjoint(resource.verbs))
        kind = "Scale" if subresource == "scale" else resource.kind
        named = matches(target.subresource, subresource) or subresource in POD_EDITS
        for operation in target.operations.intersection(operations):
            shape = Shape(resource.group, resource.version, resource.plural, subresource, kind, operation, "")
            direct = named and (subresource not in _SENT_WHOLE or rule.match.covers(shape))
            if direct or follows_into(rule, shape):
                write = Write(resource.group, f"{resource.plural}/{subresource}".removesuffix("/"), operation)
                yield Need(write, resource.namespaced, not direct and subresource != "scale", frozenset())
