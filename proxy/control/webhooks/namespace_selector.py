"""What a rule requires of a namespace, in the terms of a webhook's `namespaceSelector`.

A namespace that every rule excludes then works with every replica dead, as that of a network plugin must. The proxy
still does the exact matching, so to leave a requirement out is always safe.
"""

from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from proxy.kube.paths import DNS_LABEL
from proxy.model.request import NAME_LABEL
from proxy.model.rule import Rule
from proxy.values.json import Json, dig, list_at, map_at, text_at
from proxy.values.wildcard import has_wildcard

_OPPOSITES: Final = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}


class Requirement(NamedTuple):
    """A NotIn has one value, so that what two rules both exclude is an intersection of sets."""

    key: str
    operator: str
    values: tuple[str, ...]


NamespaceRequirements = frozenset[Requirement]


def limits_of(rule: Rule, *, names_only: bool = False) -> NamespaceRequirements:
    """`names_only` is for a Namespace itself, to which Kyverno's `namespaceSelector` does not apply."""
    if rule.policy.problems:
        return frozenset()  # A broken rule may match more than it says.
    spec = map_at(rule.policy.document, "spec")
    name = rule.generated_from or rule.name
    written = next((each for each in list_at(spec, "rules") if each["name"] == name), None)
    selected = set(_selected(spec.get("matchConstraints")))
    if written is not None:
        alternatives = _alternatives(written["match"])
        selected = set.intersection(
            *({limit for each in filters for limit in _selected(each.get("resources"))} for filters in alternatives)
        )
    excluded = [filters[0] for filters in _alternatives(dig(written, "exclude")) if len(filters) == 1]
    expressions = [
        name_term("NotIn", filter(DNS_LABEL.fullmatch, names))
        for each in excluded
        if (names := _alone(each, "namespaces"))
    ]
    if names_only:
        return read_limits(expressions)
    for each in excluded:
        terms = _expressions(_alone(each, "namespaceSelector"))
        if len(terms) == 1 and _is_literal(terms[0]):
            expressions.append(_opposite(terms[0]))
    return read_limits(expressions) | selected


def read_limits(expressions: Iterable[Json]) -> NamespaceRequirements:
    return frozenset(limit for each in expressions for limit in _requirements(each))


def write_limits(limits: NamespaceRequirements) -> list[Json]:
    expressions: list[Json] = []
    for key, operator, values in sorted(limits):
        if (
            operator == "NotIn"
            and expressions
            and (expressions[-1]["key"], expressions[-1]["operator"]) == (key, operator)
        ):
            expressions[-1]["values"] += values
        else:
            expressions.append({"key": key, "operator": operator} | ({"values": list(values)} if values else {}))
    return expressions


def name_term(operator: str, names: Iterable[str]) -> Json:
    return {"key": NAME_LABEL, "operator": operator, "values": sorted(names)}


def label_terms(limits: NamespaceRequirements) -> list[Json]:
    """The expressions that a namespace's name does not settle."""
    return write_limits(frozenset(limit for limit in limits if limit.key != NAME_LABEL))


def complement(limits: NamespaceRequirements) -> list[list[Json]]:
    """Selectors of which exactly one holds where the label terms do not. A selector has no `or`."""
    terms = label_terms(limits)
    return [[*terms[:index], _opposite(term)] for index, term in enumerate(terms)]


def spared_by_name(limits: NamespaceRequirements, namespaces: frozenset[str]) -> frozenset[str]:
    """Those that the limits leave out whatever their labels are."""
    spared: set[str] = set()
    for key, operator, values in limits:
        if key == NAME_LABEL and operator != "Exists":
            spared |= namespaces.intersection(values) if operator == "NotIn" else namespaces.difference(values)
    return frozenset(spared)


def _opposite(term: Json) -> Json:
    return term | {"operator": _OPPOSITES[term["operator"]]}


def _requirements(expression: Json) -> Iterator[Requirement]:
    key, operator = text_at(expression, "key"), text_at(expression, "operator")
    values = tuple(sorted({value or "" for value in list_at(expression, "values")}))
    if operator == "NotIn":
        yield from (Requirement(key, operator, (value,)) for value in values)
    else:
        yield Requirement(key, operator, values)


def _alternatives(block: Json) -> list[list[Json]]:
    """A `match` or `exclude` holds if all the filters of one of these do."""
    return [[each or {}] for each in list_at(block, "any")] or [
        [each or {} for each in list_at(block, "all") or [block]]
    ]


def _alone(resource_filter: Json, field: str) -> Json:
    """That field of its `resources`, if the filter asks for nothing else."""
    resources = map_at(resource_filter, "resources")
    others = [value for key, value in resources.items() if key != field]
    others += (resource_filter.get(key) for key in ("subjects", "roles", "clusterRoles"))
    return None if any(others) else resources.get(field)


def _selected(holder: Json) -> NamespaceRequirements:
    return read_limits(filter(_is_literal, _expressions(dig(holder, "namespaceSelector"))))


def _expressions(selector: Json) -> list[Json]:
    labels = map_at(selector, "matchLabels").items()
    as_expressions = [{"key": key, "operator": "In", "values": [value]} for key, value in labels]
    return as_expressions + list_at(selector, "matchExpressions")


def _is_literal(expression: Json) -> bool:
    return not any(has_wildcard(text or "") for text in (expression["key"], *list_at(expression, "values")))
