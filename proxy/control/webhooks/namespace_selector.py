"""What a rule requires of a namespace, in the terms of a webhook's `namespaceSelector`.

A namespace that every rule excludes then works with every replica dead, as that of a network plugin must. The proxy
still does the exact matching, so to leave a requirement out is always safe.
"""

from collections.abc import Iterable

from proxy.kube.paths import DNS_LABEL
from proxy.model.request import NAME_LABEL
from proxy.model.rule import Rule
from proxy.values.json import Json, list_at, text_at
from proxy.values.kubernetes.selector import OPPOSITE_OPERATORS, LabelTerm

NamespaceRequirements = frozenset[LabelTerm]
"""Each is normalized, so that what two rules both require is an intersection of sets."""


def limits_of(rule: Rule, *, names_only: bool = False) -> NamespaceRequirements:
    """`names_only` is for a Namespace itself, to which Kyverno's `namespaceSelector` does not apply."""
    needs = rule.facts.namespaces
    by_name = LabelTerm(NAME_LABEL, "NotIn", tuple(filter(DNS_LABEL.fullmatch, needs.excluded_names)))
    return frozenset(part for term in (by_name, *(() if names_only else needs.labels)) for part in term.normalized())


def read_limits(expressions: Iterable[Json]) -> NamespaceRequirements:
    return frozenset(limit for each in expressions for limit in _term(each).normalized())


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
    return term | {"operator": OPPOSITE_OPERATORS[term["operator"]]}


def _term(expression: Json) -> LabelTerm:
    values = tuple(value or "" for value in list_at(expression, "values"))
    return LabelTerm(text_at(expression, "key"), text_at(expression, "operator"), values)
