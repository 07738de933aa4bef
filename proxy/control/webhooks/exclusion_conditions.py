"""Exclusions as a webhook's matchConditions, so that what is excluded works with every replica dead."""

import re
from collections.abc import Iterable

import orjson

from proxy.review.exclusions import Exclusions, ObjectFilter, Requesters
from proxy.values.json import Json
from proxy.values.kubernetes.plurals import possible_plurals
from proxy.values.wildcard import has_wildcard

_LONGEST_CONDITION = 50_000
"""CEL parses no more than 100,000 characters. What does not fit is still excluded, by the replicas."""
_TESTS_A_CONDITION = 100
_MOST_CONDITIONS = 20

# The API server leaves out a field that is empty.
_NAMESPACE = "request.?namespace.orValue('')"
_NAME = "request.?name.orValue('')"
_SUBRESOURCE = "request.?subResource.orValue('')"
_GROUP = "request.resource.?group.orValue('')"


def exclusion_conditions(exclusions: Exclusions | None) -> list[Json]:
    """For all but the namespaces that are named in full, which the namespaceSelector leaves out."""
    if exclusions is None:
        return []
    tests = [_all([f"{_NAMESPACE} != ''", _fits(_NAMESPACE, each)]) for each in exclusions.namespace_patterns]
    if requesters := _is_among(exclusions.requesters):
        taken_back = _is_among(exclusions.taken_back)
        tests.append(_all([requesters, taken_back and f"!{taken_back}"]))
    tests += map(_is_filtered, exclusions.filters)
    parts = (_any(tests[start : start + _TESTS_A_CONDITION]) for start in range(0, len(tests), _TESTS_A_CONDITION))
    fitting = [part for part in parts if len(part) <= _LONGEST_CONDITION][:_MOST_CONDITIONS]
    return [{"name": f"not-excluded-{index}", "expression": f"!{part}"} for index, part in enumerate(fitting)]


def _is_among(requesters: Requesters) -> str:
    users = [_fits("request.userInfo.?username.orValue('')", each) for each in requesters.users]
    in_group = _any(_fits("name", each) for each in requesters.groups)
    return _any([*users, in_group and f"request.userInfo.?groups.orValue([]).exists(name, {in_group})"])


def _is_filtered(entry: ObjectFilter) -> str:
    """The twin of `ObjectFilter.covers`."""
    kind, resource = entry.kind, "request.resource.resource"
    spellings = [_fits("request.kind.kind", kind.kind), f"{resource} == {_quoted(kind.kind)}"]
    if has_wildcard(kind.kind):
        spellings.append(_all([f"{_SUBRESOURCE} == ''", _fits(resource, kind.kind)]))
    if kind.subresource:
        plurals = _any(_fits(resource, plural) for plural in sorted(possible_plurals(kind.kind)))
        spellings.append(_all([f"{_SUBRESOURCE} != ''", plurals]))
    parts = {
        _NAMESPACE: entry.namespace,
        _NAME: entry.name,
        _SUBRESOURCE: kind.subresource,
        _GROUP: kind.group,
        "request.resource.version": kind.version,
    }
    return _all([_any(spellings), *(_fits(value, pattern) for value, pattern in parts.items() if pattern != "*")])


def _fits(value: str, pattern: str) -> str:
    if not has_wildcard(pattern):
        return f"{value} == {_quoted(pattern)}"
    if pattern.endswith("*") and not has_wildcard(pattern[:-1]):
        return f"{value}.startsWith({_quoted(pattern[:-1])})"
    escaped = re.sub(r"[\\.+()|\[\]{}^$]", r"\\\g<0>", pattern).replace("?", ".").replace("*", ".*")
    return f"{value}.matches({_quoted(f'(?s)^{escaped}$')})"


def _quoted(text: str) -> str:
    return orjson.dumps(text).decode()


def _any(tests: Iterable[str]) -> str:
    joined = " || ".join(filter(None, tests))
    return joined and f"({joined})"


def _all(tests: Iterable[str]) -> str:
    return f"({' && '.join(filter(None, tests))})"
