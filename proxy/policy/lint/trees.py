"""Patterns, merges and JSON pointers, each held against the type of what it is applied to."""

import re
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.nested import STAND_IN
from proxy.policy.lint.notebook import Notebook, Topic, described
from proxy.rules.anchor import Anchor, anchor_of, parse_anchor
from proxy.schemas.place import UNKNOWN, Place
from proxy.values.json import Json, type_name
from proxy.values.wildcard import has_wildcard

_WRITING: Final = (None, Anchor.ADD)
_PATTERN_WORD: Final = re.compile(r"\s*!?\s*([A-Za-z]+)\s*")
_INDEX: Final = re.compile(r"-|-?[0-9]+")
_MERGED_BY_NAME: Final = re.compile(r"\.spec\.(?:containers|initContainers|volumes|containers\[\]\.env)\[\]$")
_NO_STRINGS: Final = {"integer", "number", "boolean", "fields", "values", "items"}


def check_tree(notebook: Notebook, tree: Field, place: Place, *, writes: bool) -> None:
    """A pattern, or with `writes` a merge or a new object, whose plain values must then have their fields' types."""
    if place.is_unknown:
        return
    if type(tree.value) is dict:
        for key in tree.value:
            anchor, name = parse_anchor(key)
            if "{{" in name or has_wildcard(name):
                inner = place.any_member()
            else:
                inner = UNKNOWN if name.startswith("$") else notebook.member(place, name, tree[key])
            check_tree(notebook, tree[key], inner, writes=writes and anchor in _WRITING)
    elif type(tree.value) is list:
        item = notebook.item(place, tree) if tree.value else UNKNOWN
        for each in tree:
            check_tree(notebook, each, item, writes=writes)
    elif tree and not any(mark in str(tree.value) for mark in ("{{", "$(", STAND_IN)):
        _check_scalar(notebook, tree, place, writes=writes)


def check_merge_keys(notebook: Notebook, tree: Field, place: Place) -> None:
    """For a strategic merge, once `check_tree` has been through it."""
    if type(tree.value) is dict:
        for key in tree.value:
            if not anchor_of(key) and (inner := place.field(key)) and not inner.is_unknown:
                check_merge_keys(notebook, tree[key], inner)
    elif type(tree.value) is list and (item := place.item()) and "$patch" not in str(tree.value):
        for each in tree:
            if type(each.value) is dict and "name" not in each.value and not _has_anchor(each.value):
                if _MERGED_BY_NAME.search(item.label):
                    message = f'{place.label} is merged by "name", so this fails; for every item, add (name): "*"'
                    notebook.warn(Topic.FIELD, each, message)
            else:
                check_merge_keys(notebook, each, item)


def _has_anchor(tree: Json) -> bool:
    """A key with a placeholder may turn out to be one."""
    if type(tree) is dict:
        return any(anchor_of(key) or "{{" in key or _has_anchor(value) for key, value in tree.items())
    return type(tree) is list and any(map(_has_anchor, tree))


def _check_scalar(notebook: Notebook, field: Field, place: Place, *, writes: bool) -> None:
    is_text = type(field.value) is str
    if is_text:
        words = map(_PATTERN_WORD.fullmatch, re.split("[|&]", field.value))
        notebook.compare(place, [word[1] for word in words if word], field)
    # A merge turns the numbers and booleans of labels and annotations into strings.
    is_misfit = place.forms <= _NO_STRINGS if is_text else place.forms == {"string"} and ".metadata." not in place.label
    if writes and is_misfit:
        found = type_name(field.value)
        notebook.warn(Topic.VALUE, field, f"{place.label} is {described(place)}, and the API server refuses {found}")


def follow_pointer(notebook: Notebook, pointer: str, place: Place, field: Field) -> Place:
    """The place that a JSON patch's path names. STAND_IN marks what only a run can tell."""
    if not pointer.startswith("/") or pointer == "/":
        return UNKNOWN
    for segment in pointer.split("/")[1:]:
        if STAND_IN in segment:
            place = place.item() or place.any_member()
        elif _INDEX.fullmatch(segment) and "values" not in place.forms:
            place = notebook.item(place, field)
        else:
            name = segment.replace("~1", "/").replace("~0", "~")
            place = notebook.member(place, name, field, 'write a "/" inside a key as "~1"')
    return place
