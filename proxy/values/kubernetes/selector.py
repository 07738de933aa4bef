"""Kubernetes label selectors, in their object form and their text form."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from proxy.values.json import Json, type_name
from proxy.values.suggest import suggestion
from proxy.values.wildcard import has_wildcard, matcher

Requirement = Callable[[Mapping[str, Json]], bool]

OPPOSITE_OPERATORS: Final = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}

_OPERATORS: Final = tuple(OPPOSITE_OPERATORS)
_NAME: Final = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_SUBDOMAIN: Final = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*")
_INTEGER: Final = re.compile(r"[+-]?[0-9]{1,18}")
_WORD: Final = r"[^\s!=<>(),]"
_TERM: Final = re.compile(
    rf"\s*+(?:!\s*+(?P<absent>{_WORD}++)|(?P<key>{_WORD}++)\s*+"
    rf"(?:(?P<sign>==|!=|[=<>])\s*+(?P<value>{_WORD}*+)|(?P<word>in|notin)\s*+\((?P<values>[^()]*+)\))?)"
    r"\s*+(?:,(?!\s*+\Z)|\Z)",
    re.ASCII,
)


class LabelTerm(NamedTuple):
    """One requirement of a selector, as data."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    @property
    def has_wildcard(self) -> bool:
        return any(map(has_wildcard, (self.key, *self.values)))

    def opposite(self) -> "LabelTerm":
        return self._replace(operator=OPPOSITE_OPERATORS[self.operator])

    def normalized(self) -> list["LabelTerm"]:
        """A NotIn becomes one term for each value, so that what two selectors both ask is an intersection of sets."""
        values = tuple(sorted(set(self.values)))
        parts = [(value,) for value in values] if self.operator == "NotIn" else [values]
        return [LabelTerm(self.key, self.operator, part) for part in parts]


class Selector:
    """Requirements that must all hold. With none, everything matches."""

    __slots__ = ("requirements",)

    def __init__(self, requirements: Iterable[Requirement] = ()) -> None:
        self.requirements = tuple(requirements)

    def matches(self, labels: Mapping[str, Json]) -> bool:
        for requirement in self.requirements:  # noqa: SIM110 (twice as fast as `all`)
            if not requirement(labels):
                return False
        return True


def from_label_selector(spec: Json, *, wildcards: bool = False) -> Selector:
    """From `matchLabels` and `matchExpressions`. With `wildcards`, the former may hold `*` and `?`."""
    spec = _fields(spec, "a selector", ("matchLabels", "matchExpressions"))
    requirements = [
        _wildcard_requirement(term.key, *term.values) if wildcards and term.has_wildcard else _requirement(*term)
        for term in _match_labels(spec)
    ]
    return Selector([*requirements, *(_requirement(*term) for term in _match_expressions(spec))])


def label_terms_of(spec: Json) -> list[LabelTerm]:
    """The terms of a selector that `from_label_selector` has accepted."""
    return [*_match_labels(spec), *_match_expressions(spec)] if spec else []


def _match_labels(spec: Json) -> Iterator[LabelTerm]:
    for key, value in _typed(spec.get("matchLabels"), dict, "matchLabels").items():
        yield LabelTerm(key, "In", (_typed(value, str, f'the value of label "{key}"'),))


def _match_expressions(spec: Json) -> Iterator[LabelTerm]:
    for entry in _typed(spec.get("matchExpressions"), list, "matchExpressions"):
        entry = _fields(entry, "an entry of matchExpressions", ("key", "operator", "values"))
        key, operator = _typed(entry.get("key"), str, "key"), _typed(entry.get("operator"), str, "operator")
        values = [_typed(value, str, "each of values") for value in _typed(entry.get("values"), list, "values")]
        if operator not in _OPERATORS:
            raise ValueError(f'unknown selector operator "{operator}"{suggestion(operator, _OPERATORS)}')
        if bool(values) != (operator in ("In", "NotIn")):
            raise ValueError(f"the operator {operator} {'takes no' if values else 'needs'} values")
        yield LabelTerm(key, operator, tuple(values))


def parse_selector(text: str) -> Selector:
    """From text such as `app=web,tier in (a, b),!legacy`."""
    requirements = []
    position = 0 if text.strip() else len(text)
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None:
            raise ValueError(f"the label selector is malformed from character {position + 1} on")
        position = term.end()
        if term["absent"]:
            requirements.append(_requirement(term["absent"], "DoesNotExist", []))
        elif term["word"]:
            values = [value.strip() for value in term["values"].split(",")]
            requirements.append(_requirement(term["key"], "In" if term["word"] == "in" else "NotIn", values))
        elif term["sign"]:
            operator = {"=": "In", "==": "In", "!=": "NotIn"}.get(term["sign"], term["sign"])
            requirements.append(_requirement(term["key"], operator, [term["value"]]))
        else:
            requirements.append(_requirement(term["key"], "Exists", []))
    return Selector(requirements)


def _typed(value: Json, expected: type, what: str) -> Json:
    """The value, with null standing for an empty one as it does in Go."""
    if value is None:
        return expected()
    if type(value) is not expected:
        raise ValueError(f"{what} must be {type_name(expected())}, not {type_name(value)}")
    return value


def _fields(value: Json, what: str, known: tuple[str, ...]) -> Json:
    value = _typed(value, dict, what)
    for name in value:
        if name not in known:
            raise ValueError(f'unknown field "{name}" in {what}{suggestion(name, known)}')
    return value


def _check_label(key: str, values: Iterable[str]) -> None:
    prefix, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and (len(prefix) > 253 or not _SUBDOMAIN.fullmatch(prefix))):
        raise ValueError(f'"{key}" is not a valid label key')
    for value in values:
        if value and not _NAME.fullmatch(value):
            raise ValueError(f'"{value}" is not a valid label value')


def _requirement(key: str, operator: str, values: Sequence[str]) -> Requirement:
    _check_label(key, values)
    # A tuple, since a label of a malformed object may be a list or a map, which a set cannot be asked about.
    allowed = tuple(values)
    match operator:
        case "In":
            return lambda labels: labels.get(key) in allowed
        case "NotIn":
            return lambda labels: labels.get(key) not in allowed
        case "Exists":
            return lambda labels: key in labels
        case "DoesNotExist":
            return lambda labels: key not in labels
    if not _INTEGER.fullmatch(values[0]):
        raise ValueError(f"the operator {operator} needs an integer")
    bound = int(values[0])

    def ordered(labels: Mapping[str, Json]) -> bool:
        value = labels.get(key)
        if type(value) is not str or not _INTEGER.fullmatch(value):
            return False
        return int(value) > bound if operator == ">" else int(value) < bound

    return ordered


def _wildcard_requirement(key: str, value: str) -> Requirement:
    key_matches, value_matches = matcher(key), matcher(value)
    if not has_wildcard(key):
        _check_label(key, ())
        return lambda labels: type(found := labels.get(key)) is str and value_matches(found)
    return lambda labels: any(
        type(found) is str and key_matches(name) and value_matches(found) for name, found in labels.items()
    )
