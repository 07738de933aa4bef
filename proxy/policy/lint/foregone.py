"""Patterns and comparisons whose answer is the same for every object."""

import re
from itertools import combinations
from typing import Final

from proxy.documents.fields import Field
from proxy.policy.lint.notebook import Notebook, Topic, quoted
from proxy.rules.anchor import Anchor, anchor_of
from proxy.values.json import Json

_REGULAR_EXPRESSION: Final = re.compile(r"\^.*(?:\$|\.[*+])|.*\[(?:a-z|0-9)[\w.-]{0,20}\]\+.*")
_NEGATED_WORD: Final = re.compile(r" *! *(\*?[A-Za-z:/][\w:/.-]*\*?) *")
_LONGEST_EXAMINED: Final = 256


def check_pattern(notebook: Notebook, pattern: Field) -> None:
    if type(pattern.value) is dict and _holds_only_conditions(pattern.value):
        message = "every field is inside ( ), which only says when the pattern applies, so it demands nothing"
        notebook.warn(Topic.FOREGONE, pattern, f"{message}; for a field that may be absent, write =( )")


def check_pattern_texts(notebook: Notebook, field: Field) -> None:
    if type(field.value) in (list, dict):
        for inner in field if type(field.value) is list else map(field.__getitem__, field.value):
            check_pattern_texts(notebook, inner)
    elif type(field.value) is str and len(field.value) <= _LONGEST_EXAMINED:
        check_wildcard(notebook, field)
        negated = [word[1] for word in map(_NEGATED_WORD.fullmatch, field.value.split("|")) if word]
        if any(_exclude_each_other(*pair) for pair in combinations(negated, 2)):
            message = f"every value passes {quoted(field.value)}, since it differs from one of them; join them with &"
            notebook.warn(Topic.FOREGONE, field, message)


def check_wildcard(notebook: Notebook, field: Field) -> None:
    text = field.value
    is_short_text = type(text) is str and len(text) <= _LONGEST_EXAMINED
    if is_short_text and "{{" not in text and _REGULAR_EXPRESSION.fullmatch(text):
        message = f"{quoted(text)} is not read as a regular expression; use * and ?, or regex_match in a condition"
        notebook.warn(Topic.VALUE, field, message)


def check_image_pattern(notebook: Notebook, field: Field) -> None:
    scheme, found, _ = field.text().partition("://")
    if found and scheme.isalpha():
        notebook.warn(Topic.UNREACHED, field, f'no image\'s name begins with "{scheme[:20]}://", so this selects none')


def _holds_only_conditions(tree: Json) -> bool:
    if type(tree) is list:
        return bool(tree) and all(map(_holds_only_conditions, tree))
    if type(tree) is not dict or not tree:
        return False
    return all(
        anchor_of(key) in (Anchor.CONDITION, Anchor.GLOBAL) or (not anchor_of(key) and _holds_only_conditions(value))
        for key, value in tree.items()
    )


def _exclude_each_other(one: str, other: str) -> bool:
    """Whether no text matches both. Each may begin or end with a wildcard."""
    left, right = one.strip("*"), other.strip("*")
    starts_differ = not (left.startswith(right) or right.startswith(left))
    ends_differ = not (left.endswith(right) or right.endswith(left))
    return (
        (left != right and "*" not in one + other)
        or (starts_differ and "*" not in (one[0], other[0]))
        or (ends_differ and "*" not in (one[-1], other[-1]))
    )
