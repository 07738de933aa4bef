"""The spellings of a kind in `match`, and the requests that each one means."""

import re
from functools import lru_cache
from typing import Final, NamedTuple

from proxy.model.request import Shape
from proxy.model.rule import Target
from proxy.model.subresources import edits_pod
from proxy.values.kubernetes.plurals import possible_plurals
from proxy.values.wildcard import has_wildcard, matches

UNWATCHED_KINDS: Final = frozenset(
    {
        ("", "Binding"),
        ("", "Event"),
        ("", "Node"),
        ("apiregistration.k8s.io", "APIService"),
        ("apps", "ReplicaSet"),
        ("events.k8s.io", "Event"),
        ("openreports.io", "ClusterReport"),
        ("openreports.io", "Report"),
        ("reports.kyverno.io", "ClusterEphemeralReport"),
        ("reports.kyverno.io", "EphemeralReport"),
        ("wgpolicyk8s.io", "ClusterPolicyReport"),
        ("wgpolicyk8s.io", "PolicyReport"),
    },
)
"""Group and kind. Wildcards and autogen leave these out; a policy that names one gets it."""

_VERSION: Final = re.compile(r"v[0-9][0-9a-z]*|v[0-9a-z]*[*?][0-9a-z*?]*|\*")


class KindPattern(NamedTuple):
    group: str
    version: str
    kind: str
    subresource: str
    implied: bool = False

    def covers(self, shape: Shape) -> bool:
        if not self._has_resource(shape):
            return False
        if (shape.group, shape.kind) in UNWATCHED_KINDS and is_passed_over(self, shape.subresource):
            return False
        return matches(self.subresource, shape.subresource) or (not self.subresource and edits_pod(shape))

    def spells(self, shape: Shape) -> bool:
        """As it is written: nothing is left out of a wildcard, and no subresource is implied."""
        return matches(self.subresource, shape.subresource) and self._has_resource(shape)

    def _has_resource(self, shape: Shape) -> bool:
        return self._names(shape) and matches(self.group, shape.group) and matches(self.version, shape.version)

    def _names(self, shape: Shape) -> bool:
        if self.kind == shape.resource:
            return True
        if not shape.subresource:
            return matches(self.kind, shape.kind) or (has_wildcard(self.kind) and matches(self.kind, shape.resource))
        # The object of a subresource may be of another kind than its parent, which only the plural names.
        return matches(self.kind, shape.kind) or any(
            matches(plural, shape.resource) for plural in possible_plurals(self.kind)
        )


def is_passed_over(pattern: KindPattern | Target, subresource: str) -> bool:
    """Whether it reaches one of UNWATCHED_KINDS without naming it. The scheduler sends a Binding to `pods/binding`."""
    return (
        pattern.implied
        or has_wildcard(pattern.kind)
        or (subresource == "binding" and has_wildcard(pattern.subresource))
    )


@lru_cache(maxsize=1024)
def parse_kind(text: str) -> KindPattern:
    """`[[group/]version/]Kind[/subresource]`, where `Kind.subresource` works too. Raises ValueError."""
    *parts, last = text.strip().split("/")
    parts += last.split(".")
    # The core group has no name, so `/v1/Pod` is whole.
    if not all(parts[1:] if len(parts) > 2 else parts) or len(parts) > 4:
        raise ValueError(f'"{text}" is not of the form group/version/Kind/subresource')
    if len(parts) == 1:
        return KindPattern("*", "*", parts[0], "")
    if len(parts) == 2:
        is_version = _VERSION.fullmatch(parts[0]) and not (parts[0] == "*" and parts[1] == parts[1].lower())
        return KindPattern("*", parts[0], parts[1], "") if is_version else KindPattern("*", "*", parts[0], parts[1])
    if len(parts) == 4:
        return KindPattern(parts[0], parts[1], parts[2], parts[3])
    starts_with_version = _VERSION.fullmatch(parts[0]) and not (parts[0] == "*" and _VERSION.fullmatch(parts[1]))
    if starts_with_version:
        return KindPattern("*", parts[0], parts[1], parts[2])
    return KindPattern(parts[0], parts[1], parts[2], "")
