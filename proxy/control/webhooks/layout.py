"""Coverage cut into webhooks, so that each call is made once, and read back from stored ones.

A channel's shared webhook holds nothing that a namespaced policy asked for. A group's webhooks send what that one does
not: other resources, and the same resources while the shared selector leaves the namespace out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

import orjson

from proxy.control.webhooks.coverage import Channel, Coverage, CoverageKey, Entries, Filter, Groups, overlaps, united
from proxy.control.webhooks.namespace_selector import (
    NamespaceRequirements,
    complement,
    name_term,
    read_limits,
    spared_by_name,
    write_limits,
)
from proxy.model.request import NAME_LABEL
from proxy.model.rule import Phase
from proxy.model.subresources import CONTROL_PLANE_ACCOUNTS, CONTROL_PLANE_USERS
from proxy.model.webhook_path import Path, Write
from proxy.values.json import Json, list_at, text_at
from proxy.values.kubernetes.virtual_resources import is_virtual

_HOOK_NAME: Final = re.compile(
    r"(?P<phase>validate|mutate)\.(?P<lane>fail|ignore)(?:\.(?P<conversion>(?:to|in)-[a-z0-9-]+))?"
    r"(?:\.(?P<filter>metadata|by-name))?(?P<listed>\.namespaced(?:-[0-9]+)?)?\.admission-proxy"
)
_NAME_TEST: Final = re.compile(
    r"(!?)\(has\(request\.namespace\) && request\.namespace in (\[(?:\"[a-z0-9-]+\",?)*\])\)"
)
_NAMES_A_CONDITION: Final = 1000
"""CEL parses no expression of more than 100,000 characters."""

# Controllers keep their records in annotations that they write with a status, and must go on while we are down. An
# account that may write a status in every namespace is taken for a controller.
_CHANGES_METADATA: Final = {
    "name": "changes-metadata",
    "expression": "("
    + "".join(f"object.metadata.?{key} != oldObject.metadata.?{key} || " for key in ("labels", "annotations"))
    + "object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences"
    " || object.metadata.?finalizers.orValue([]).exists(f, !(f in oldObject.metadata.?finalizers.orValue([]))))"
    f" && !(request.userInfo.username in {list(CONTROL_PLANE_USERS)})"
    f" && !request.userInfo.username.startsWith('{CONTROL_PLANE_ACCOUNTS}')"
    " && !(request.userInfo.username.startsWith('system:serviceaccount:') && ['update', 'patch'].exists(verb,"
    " authorizer.group(request.resource.group).resource(request.resource.resource)"
    ".subresource(request.subResource).check(verb).allowed()))",
}


class PlannedWebhook(NamedTuple):
    name: str
    channel: Channel
    entries: Entries
    selector: list[Json]
    """The expressions of its namespaceSelector."""
    conditions: list[Json]
    """The matchConditions that its channel calls for."""

    def rules(self) -> list[Json]:
        return write_rules(self.entries, "Namespaced" if ".namespaced" in self.name else "*")


def lay_out(coverage: Coverage, phase: Phase, left_out: frozenset[str]) -> Iterator[PlannedWebhook]:
    always = name_term("NotIn", left_out)
    shared = {
        channel: each for channel, each in _by_channel(coverage.everywhere).items() if channel.path.phase is phase
    }
    for channel, entries in shared.items():
        yield _hook(channel, "", entries, [always, *write_limits(coverage.limits[channel])])
    written: Counter[Channel] = Counter()
    for path, groups in coverage.listed.items():
        for channel, entries, selector in _group_hooks(groups, shared, coverage) if path.phase is phase else ():
            written[channel] += 1
            suffix = "namespaced" if written[channel] == 1 else f"namespaced-{written[channel]}"
            yield _hook(channel, suffix, entries, [always, *selector])


def _group_hooks(
    groups: Groups, shared: dict[Channel, Entries], coverage: Coverage
) -> Iterator[tuple[Channel, Entries, list[Json]]]:
    shared_writes = {channel: {entry.write for entry in entries} for channel, entries in shared.items()}
    parts: dict[tuple[Channel, Entries, bool], frozenset[str]] = defaultdict(frozenset)
    for whole, names in groups.items():
        for channel, entries in _by_channel(whole).items():
            doubled = frozenset(entry for entry in entries if entry.write in shared_writes.get(channel, ()))
            spared = spared_by_name(coverage.limits[channel], names) if doubled else names
            parts[channel, entries, False] |= spared
            parts[channel, entries - doubled, False] |= names - spared
            parts[channel, doubled, True] |= names - spared
    ordered = sorted(
        (sorted(names), doubled, channel, entries)
        for (channel, entries, doubled), names in parts.items()
        if names and entries
    )
    for listed, is_doubled, channel, entries in ordered:
        step = _NAMES_A_CONDITION if channel.filter is Filter.BY_NAME else len(listed)
        for labels in complement(coverage.limits[channel]) if is_doubled else ([],):
            for start in range(0, len(listed), step):
                yield channel, entries, [name_term("In", listed[start : start + step]), *labels]


def _by_channel(entries: Entries) -> dict[Channel, Entries]:
    found: dict[Channel, list[CoverageKey]] = defaultdict(list)
    for entry in entries:
        found[entry.channel].append(entry)
    return {channel: frozenset(each) for channel, each in found.items()}


def _hook(channel: Channel, suffix: str, entries: Entries, selector: list[Json]) -> PlannedWebhook:
    lane = "fail" if channel.path.fails_closed else "ignore"
    parts = (channel.path.phase, lane, channel.conversion, channel.filter, suffix, "admission-proxy")
    conditions: list[Json] = [_CHANGES_METADATA] if channel.filter is Filter.METADATA else []
    if channel.filter is Filter.BY_NAME:
        conditions, selector = [_name_condition(index, term) for index, term in enumerate(selector)], []
    if channel.conversion.startswith("to-"):
        expression = f"request.requestResource.version != '{channel.conversion.removeprefix('to-')}'"
        conditions.append({"name": "converted", "expression": expression})
    return PlannedWebhook(".".join(filter(None, parts)), channel, entries, selector, conditions)


def _name_condition(index: int, term: Json) -> Json:
    test = f"(has(request.namespace) && request.namespace in {orjson.dumps(term['values']).decode()})"
    return {"name": f"namespaces-{index}", "expression": test if term["operator"] == "In" else f"!{test}"}


def write_rules(entries: Iterable[CoverageKey], scope: str) -> list[Json]:
    """One rule for the resources of a group that share their versions and operations."""
    versions: dict[Write, set[str]] = defaultdict(set)
    for entry in entries:
        versions[entry.write].add(entry.version)
    operations = defaultdict(list)
    for write, each in versions.items():
        operations[write.group, ("*",) if "*" in each else tuple(sorted(each)), write.resource].append(write.operation)
    resources = defaultdict(list)
    for (group, served, resource), names in operations.items():
        resources[group, served, tuple(sorted(names))].append(resource)
    return [
        {
            "apiGroups": [group],
            "apiVersions": list(served),
            "resources": sorted(names),
            "operations": list(verbs),
            "scope": scope,
        }
        for (group, served, verbs), names in sorted(resources.items())
    ]


def read_coverage(hooks: Iterable[Json]) -> Coverage:
    """What stored webhooks send us. Anything that we would never have written is left out."""
    everywhere: set[CoverageKey] = set()
    limits: dict[Channel, NamespaceRequirements] = {}
    listed: dict[Path, Groups] = {}
    for hook in hooks:
        name = _HOOK_NAME.fullmatch(hook["name"])
        if name is None:
            continue
        path = Path(Phase(name["phase"]), name["lane"] == "fail")
        channel = Channel(path, name["conversion"] or "", Filter(name["filter"] or ""))
        entries, required = _read_rules(hook, channel), read_limits(_read_terms(hook)[1:])  # After those left out.
        names = next((each.values for each in required if (each.key, each.operator) == (NAME_LABEL, "In")), None)
        if entries and name["listed"] and names:
            listed[path] = united(overlaps(listed.get(path, {}), {entries: frozenset(names)}))
        elif entries and not name["listed"]:
            everywhere |= entries
            limits[channel] = required
    return Coverage(frozenset(everywhere), limits, listed)


def _read_terms(hook: Json) -> list[Json]:
    tests = (_NAME_TEST.fullmatch(text_at(each, "expression")) for each in list_at(hook, "matchConditions"))
    by_name = [name_term("NotIn" if test[1] else "In", re.findall("[a-z0-9-]+", test[2])) for test in tests if test]
    return by_name + list_at(hook, "namespaceSelector", "matchExpressions")


def _read_rules(hook: Json, channel: Channel) -> Entries:
    return frozenset(
        CoverageKey(channel, Write(group, resource, operation), version)
        for rule in list_at(hook, "rules")
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        if "*" not in resource and not is_virtual(group, resource)
        for operation in rule["operations"]
        if operation != "*"
        for version in rule["apiVersions"]
    )
