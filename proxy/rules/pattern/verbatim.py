"""Keeps what a requester wrote from acting as a wildcard, a range, an operator or an anchor in a pattern."""

from proxy.documents.fields import Field
from proxy.lang.template.authorship import requesters_placeholders
from proxy.lang.template.placeholders import compile_tree
from proxy.lang.template.variables import Names
from proxy.model.scope import Reader, Scope
from proxy.rules.anchor import parse_anchor
from proxy.rules.scalar import Verbatim, has_operators
from proxy.values.json import Json


class VerbatimMap(dict[str, Json]):
    """A pattern that only an equal map matches, since its keys would read as anchors."""

    __slots__ = ()


def compile_pattern_variable(field: Field, names: Names) -> Reader:
    read, placeholders = compile_tree(field, names), requesters_placeholders(field, names)
    if not placeholders:
        return read

    def read_pattern(scope: Scope) -> Json:
        pattern = read(scope)
        if any(_holds_operators(placeholder(scope), scope) for placeholder in placeholders):
            return _verbatim(pattern, scope)
        return pattern

    return read_pattern


def _has_anchors(value: Json, scope: Scope) -> bool:
    return type(value) is dict and any(anchor for anchor, _ in map(parse_anchor, scope.each(value)))


def _holds_operators(value: Json, scope: Scope) -> bool:
    if _has_anchors(value, scope):
        return True
    if type(value) in (dict, list):
        parts = value.values() if type(value) is dict else value
        return any(_holds_operators(part, scope) for part in scope.each(parts))
    return type(value) is str and has_operators(value)


def _verbatim(pattern: Json, scope: Scope) -> Json:
    if _has_anchors(pattern, scope):
        return VerbatimMap(pattern)
    if type(pattern) is dict:
        return {key: _verbatim(pattern[key], scope) for key in scope.each(pattern)}
    if type(pattern) is list:
        return [_verbatim(item, scope) for item in scope.each(pattern)]
    return Verbatim(pattern) if type(pattern) is str and has_operators(pattern) else pattern
