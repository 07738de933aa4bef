"""Keeps a requester's text from acting as a pattern in the fields that say whom an attestor trusts."""

import re
from collections.abc import Iterable, Iterator
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.authorship import requesters_inputs, requesters_parts
from proxy.lang.template.masking import given_values
from proxy.lang.template.nested import as_text
from proxy.lang.template.variables import Names
from proxy.model.scope import Scope, Test
from proxy.values.json import Json
from proxy.values.wildcard import has_wildcard

_WILDCARD_FIELDS: Final = ("subject", "issuer", "additionalExtensions")
_REGEX_FIELDS: Final = ("subjectRegExp", "issuerRegExp")
_REGEX_SYNTAX: Final = re.compile(r"[*?|+\\()\[{]")
"""A dot is common in names, and stands for only one character."""


def compile_pattern_test(attestors: Field, names: Names) -> Test:
    """Whether the requester has put a wildcard in an identity, or syntax in its regular expression."""
    keyless = list(_keyless(attestors))
    texts = [read for each in keyless for key in _WILDCARD_FIELDS for read in requesters_parts(each[key], names)]
    # Not all of the author's syntax is masked in a part, so it counts only if an input holds some too.
    regexes = [
        (requesters_parts(each[key], names), requesters_inputs(each[key], names))
        for each in keyless
        for key in _REGEX_FIELDS
    ]

    def test(scope: Scope) -> bool:
        return any(has_wildcard(as_text(read(scope))) for read in texts) or any(
            _has_syntax(read(scope) for read in parts) and _has_syntax(given_values(inputs, scope))
            for parts, inputs in regexes
        )

    return test


def _has_syntax(values: Iterable[Json]) -> bool:
    return any(_REGEX_SYNTAX.search(as_text(value)) for value in values)


def _keyless(field: Field) -> Iterator[Field]:
    if type(field.value) is list:
        for item in field:
            yield from _keyless(item)
    elif type(field.value) is dict:
        for key in field.value:
            yield from (field[key],) if key == "keyless" else _keyless(field[key])
