"""`$(path)`: a value that the author wrote elsewhere in the same pattern or patch."""

import posixpath
import re
from collections.abc import Iterator
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.nested import as_text
from proxy.values.json import Json

_REFERENCE: Final = re.compile(r"(\\?)\$\((>=|<=|>|<|!|)([^ ()]+)\)|\\(?=\$\()")
_MOST_COPIED: Final = 1 << 20
ANCHORED: Final = re.compile(r"([+<=X^]?)\((.+)\)", re.DOTALL)


def without_anchor(key: str) -> str:
    match = ANCHORED.fullmatch(key.strip())
    return match[2] if match else key


def resolve_references(field: Field, *, strict: bool = False) -> Json:
    """The tree with its references filled in.

    `$(NAME)` means something else to a container, so one that points nowhere stays as text. With `strict`, one
    that is written as a path is an error.
    """
    if not _mentions_reference(field.value):
        return field.value
    leaves = dict(_leaves(field.value, "/"))
    copied = 0

    def resolve(place: Field, path: str) -> Json:
        value = place.value
        if type(value) is dict:
            return {key: resolve(place[key], f"{path}{without_anchor(key)}/") for key in value}
        if type(value) is list:
            return [resolve(item, f"{path}{index}/") for index, item in enumerate(place)]
        if type(value) is not str:
            return value

        def target(match: re.Match[str]) -> Json:
            nonlocal copied
            if match[1] or match[3] is None:
                return match[0][1:]
            found = leaves.get(posixpath.normpath(posixpath.join(path, match[3])) + "/")
            if found is None and strict and match[3][0] in "./":
                raise place.error(f"the reference {match[0]} points at no value in this pattern")
            if found is None:
                return match[0]
            copied += len(as_text(found))
            if copied > _MOST_COPIED:
                raise place.error(f"references copy more than the limit of {_MOST_COPIED >> 20} MiB of text")
            return match[2] + as_text(found) if match[2] else found

        whole = _REFERENCE.fullmatch(value)
        return target(whole) if whole else _REFERENCE.sub(lambda match: as_text(target(match)), value)

    return resolve(field, "/")


def _mentions_reference(value: Json) -> bool:
    if type(value) is str:
        return "$(" in value
    if type(value) is dict:
        return any(map(_mentions_reference, value.values()))
    return type(value) is list and any(map(_mentions_reference, value))


def _leaves(value: Json, path: str) -> Iterator[tuple[str, Json]]:
    if type(value) is dict:
        for key, child in value.items():
            yield from _leaves(child, f"{path}{without_anchor(key)}/")
    elif type(value) is list:
        for index, child in enumerate(value):
            yield from _leaves(child, f"{path}{index}/")
    else:
        yield path, value
