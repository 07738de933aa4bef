"""From rules to coverage. A set of needs is kept as the bits of one integer, which rules of one outline share."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from threading import Lock
from typing import Final, NamedTuple

from proxy.control.webhooks.coverage import Channel, Coverage, CoverageKey, Entries, Filter, Groups
from proxy.control.webhooks.namespace_selector import NamespaceRequirements, label_terms, limits_of
from proxy.control.webhooks.rule_needs import ANY_VERSION, Catalog, Need
from proxy.kube.discovery import Resource
from proxy.kube.paths import DNS_LABEL
from proxy.model.rule import Phase, Rule
from proxy.model.webhook_path import Path, Write
from proxy.values.wildcard import has_wildcard

MOST_EXACT_GROUPS: Final = 16
"""For one path, the groups of tenants that get exactly what they need. Further ones share a webhook."""
_MOST_NEEDS: Final = 6000
"""In all groups of one path. At some 50 bytes each, both paths then take well under the 1.5 MiB that etcd stores."""


class _Masks(NamedTuple):
    namespaced: int
    cluster_scoped: int
    not_served: int


class _RuleLimits(NamedTuple):
    whole: NamespaceRequirements
    names_only: NamespaceRequirements


class Coverer:
    """Works out coverage for one state of discovery."""

    def __init__(self, resources: Sequence[Resource], left_out: frozenset[str]) -> None:
        self.resources = resources
        self._catalog = Catalog(resources)
        self._left_out = left_out
        self._needs: list[Need] = []
        self._bits: dict[Need, int] = {}
        self._numbering = Lock()  # `of_rules` runs in a thread, while status asks about rules on the event loop.
        self._masks: dict[Hashable, _Masks] = {}
        self._limits: dict[Rule, _RuleLimits] = {}

    def is_out_of_reach(self, rule: Rule) -> bool:
        """Whether it names resources that are served, and yet none of its requests can be sent to us."""
        served = any(self._catalog.matching(target.group, "*", target.kind) for target in rule.match.targets)
        return served and not any(mask for _, mask in self._reaches(rule))

    def not_served(self, rule: Rule) -> set[str]:
        """The kinds that it names and the cluster lacks: a CRD may be yet to come, or the name may be misspelt."""
        return {
            "/".join(part for part in target[:3] if part not in ("", "*"))
            for target in rule.match.targets
            if not (target.implied or has_wildcard(target.kind) or self._catalog.matching(*target[:3]))
        }

    def of_rules(self, rules: Iterable[Rule], unlisted: Container[Path] = ()) -> Coverage:
        """On a path in `unlisted`, what some namespaces need is sent from all."""
        by_path: dict[Path, list[Rule]] = defaultdict(list)
        for rule in rules:
            by_path[Path(rule.phase, rule.fails_closed)].append(rule)
        everywhere: set[CoverageKey] = set()
        limits: dict[Channel, NamespaceRequirements] = {}
        listed: dict[Path, Groups] = {}
        for path, own in by_path.items():
            shared = self._shared_needs(own, unlisted=path in unlisted)
            calls = _WebhookCalls(path, self._catalog, shared)
            everywhere.update(entry for need in shared for entry in calls.for_need(need))
            path_limits = _limits_by_channel(calls, shared)
            limits |= path_limits
            # A group's entries may be written once for each label term of the shared webhook.
            copies = 1 + max((len(label_terms(each)) for each in path_limits.values()), default=0)
            if path not in unlisted and (groups := self._groups(own, calls, _MOST_NEEDS // copies)):
                listed[path] = groups
        live = {rule for own in by_path.values() for rule in own}
        self._limits = {rule: each for rule, each in self._limits.items() if rule in live}
        self._masks = {key: self._masks[key] for key in map(_needs_key, live)}
        return Coverage(frozenset(everywhere), limits, listed)

    def _shared_needs(self, rules: Sequence[Rule], *, unlisted: bool) -> dict[Need, _RuleLimits]:
        """What is needed from every namespace, each with what all the rules that need it require of a namespace."""
        by_mask: dict[int, _RuleLimits] = {}
        for rule in rules:
            for namespaces, mask in self._reaches(rule):
                if (namespaces is None or unlisted) and mask:
                    if rule not in self._limits:
                        self._limits[rule] = _RuleLimits(limits_of(rule), limits_of(rule, names_only=True))
                    by_mask[mask] = _common(self._limits[rule], by_mask.get(mask))
        shared: dict[Need, _RuleLimits] = {}
        for mask, limits in by_mask.items():
            for need in self._needs_in(mask):
                shared[need] = _common(limits, shared.get(need))
        return shared

    def _groups(self, rules: Sequence[Rule], calls: "_WebhookCalls", most_needs: int) -> Groups:
        of_cluster: dict[str, int] = defaultdict(int)
        of_tenants: dict[str, int] = defaultdict(int)
        for rule in rules:
            masks = of_tenants if rule.policy.namespace else of_cluster
            for namespaces, mask in self._reaches(rule):
                for namespace in namespaces if namespaces and mask else ():
                    masks[namespace] |= mask
        # The two are bounded apart, so that no tenant has a say in a namespace that has no policy of its own.
        whole = {namespace: mask | of_cluster.get(namespace, 0) for namespace, mask in of_tenants.items()}
        by_mask: dict[int, set[str]] = defaultdict(set)
        for namespace, mask in (_bounded(of_cluster, most_needs // 2) | _bounded(whole, most_needs)).items():
            by_mask[mask].add(namespace)
        groups: dict[Entries, frozenset[str]] = defaultdict(frozenset)
        for mask, names in by_mask.items():
            groups[calls.for_group(self._needs_in(mask))] |= names
        return dict(groups)

    def _reaches(self, rule: Rule) -> Iterator[tuple[frozenset[str] | None, int]]:
        """Its needs, with the namespaces that they are for. None stands for all."""
        masks, home = self._masks_of(rule), rule.policy.namespace
        listed = frozenset({home}) if home else rule.match.namespaces
        if listed is None:
            yield None, masks.namespaced | masks.cluster_scoped | masks.not_served
            return
        # A name that no namespace can have would make the whole configuration invalid.
        if namespaces := frozenset(filter(DNS_LABEL.fullmatch, listed - self._left_out)):
            yield namespaces, masks.namespaced
        if not home:
            yield None, masks.not_served | (masks.cluster_scoped if "" in listed else 0)

    def _masks_of(self, rule: Rule) -> _Masks:
        masks = self._masks.get(key := _needs_key(rule))
        if masks is None:
            namespaced = cluster_scoped = not_served = 0
            for need in self._catalog.needs_of(rule):
                if need.versions == ANY_VERSION:
                    not_served |= self._bit_of(need)
                elif need.namespaced:
                    namespaced |= self._bit_of(need)
                else:
                    cluster_scoped |= self._bit_of(need)
            masks = self._masks[key] = _Masks(namespaced, cluster_scoped, not_served)
        return masks

    def _bit_of(self, need: Need) -> int:
        with self._numbering:
            if need not in self._bits:
                self._bits[need] = len(self._needs)
                self._needs.append(need)
            return 1 << self._bits[need]

    def _needs_in(self, mask: int) -> list[Need]:
        return [need for need, bit in zip(self._needs, reversed(f"{mask:b}"), strict=False) if bit == "1"]


def _needs_key(rule: Rule) -> Hashable:
    """Equal for rules that need the same requests."""
    return rule.match.outline, rule.facts.follows_scale, rule.facts.skips_deletes


class _WebhookCalls:
    """The calls that serve the needs of one path. Those for every namespace are settled first, by themselves.

    The API server converts a request only if no version in the webhook matches it. So one rule on v2 would hide v2
    requests from another rule on v1, unless a second webhook asks for them as v1.
    """

    def __init__(self, path: Path, catalog: Catalog, shared: Iterable[Need]) -> None:
        self._path, self._catalog = path, catalog
        self._shared_versions: dict[Write, frozenset[str]] = defaultdict(frozenset)
        self._sent_whole: set[Write] = set()
        for need in shared:
            self._shared_versions[need.write] |= need.versions
            if not need.only_metadata:
                self._sent_whole.add(need.write)

    def for_group(self, needs: Sequence[Need]) -> Entries:
        whole = {need.write for need in needs if not need.only_metadata}
        folded = (need._replace(only_metadata=False) if need.write in whole else need for need in needs)
        return frozenset(entry for need in folded for entry in self.for_need(need))

    def for_need(self, need: Need) -> Iterator[CoverageKey]:
        write, version = need.write, min(need.versions)
        channel = Channel(self._path, filter=self._filter(need))
        shared, served = self._shared_versions.get(write, frozenset()), self._catalog.versions_of(write)
        if len(shared) != 1:
            yield from (CoverageKey(channel, write, each) for each in served)
            if need.versions != served:
                yield CoverageKey(channel._replace(conversion=f"to-{version}"), write, version)
        elif shared <= need.versions:
            yield CoverageKey(channel, write, min(shared))
        else:
            yield CoverageKey(channel._replace(conversion=f"in-{version}"), write, version)

    def _filter(self, need: Need) -> Filter:
        write = need.write
        if need.only_metadata and write not in self._sent_whole:
            return Filter.METADATA
        # The API server takes a resource of this name for a Namespace, in any group, and tests its own labels. It
        # corrects the name label of a real one, but only once the name is generated, which is after mutation.
        unnamed = self._path.phase is Phase.MUTATE and write.operation == "CREATE"
        return Filter.BY_NAME if write.plural == "namespaces" and (write.group or unnamed) else Filter.SELECTOR


def _common(limits: _RuleLimits, other: _RuleLimits | None) -> _RuleLimits:
    return limits if other is None else _RuleLimits(limits.whole & other.whole, limits.names_only & other.names_only)


def _limits_by_channel(
    calls: _WebhookCalls, shared: Mapping[Need, _RuleLimits]
) -> dict[Channel, NamespaceRequirements]:
    """A webhook has one namespaceSelector for all of its rules. It does not apply to a cluster-scoped resource."""
    unselected: dict[Channel, NamespaceRequirements] = {}
    selected: dict[Channel, NamespaceRequirements] = {}
    for need, of_rules in shared.items():
        limits = of_rules.names_only if need.write.plural == "namespaces" else of_rules.whole
        for channel in {entry.channel for entry in calls.for_need(need)}:
            if need.namespaced or need.write.plural == "namespaces":
                selected[channel] = selected.get(channel, limits) & limits
            else:
                unselected[channel] = frozenset()
    return unselected | selected


def _bounded(masks: Mapping[str, int], most_needs: int) -> dict[str, int]:
    """Each namespace's needs, widened only as far as it takes to make the distinct sets few and small enough.

    The commonest sets stay exact. The others are merged with those of about their size, so that a tenant's policy for
    every kind does not widen what a tenant with one kind sends.
    """
    counts = Counter(masks.values())
    ranked = sorted(counts, key=lambda mask: (-counts[mask], mask.bit_count(), mask))
    for exact, doublings in ((MOST_EXACT_GROUPS, 1), (8, 1), (4, 1), (0, 1), (0, 3), (0, 7), (0, 64)):
        classes = {mask: mask.bit_count().bit_length() // doublings for mask in ranked[exact:]}
        merged: dict[int, int] = defaultdict(int)
        for mask, size in classes.items():
            merged[size] |= mask
        wider = {mask: merged[classes[mask]] if mask in classes else mask for mask in ranked}
        if sum(mask.bit_count() for mask in set(wider.values())) <= most_needs:
            break
    return {namespace: wider[mask] for namespace, mask in masks.items()}
