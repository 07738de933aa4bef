"""Finds the items of a list by key.

A merge inside `foreach` meets the same list once for each element. So a long list gets an index, which passes to the
list that each merge makes of it.
"""

from bisect import bisect, insort
from collections.abc import Sequence
from typing import Final

from proxy.lang.template.placeholders import as_text
from proxy.model.scope import Scope
from proxy.values.json import MISSING, Json

LONG: Final = 16
"""A shorter list is quicker to walk than to index."""
_ONLY_TEXT: Final = frozenset({str})
_MOST_INDEXES: Final = 8
_COPIED_IN_A_STEP: Final = 128


def key_of(item: Json, field: str) -> str | None:
    """An empty `field` stands for the item itself."""
    value = item if not field else item.get(field) if type(item) is dict else None
    if type(value) is str:
        return value
    return None if value is None or type(value) in (dict, list) else as_text(value)


class _Index:
    """Each item has a mark for good, counted back from the end. New items in front get lower ones."""

    def __init__(self, items: list[Json], field: str, scope: Scope) -> None:
        self.items = items
        self.field = field
        self._marks: dict[str | None, list[int]] = {}
        self._removed: list[int] = []
        for mark, item in enumerate(scope.each(items), -len(items)):
            self._marks.setdefault(key_of(item, field), []).append(mark)

    def places(self, key: str | None) -> list[int]:
        total = len(self.items) + len(self._removed)
        return [total + mark - bisect(self._removed, mark) for mark in self._marks.get(key, ())]

    def follow(self, edited: list[Json], replaced: dict[int, Json], in_front: Sequence[Json]) -> bool:
        """Becomes the index of `edited`, unless an item changed its key."""
        lost = []
        for place, item in replaced.items():
            key = key_of(self.items[place], self.field)
            if item is MISSING:
                lost.append((key, self._marks[key][self.places(key).index(place)]))
            elif key_of(item, self.field) != key:
                return False
        for mark, item in enumerate(reversed(in_front), len(self.items) + len(self._removed) + 1):
            self._marks.setdefault(key_of(item, self.field), []).insert(0, -mark)
        for key, mark in lost:
            self._marks[key].remove(mark)
            insort(self._removed, mark)
        self.items = edited
        return True


def places_of(key: str | None, field: str, items: list[Json], scope: Scope) -> list[int]:
    if len(items) < LONG:
        # Nearly every key is a text in a map, which is quicker to read than to ask for.
        try:
            keys = [item[field] for item in items] if field else items
        except (KeyError, TypeError):
            keys = [None]
        if not _ONLY_TEXT.issuperset(map(type, keys)):
            keys = [key_of(item, field) for item in items]
        count = keys.count(key)
        if count < 2:
            return [keys.index(key)] if count else []
        return [place for place, own in enumerate(keys) if own == key]
    indexes: dict[int, _Index] = scope.run.memos().list_indexes
    index = indexes.pop(id(items), None)
    if index is None or index.field != field:
        index = _Index(items, field, scope)
    indexes[id(items)] = index
    if len(indexes) > _MOST_INDEXES:
        del indexes[next(iter(indexes))]
    return index.places(key)


def with_items(items: list[Json], replaced: dict[int, Json], in_front: Sequence[Json], scope: Scope) -> list[Json]:
    """A copy of the list with these changes, where MISSING removes an item. It takes over the index."""
    edited = items.copy()
    removed = []
    for place, item in replaced.items():
        edited[place] = item
        if item is MISSING:
            removed.append(place)
    if removed:
        if len(removed) >= LONG:
            return [*in_front, *(item for item in edited if item is not MISSING)]
        for place in sorted(removed, reverse=True):
            del edited[place]
    if in_front:
        edited[:0] = in_front
    if len(items) >= LONG:
        scope.spend(len(items) // _COPIED_IN_A_STEP)
        indexes: dict[int, _Index] = scope.run.memos().list_indexes
        index = indexes.pop(id(items), None)
        if index is not None and index.follow(edited, replaced, in_front):
            indexes[id(edited)] = index
    return edited
