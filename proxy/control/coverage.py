"""Which requests the API server must send us, for a set of rules."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Final, NamedTuple

from proxy.control.namespace_limits import Limits, limits_of
from proxy.control.policy_kinds import POLICY_RESOURCES
from proxy.control.settings import DNS_LABEL
from proxy.control.virtual_resources import is_virtual
from proxy.engine.scope_rules import UNWATCHED_KINDS
from proxy.kube.discovery import Resource
from proxy.model.request import OPERATIONS, Shape
from proxy.model.rule import Phase, Rule, Target
from proxy.values.wildcard import has_wildcard, matches

_VERBS: Final = {"CREATE": {"create"}, "UPDATE": {"update", "patch"}, "DELETE": {"delete", "deletecollection"}}
_SUBRESOURCE_OPERATIONS: Final[dict[str, tuple[str, ...]]] = {
    **dict.fromkeys(("attach", "exec", "portforward", "proxy"), ("CONNECT",)),
    **dict.fromkeys(("binding", "eviction", "token"), ("CREATE",)),
    **dict.fromkeys(("approval", "ephemeralcontainers", "finalize", "resize", "scale", "status"), ("UPDATE",)),
    "log": (),
}
_SENT_WHOLE: Final = ("", "status", "ephemeralcontainers")
"""Where the request holds the parent's kind."""
_GROUP: Final = re.compile(r"\*|[a-z0-9.-]{0,253}")


class Channel(NamedTuple):
    """The calls of one path of ours."""

    phase: Phase
    fails_closed: bool
    converted_to: str = ""
    """Set for requests made in another version than the one that a rule names."""


class Entry(NamedTuple):
    channel: Channel
    group: str
    resource: str
    """With its subresource."""
    operation: str


class Reach(NamedTuple):
    versions: frozenset[str]
    namespaces: frozenset[str] | None
    """None for all of them, and for a cluster-scoped resource."""
    limits: Limits = frozenset()
    """Where `namespaces` is None, what a namespace must satisfy."""

    def includes(self, version: str, namespace: str) -> bool:
        return not self.versions.isdisjoint((version, "*")) and (
            self.namespaces is None or namespace in self.namespaces
        )


Coverage = dict[Entry, Reach]


def joined(parts: Iterable[tuple[Entry, Reach]]) -> Coverage:
    reaches: dict[Entry, list[Reach]] = {}
    for entry, reach in parts:
        reaches.setdefault(entry, []).append(reach)
    return {entry: _widest(each) for entry, each in reaches.items()}


def _widest(reaches: Sequence[Reach]) -> Reach:
    versions = frozenset[str]().union(*(each.versions for each in reaches))
    listed = frozenset[str]().union(*(each.namespaces or () for each in reaches))
    unlisted = [each.limits for each in reaches if each.namespaces is None]
    if not unlisted:
        return Reach(versions, listed)
    shared = frozenset.intersection(*unlisted)
    return Reach(versions, None, frozenset(limit for limit in shared if not listed or limit.holds_in(listed)))


def beyond(coverage: Coverage, other: Coverage) -> list[Entry]:
    """The entries for which the first sends requests that the other does not."""
    return [
        entry
        for entry, reach in coverage.items()
        if entry not in other or _widest((other[entry], reach)) != other[entry]
    ]


def is_named(target: Target) -> bool:
    return not has_wildcard(target.kind) or not has_wildcard(target.group)


