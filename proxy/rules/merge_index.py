"""Finds the items of a list by key.

A merge inside `foreach` meets the same list once for each element. So a long list gets an index, which passes to the
list that each merge makes of it.
"""

from collections.abc import Sequence
from typing import Final

from proxy.lang.template import as_text
from proxy.model.scope import Scope
from proxy.values.data import Json

LONG: Final = 16
"""A shorter list is quicker to walk than to index."""
_MOST_INDEXES: Final = 8
_COPIED_IN_A_STEP: Final = 128

_Places = dict[str | None, list[int]]
"""Counted from the end of the list, so that they hold when items are put in front."""
_Indexes = dict[int, tuple[list[Json], str, _Places]]


def key_of(item: Json, field: str) -> str | None:
    """An empty `field` stands for the item itself."""
    value = item if not field else item.get(field) if type(item) is dict else None
    if type(value) is str:
        return value
    return None if value is None or type(value) in (dict, list) else as_text(value)


def places_of(key: str | None, field: str, items: list[Json], scope: Scope) -> list[int]:
    if len(items) < LONG:
        return [place for place, item in enumerate(items) if key_of(item, field) == key]
    indexes: _Indexes = scope.bindings.setdefault(__name__, {})
    _, indexed_by, places = indexes.pop(id(items), (None, None, {}))
    if indexed_by != field:
        places = {}
        for place, item in enumerate(scope.each(items), -len(items)):
            places.setdefault(key_of(item, field), []).append(place)
    indexes[id(items)] = items, field, places
    if len(indexes) > _MOST_INDEXES:
        del indexes[next(iter(indexes))]
    return [len(items) + place for place in places.get(key, ())]


def with_items(items: list[Json], replaced: dict[int, Json], in_front: Sequence[Json], scope: Scope) -> list[Json]:
    """A copy of the list with these changes. It takes over the index."""
    edited = items.copy()
    for place, item in replaced.items():
        edited[place] = item
    if in_front:
        edited[:0] = in_front
    if len(items) < LONG:
        return edited
    scope.spend(len(items) // _COPIED_IN_A_STEP)
    indexes: _Indexes = scope.bindings.get(__name__, {})
    if id(items) in indexes:
        _, field, places = indexes.pop(id(items))
        if all(key_of(item, field) == key_of(items[place], field) for place, item in replaced.items()):
            for place in reversed(range(len(in_front))):
                places.setdefault(key_of(in_front[place], field), []).insert(0, place - len(edited))
            indexes[id(edited)] = edited, field, places
    return edited
