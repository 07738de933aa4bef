"""Keeps what a requester wrote from acting as a wildcard, a range, an operator or an anchor in a pattern."""

from proxy.documents.fields import Field
from proxy.lang.template.authorship import held_by, requesters_parts
from proxy.lang.template.placeholders import compile_tree
from proxy.lang.template.variables import Names
from proxy.model.scope import Reader, Scope
from proxy.rules.anchor import Anchor, anchor_of
from proxy.rules.scalar import Verbatim, has_operators
from proxy.values.json import Json
from proxy.values.wildcard import has_wildcard


class VerbatimMap(dict[str, Json]):
    """A pattern that only an equal map matches, since its keys would read as anchors or wildcards."""

    __slots__ = ()


def compile_pattern_variable(field: Field, names: Names) -> Reader:
    read, placeholders = compile_tree(field, names), requesters_parts(field, names)
    if not placeholders or (_is_in_condition(field) and held_by(field, names).is_mixed):
        return read

    def read_pattern(scope: Scope) -> Json:
        pattern = read(scope)
        if any(_holds_operators(placeholder(scope), scope) for placeholder in placeholders):
            return _verbatim(pattern, scope)
        return pattern

    return read_pattern


def _is_in_condition(field: Field) -> bool:
    """There it is a mismatch that helps the requester, who must not be able to void the author's patterns."""
    return any(type(step) is str and anchor_of(step) in (Anchor.CONDITION, Anchor.GLOBAL) for step in field.path)


def _has_pattern_keys(value: Json, scope: Scope) -> bool:
    return type(value) is dict and any(anchor_of(key) or has_wildcard(key) for key in scope.each(value))


def _holds_operators(value: Json, scope: Scope) -> bool:
    if _has_pattern_keys(value, scope):
        return True
    if type(value) in (dict, list):
        parts = value.values() if type(value) is dict else value
        return any(_holds_operators(part, scope) for part in scope.each(parts))
    return type(value) is str and has_operators(value)


def _verbatim(pattern: Json, scope: Scope) -> Json:
    if _has_pattern_keys(pattern, scope):
        return VerbatimMap(pattern)
    if type(pattern) is dict:
        return {key: _verbatim(pattern[key], scope) for key in scope.each(pattern)}
    if type(pattern) is list:
        return [_verbatim(item, scope) for item in scope.each(pattern)]
    return Verbatim(pattern) if type(pattern) is str and has_operators(pattern) else pattern
