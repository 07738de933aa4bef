"""What can be said of a pattern before there is an object."""

from enum import Enum, auto
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.rules.anchor import Anchor, anchor_of, parse_anchor
from proxy.values.json import Json

_SKIPPING: Final = (Anchor.CONDITION, Anchor.GLOBAL)


class PatternContext(Enum):
    """Keys may hold wildcards only in the labels and annotations of a `metadata` map."""

    OTHER = auto()
    METADATA = auto()
    LABELS = auto()

    def below(self, key: str) -> "PatternContext":
        if self is PatternContext.METADATA and key in ("labels", "annotations"):
            return PatternContext.LABELS
        return PatternContext.METADATA if key == "metadata" else PatternContext.OTHER


class VariablePattern(NamedTuple):
    """A part of a pattern that is known only for a request."""

    index: int  # type: ignore[assignment]
    any_type: bool
    written: Json


class PatternEntry(NamedTuple):
    anchor: Anchor | None
    name: str
    pattern: Json


def with_variables(field: Field, variables: list[Field]) -> Json:
    """The pattern with a Variable for each text that holds braces and each map whose keys do."""
    value = field.value
    if (type(value) is str and "{{" in value) or (type(value) is dict and any("{{" in key for key in value)):
        variables.append(field)
        return VariablePattern(len(variables) - 1, type(value) is not str or value.startswith("{{"), value)
    if type(value) is dict:
        return {key: with_variables(field[key], variables) for key in value}
    return [with_variables(item, variables) for item in field] if type(value) is list else value


def entries_of(pattern: dict[str, Json]) -> tuple[list[PatternEntry], list[PatternEntry]]:
    """The anchors and the other keys, in the order in which Kyverno checks them. It decides between skip and fail."""
    anchored, early, late = [], [], []
    for key in sorted(pattern):
        anchor, name = parse_anchor(key)
        entry = (
            PatternEntry(anchor, name, pattern[key])
            if anchor is not Anchor.ADD
            else PatternEntry(None, key, pattern[key])
        )
        if entry.anchor is not None and anchor is not Anchor.GLOBAL:
            anchored.append(entry)
        elif anchor is Anchor.GLOBAL or _has_anchor(entry.pattern, tuple(Anchor)):
            early.append(entry)
        else:
            late.append(entry)
    return anchored, [*reversed(early), *late]


def can_skip(pattern: Json) -> bool:
    return _has_anchor(pattern, _SKIPPING, variables_may=True)


def _has_anchor(pattern: Json, anchors: tuple[Anchor, ...], variables_may: bool = False) -> bool:
    if type(pattern) is VariablePattern:
        return (variables_may and pattern.any_type) or _has_anchor(pattern.written, anchors)
    if type(pattern) is dict:
        return any(
            anchor_of(key) in anchors or _has_anchor(child, anchors, variables_may) for key, child in pattern.items()
        )
    return type(pattern) is list and any(_has_anchor(item, anchors, variables_may) for item in pattern)


def check_pattern(field: Field) -> None:
    if type(field.value) is list:
        for item in field:
            check_pattern(item)
    elif type(field.value) is dict:
        for key, child in field.value.items():
            anchor = anchor_of(key)
            if anchor is Anchor.ADD:
                raise field[key].error("the +() anchor adds a field, so only a mutation can use it")
            if anchor is Anchor.EXISTENCE and not (type(child) is list and child):
                raise field[key].error("the ^() anchor needs a list of patterns")
            if type(child) is dict or type(child) is list:
                check_pattern(field[key])