class Coverer:
    """Works out coverage for one state of discovery, and remembers each rule's."""

    def __init__(self, resources: Sequence[Resource], left_out: frozenset[str]) -> None:
        self.resources = resources
        self._left_out = left_out
        self._versions: dict[tuple[str, str], frozenset[str]] = {}
        for each in resources:
            key = each.group, each.plural
            self._versions[key] = self._versions.get(key, frozenset()) | {each.version}
        self._unselected = {(r.group, r.plural) for r in resources if not r.namespaced and r.plural != "namespaces"}
        """The resources to which a webhook's namespaceSelector does not apply."""
        self._matching = cache(self._find_matching)
        self._by_rule: dict[Rule, Coverage] = {}

    def of_rule(self, rule: Rule) -> Coverage:
        known = self._by_rule.get(rule)
        return joined(self._parts(rule)) if known is None else known

    def is_out_of_reach(self, rule: Rule) -> bool:
        """Whether it names resources that are served, and yet none of its requests can be sent to us."""
        served = any(self._matching(target.group, "*", target.kind) for target in rule.match.targets)
        return served and not self.of_rule(rule)

    def not_served(self, rule: Rule) -> set[str]:
        """The kinds that it names and the cluster lacks: a CRD may be yet to come, or the name may be misspelt."""
        return {
            "/".join(part for part in target[:3] if part not in ("", "*"))
            for target in rule.match.targets
            if not (target.implied or has_wildcard(target.kind) or self._matching(*target[:3]))
        }

    def of_rules(self, rules: Iterable[Rule]) -> Coverage:
        self._by_rule = {rule: self.of_rule(rule) for rule in rules}
        parts = {part for coverage in self._by_rule.values() for part in coverage.items()}
        return self._with_shared_limits(joined(self._with_conversions(parts)))

    def _with_conversions(self, parts: set[tuple[Entry, Reach]]) -> Iterator[tuple[Entry, Reach]]:
        """The API server converts a request only if no version in the webhook matches it. So one rule on v2 would
        hide v2 requests from another rule on v1, unless a second webhook asks for them as v1."""
        direct = joined(parts)
        mixed = {entry for entry, reach in parts if reach.versions != direct[entry].versions}
        for entry, reach in parts:
            every_version = self._versions.get(_parent(entry))
            if entry not in mixed or not every_version or "*" in direct[entry].versions:
                yield entry, reach
                continue
            yield entry, reach._replace(versions=every_version)
            if reach.versions != every_version:
                version = min(reach.versions)
                converted = entry._replace(channel=entry.channel._replace(converted_to=version))
                yield converted, reach._replace(versions=frozenset({version}))

    def _with_shared_limits(self, coverage: Coverage) -> Coverage:
        """A webhook has one namespaceSelector for all of its rules."""
        shared: dict[Channel, Limits] = {}
        for entry, reach in coverage.items():
            if reach.namespaces is None and _parent(entry) not in self._unselected:
                shared[entry.channel] = shared.get(entry.channel, reach.limits) & reach.limits
        return {
            entry: reach._replace(limits=shared.get(entry.channel, frozenset())) if reach.namespaces is None else reach
            for entry, reach in coverage.items()
        }

    def _find_matching(self, group: str, version: str, kind: str) -> list[Resource]:
        return [
            each
            for each in self.resources
            if (matches(kind, each.kind) or matches(kind, each.plural))
            and matches(group, each.group)
            and matches(version, each.version)
        ]

    def _parts(self, rule: Rule) -> Iterator[tuple[Entry, Reach]]:
        channel = Channel(rule.phase, rule.fails_closed)
        listed = frozenset({rule.policy.namespace}) if rule.policy.namespace else rule.match.namespaces
        # A name that no namespace can have would make the whole configuration invalid.
        namespaces = None if listed is None else frozenset(filter(DNS_LABEL.fullmatch, listed - self._left_out))
        limits = limits_of(rule)

        def limits_for(group: str, plural: str) -> Limits:
            if plural != "namespaces":
                return limits
            # The API server takes a resource of this name for a Namespace, in any group, and tests its own labels.
            return frozenset() if group else limits_of(rule, names_only=True)

        for target in rule.match.targets:
            found = self._matching(target.group, target.version, target.kind)
            for resource in found:
                if namespaces != frozenset() if resource.namespaced else listed is None or "" in listed:
                    reach = Reach(frozenset({resource.version}), namespaces if resource.namespaced else None)
                    if reach.namespaces is None:
                        reach = reach._replace(limits=limits_for(resource.group, resource.plural))
                    for name, operation in _requests(rule, target, resource):
                        yield Entry(channel, resource.group, name, operation), reach
            if not found and not rule.policy.namespace:
                for plural in self._likely_plurals(target):
                    reach = Reach(frozenset("*"), None, limits_for(target.group, plural))
                    for operation in target.operations & _VERBS.keys():
                        yield Entry(channel, target.group, plural, operation), reach

    def _likely_plurals(self, target: Target) -> list[str]:
        """For a kind that is not served yet, so that even an object applied together with its CRD is checked."""
        name = target.kind.lower()
        if target.implied or target.subresource or not _GROUP.fullmatch(target.group):
            return []
        if name == target.kind:
            plurals = [name]
        elif name.endswith(("s", "x", "z", "ch", "sh")):
            plurals = [f"{name}es", name]
        else:
            plurals = [re.sub(r"(?<=[^aeiou])y$", "ie", name) + "s"]
        return [
            plural
            for plural in plurals
            if DNS_LABEL.fullmatch(plural)
            and not is_virtual(target.group, plural)
            and not self._matching(target.group, "*", plural)
        ]


def _parent(entry: Entry) -> tuple[str, str]:
    return entry.group, entry.resource.partition("/")[0]


def _requests(rule: Rule, target: Target, resource: Resource) -> Iterator[tuple[str, str]]:
    """The resource names and operations by which a target reaches one resource."""
    holds_policies = (resource.group, resource.plural) in POLICY_RESOURCES
    if is_virtual(resource.group, resource.plural) or (holds_policies and not is_named(target)):
        return
    if (resource.group, resource.kind) in UNWATCHED_KINDS and (target.implied or has_wildcard(target.kind)):
        return
    if resource.verbs == ("create",) and has_wildcard(target.kind):
        return  # An extension server's own kind of review.
    # We write a policy's status, so nothing may stand in the way of that.
    for subresource in ("",) if holds_policies else ("", *resource.subresources):
        if subresource:
            operations = _SUBRESOURCE_OPERATIONS.get(subresource, OPERATIONS)
        else:
            operations = tuple(name for name, verbs in _VERBS.items() if not verbs.isdisjoint(resource.verbs))
        if matches(target.subresource, subresource) or subresource == "ephemeralcontainers":
            for operation in target.operations.intersection(operations):
                shape = Shape(
                    resource.group, resource.version, resource.plural, subresource, resource.kind, operation, ""
                )
                if subresource not in _SENT_WHOLE or rule.match.covers(shape):
                    yield f"{resource.plural}/{subresource}".removesuffix("/"), operation
