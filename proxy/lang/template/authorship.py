"""Whether the text that an expression gives is the requester's. It is told from the expression alone."""

import re
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.placeholders import Placeholder, split_template
from proxy.lang.template.variables import Names
from proxy.model.scope import Reader
from proxy.values.wildcard import has_wildcard

_INNERMOST: Final = re.compile(r"\{\{(?:\{[^{}]*+\}|[^{}])*+\}\}")
_TOKEN: Final = re.compile(
    r"""(?P<literal>'(?:\\.|[^'\\])*+'|`(?:\\.|[^`\\])*+`)|"(?:\\.|[^"\\])*+"|\.\s*+\w++|(?P<name>\w++)"""
)


def gives_requesters_text(expression: str, names: Names) -> bool:
    """It reads the request, and nothing that may hold a pattern of the author's, as a lookup or `'*'` may."""
    tokens = _tokens(expression)
    if any(has_wildcard(token["literal"] or "") for token in tokens):
        return False
    return {names.is_requesters(token["name"]) for token in tokens if token["name"]} - {None} == {True}


def is_requesters_value(field: Field, names: Names) -> bool:
    """Whether it holds the requester's text, and no wildcard of anyone else's."""
    parts = _parts(field, names)
    return any(isinstance(part, Placeholder) for part in parts) and all(
        not has_wildcard(part) if isinstance(part, str) else gives_requesters_text(part.expression, names)
        for part in parts
    )


def may_be_requesters(field: Field, names: Names) -> bool:
    """Whether any of its placeholders reads the requester's text, whatever else it reads."""
    expressions = (part.expression for part in _parts(field, names) if isinstance(part, Placeholder))
    return any(names.is_requesters(token["name"] or "") for each in expressions for token in _tokens(each))


def requesters_placeholders(field: Field, names: Names) -> list[Reader]:
    placeholders = (part for part in _parts(field, names) if isinstance(part, Placeholder))
    return [each.read for each in placeholders if gives_requesters_text(each.expression, names)]


def _tokens(expression: str) -> list[re.Match[str]]:
    """Without the inner placeholders, which select a value and are no part of it."""
    count = 1
    while count:
        expression, count = _INNERMOST.subn("0", expression)
    return list(_TOKEN.finditer(expression))


def _parts(field: Field, names: Names) -> list[str | Placeholder]:
    if type(field.value) is str:
        return split_template(field, names)
    if type(field.value) is dict:
        return [part for key in field.value for part in _parts(field[key], names)]
    return [part for item in field for part in _parts(item, names)] if type(field.value) is list else []
