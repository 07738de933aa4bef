"""What a whole installation leaves out, whatever its policies say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from proxy.model.request import Request
from proxy.policy.match.kind_pattern import KindPattern, parse_kind
from proxy.settings.definition import setting
from proxy.values.json import text_at
from proxy.values.kubernetes.selector import parse_selector
from proxy.values.wildcard import has_wildcard, matches


class ObjectFilter(NamedTuple):
    """`[Kind,namespace,name]`. A kind alone does not stand for its subresources, which `Kind/*` adds."""

    kind: KindPattern
    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        found = re.fullmatch(r"\s*\[([^\[\],]+),([^\[\],]*),([^\[\],]+)\]\s*", text)
        if found is None or not found[1].strip() or not found[3].strip():
            raise ValueError(f'"{text}" is not one filter of the form [Kind,namespace,name], such as [Pod,*,debug-*]')
        kind, namespace, name = (part.strip() for part in found.groups())
        if namespace:
            parse_namespace_pattern(namespace)
        return cls(parse_kind(kind), namespace, name)

    @property
    def is_whole_namespace(self) -> bool:
        return {*self.kind[:4], self.name} == {"*"} and bool(self.namespace.strip("*"))

    def covers(self, request: Request) -> bool:
        # A name that is yet to be generated counts as empty, as it does in a webhook's matchConditions.
        return (
            matches(self.namespace, request.namespace)
            and matches(self.name, text_at(request.raw, "name"))
            and self.kind.spells(request.shape)
        )


def parse_namespace_pattern(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9*?]{1,63}", text):
        raise ValueError(f'"{text}" is not one namespace, or a pattern with * and ?')
    return text


def _parse_subject(text: str) -> str:
    if not text.removeprefix("!").strip() or not text.isprintable():
        raise ValueError("expected a name, or a pattern with * and ?")
    return text


def _parse_filter(text: str) -> str:
    ObjectFilter.parse(text)
    return text


def _parse_labels(text: str) -> str:
    parse_selector(text)
    return text.strip()


@dataclass(frozen=True)
class ExclusionSettings:
    """Exclusions"""

    exclude_namespace: tuple[str, ...] = setting(
        (), "a namespace that no policy covers; wildcards work", parse=parse_namespace_pattern, metavar="NS"
    )
    exclude_user: tuple[str, ...] = setting(
        (),
        "a user whose requests no policy covers; wildcards work, and !NAME takes one back in",
        parse=_parse_subject,
        metavar="NAME",
    )
    exclude_group: tuple[str, ...] = setting((), "the same for a group", parse=_parse_subject, metavar="NAME")
    resource_filter: tuple[str, ...] = setting(
        (), "objects that no policy covers, as Kyverno's [Kind,namespace,name]", parse=_parse_filter, metavar="FILTER"
    )
    policy_selector: str = setting(
        "", "run only the cluster's policies whose labels match", parse=_parse_labels, metavar="LABELS"
    )


class Requesters(NamedTuple):
    """Patterns for users and for groups."""

    users: tuple[str, ...]
    groups: tuple[str, ...]

    def include(self, request: Request) -> bool:
        return _any_matches(self.users, (request.username,)) or _any_matches(self.groups, request.groups)


class Exclusions(NamedTuple):
    namespaces: frozenset[str]
    namespace_patterns: tuple[str, ...]
    requesters: Requesters
    taken_back: Requesters
    """Those written with `!`, who are judged even if `requesters` has them."""
    filters: tuple[ObjectFilter, ...]

    @classmethod
    def of(cls, settings: ExclusionSettings) -> Self | None:
        """None if no request is excluded."""
        users, groups = settings.exclude_user, settings.exclude_group
        if not (settings.exclude_namespace or users or groups or settings.resource_filter):
            return None
        filters = [ObjectFilter.parse(text) for text in settings.resource_filter]
        namespaces = {*settings.exclude_namespace, *(each.namespace for each in filters if each.is_whole_namespace)}
        return cls(
            frozenset(name for name in namespaces if not has_wildcard(name)),
            tuple(sorted(filter(has_wildcard, namespaces))),
            Requesters(_plain(users), _plain(groups)),
            Requesters(_negated(users), _negated(groups)),
            tuple(each for each in filters if not each.is_whole_namespace),
        )

    def has_namespace(self, namespace: str) -> bool:
        """Whether all of it is excluded, the Namespace itself included."""
        return namespace in self.namespaces or (bool(namespace) and _any_matches(self.namespace_patterns, (namespace,)))

    def covers(self, request: Request) -> bool:
        return (
            self.has_namespace(request.namespace)
            or (self.requesters.include(request) and not self.taken_back.include(request))
            or any(each.covers(request) for each in self.filters)
        )


def _plain(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in names if not name.startswith("!"))


def _negated(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name[1:] for name in names if name.startswith("!"))


def _any_matches(patterns: Iterable[str], names: tuple[str, ...]) -> bool:
    """A stored object has no requester, and not even `*` matches one."""
    return any(name and matches(pattern, name) for pattern in patterns for name in names)
