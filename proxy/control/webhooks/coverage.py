"""Which requests the API server sends us, or must.

What is sent from every namespace follows from the cluster-scoped policies alone. The rest is kept by groups of
namespaces that need the same requests, so a thousand tenants with one policy cost what one does.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Final, NamedTuple

from proxy.control.webhooks.namespace_selector import NamespaceRequirements, label_terms, spared_by_name
from proxy.model.webhook_path import Path, Write

_MOST_LEFTOVERS: Final = 4
"""Groups of namespaces that are still sent more than they need, kept apart until the webhooks may narrow."""


class Filter(StrEnum):
    """How a webhook chooses among the requests that its rules match."""

    SELECTOR = ""
    METADATA = "metadata"
    """By its namespaceSelector, and then only the writes that change an object's metadata."""
    BY_NAME = "by-name"
    """By the request's namespace, where the API server would test the selector on labels that the requester wrote."""


class Channel(NamedTuple):
    """What the entries of one webhook have in common."""

    path: Path
    conversion: str = ""
    """`to-VERSION` for requests made in another version, and `in-VERSION` for all requests, as that version."""
    filter: Filter = Filter.SELECTOR


class CoverageKey(NamedTuple):
    channel: Channel
    write: Write
    version: str


Entries = frozenset[CoverageKey]
Groups = Mapping[Entries, frozenset[str]]
"""What is sent from some namespaces alone. No namespace is in two groups."""


@dataclass(frozen=True)
class Coverage:
    everywhere: Entries = frozenset()
    limits: Mapping[Channel, NamespaceRequirements] = field(default_factory=dict)
    """For each channel of `everywhere`, what a namespace must satisfy."""
    listed: Mapping[Path, Groups] = field(default_factory=dict)

    def versions(self, path: Path, write: Write, namespace: str, asked: str) -> set[str]:
        """Those in which we may be called for a request that was made in the version `asked`."""
        listed = (entries for entries, names in self.listed.get(path, {}).items() if namespace in names)
        found = [entry for each in (self.everywhere, *listed) for entry in self._index[each].get((path, write), ())]
        direct = {entry.version for entry in found if not entry.channel.conversion}
        converted = {entry.version for entry in found if entry.channel.conversion}
        return converted | (direct if direct.isdisjoint((asked, "*")) else {asked})

    @cached_property
    def _index(self) -> Mapping[Entries, Mapping[tuple[Path, Write], list[CoverageKey]]]:
        index: dict[Entries, dict[tuple[Path, Write], list[CoverageKey]]] = {}
        for entries in (self.everywhere, *(each for groups in self.listed.values() for each in groups)):
            own = index[entries] = {}
            for entry in entries:
                own.setdefault((entry.channel.path, entry.write), []).append(entry)
        return index


class Overlap(NamedTuple):
    namespaces: frozenset[str]
    first: Entries
    second: Entries


def overlaps(first: Groups, second: Groups) -> Iterator[Overlap]:
    """The namespaces of both, split so that each part is in at most one group of each."""
    in_first, in_second = (frozenset[str]().union(*groups.values()) for groups in (first, second))
    for one, names in (*first.items(), (frozenset[CoverageKey](), in_second - in_first)):
        for other, more in (*second.items(), (frozenset[CoverageKey](), in_first - in_second)):
            if shared := names & more:
                yield Overlap(shared, one, other)


def united(parts: Iterable[Overlap]) -> Groups:
    groups: dict[Entries, frozenset[str]] = defaultdict(frozenset)
    for part in parts:
        groups[part.first | part.second if part.second else part.first] |= part.namespaces
    return dict(groups)


def widened(wanted: Coverage, registered: Coverage) -> Coverage:
    """All that either sends."""
    limits = {**wanted.limits, **registered.limits}
    limits = {channel: each & wanted.limits.get(channel, each) for channel, each in limits.items()}
    listed = {}
    for path in {*wanted.listed, *registered.listed}:
        parts = list(overlaps(wanted.listed.get(path, {}), registered.listed.get(path, {})))
        leftovers = [part for part in parts if not part.second <= part.first]
        if len(leftovers) > _MOST_LEFTOVERS:
            # Or a stream of edits, which puts narrowing off, could grow the configuration without end.
            names = frozenset[str]().union(*(part.namespaces for part in leftovers))
            entries = frozenset[CoverageKey]().union(*(part.first | part.second for part in leftovers))
            parts = [*(part for part in parts if part.second <= part.first), Overlap(names, entries, frozenset())]
        listed[path] = united(parts)
    return Coverage(wanted.everywhere | registered.everywhere, limits, listed)


def beyond(coverage: Coverage, other: Coverage) -> set[CoverageKey]:
    """The entries for which the first sends requests that the other does not."""
    narrower = {
        channel for channel, limits in coverage.limits.items() if not other.limits.get(channel, limits) <= limits
    }
    found = {entry for entry in coverage.everywhere if entry.channel in narrower or entry not in other.everywhere}
    for path, groups in coverage.listed.items():
        for part in overlaps(groups, other.listed.get(path, {})):
            reaching = {
                channel
                for channel, limits in other.limits.items()
                if not label_terms(limits) and not spared_by_name(limits, part.namespaces)
            }
            unlisted = part.first - part.second
            found.update(entry for entry in unlisted if entry.channel not in reaching or entry not in other.everywhere)
    return found
