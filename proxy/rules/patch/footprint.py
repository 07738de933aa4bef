"""What a run of mutations left in an object, so that a second run can mend what was undone and repeat nothing.

A footprint is JSON, and holds digests in place of values:

    a written or removed field    its digest
    a map                         {"fields": {key: footprint}}
    a list                        {"left": [identity], "items": {identity: footprint}, "spliced": bool}

A list is spliced if the run added or removed an item.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from functools import cached_property
from hashlib import blake2b
from typing import Final

from proxy.rules.patch.json_patch import same
from proxy.rules.patch.merge.list_index import key_of
from proxy.rules.patch.schema import Schema, schema_of
from proxy.values.json import MISSING, Json
from proxy.values.json_text import dump_json

Place = tuple[str, ...]

_KEYED: Final = "="
"""Begins the identity of an item that has a name or a merge key. That of any other item is its digest."""


def digest(value: Json) -> str:
    if value is MISSING:
        return ""
    return blake2b(dump_json(value, sort_keys=True), digest_size=8).hexdigest()


def footprint_of(before: Json, after: Json) -> Json:
    return _footprint(before, after, schema_of(after))


def _footprint(before: Json, after: Json, schema: Schema) -> Json:
    """None where nothing changed."""
    if type(after) is dict:
        old = before if type(before) is dict else {}
        fields = {} if old.keys() <= after.keys() else {key: "" for key in old if key not in after}
        for key, value in after.items():
            held = old.get(key, MISSING)
            if held is value:
                continue
            if type(value) is str:
                if value != held:
                    fields[key] = digest(value)
            elif (found := _footprint(held, value, schema.field(key))) is not None:
                fields[key] = found
        return {"fields": fields} if fields or old is not before else None
    if before == after and same(before, after):  # `==` is quick but takes true for 1, so it can only rule out.
        return None
    if type(after) is not list:
        return digest(after)
    old_items = before if type(before) is list else []
    pairing = _Pairing(old_items, after, schema)
    sources = pairing.sources
    items: dict[str, Json] = {}
    for place, item in enumerate(after):
        held = old_items[sources[place]] if place in sources else MISSING
        if held is not item and (identity := pairing.new_identities[place]).startswith(_KEYED):
            items[identity] = _footprint(held, item, schema) or items.get(identity)
    return {"left": pairing.new_identities, "items": items, "spliced": not len(old_items) == len(sources) == len(after)}


class _Pairing:
    """Which items of a new list are versions of items of an old one."""

    def __init__(self, old: list[Json], new: list[Json], schema: Schema) -> None:
        self._field = schema.merge_keys[0] if schema.merge_keys else "name"
        self._old = old
        self.new_identities = _identities(new, self._field)
        # Where a patch has added a second item of one name, the one that it left alone is the old one.
        untouched = {id(item): place for place, item in enumerate(old) if type(item) is dict}
        self.sources = {place: untouched.pop(key) for place, key in enumerate(map(id, new)) if key in untouched}
        """For a place in the new list, that in the old."""
        self.lost: list[int] = []
        if len(self.sources) < len(old):
            self._pair_by_identity(old, new)

    @cached_property
    def old_identities(self) -> list[str]:
        return _identities(self._old, self._field)

    def _pair_by_identity(self, old: list[Json], new: list[Json]) -> None:
        taken = set(self.sources.values())
        waiting = defaultdict(list)
        for place in reversed(range(len(new))):
            if place not in self.sources:
                waiting[self.new_identities[place]].append(place)
        for source, identity in enumerate(self.old_identities):
            if source in taken:
                continue
            if not (places := waiting[identity]):
                self.lost.append(source)
                continue
            if len(places) > 1 and _shared(old[source], new[places[-2]]) > _shared(old[source], new[places[-1]]):
                del places[-1]
            self.sources[places.pop()] = source


def _identities(items: list[Json], field: str) -> list[str]:
    identities = []
    for item in items:
        # Nearly every key is a text, which is quicker to read than to ask for.
        key = item.get(field) if type(item) is dict else None
        if type(key) is not str:
            key = key_of(item, field)
        identities.append(digest(item) if key is None else _KEYED + key)
    return identities


def _shared(left: Json, right: Json) -> int:
    return sum(value is right.get(key) for key, value in left.items()) if type(left) is dict else 0


class Mending:
    """Takes from a second run the changes that do not repeat the first.

    A change is doubtful where the first run wrote something else, and what it wrote is no longer there as it was.
    Such a change is made unless its place is in `unsettled`, and is noted in `doubtful`.
    """

    def __init__(self, unsettled: Set[Place] = frozenset()) -> None:
        self._unsettled = unsettled
        self.doubtful: set[Place] = set()

    def mend(self, current: Json, rerun: Json, footprint: Json) -> Json:
        return self._value(current, rerun, footprint, schema_of(current), ())

    def _value(self, current: Json, rerun: Json, footprint: Json, schema: Schema, place: Place) -> Json:
        if footprint is None or current is rerun:
            return rerun
        if type(footprint) is str:
            if digest(rerun) == footprint:
                return rerun
            if digest(current) == footprint or same(current, rerun):
                return current
            return rerun if self._risks(place) else current
        kind = dict if "fields" in footprint else list
        # The API server drops a map or a list that a mutation has emptied.
        held: Json = kind() if current is MISSING or current is None else current
        wanted: Json = kind() if rerun is MISSING or rerun is None else rerun
        if type(held) is not kind or type(wanted) is not kind:
            return current
        mended = (self._map if kind is dict else self._list)(held, wanted, footprint, schema, place)
        return rerun if same(mended, wanted) else current if same(mended, held) else mended

    def _risks(self, place: Place) -> bool:
        self.doubtful.add(place)
        return place not in self._unsettled

    def _map(self, current: Json, rerun: Json, footprint: Json, schema: Schema, place: Place) -> Json:
        fields, mended = footprint["fields"], {}
        for key in current | rerun:
            held, wanted = current.get(key, MISSING), rerun.get(key, MISSING)
            if (value := self._value(held, wanted, fields.get(key), schema.field(key), (*place, key))) is not MISSING:
                mended[key] = value
        return mended

    def _list(self, current: Json, rerun: Json, footprint: Json, schema: Schema, place: Place) -> Json:
        """The items keep the order that they have."""
        pairing = _Pairing(current, rerun, schema)
        left, present = Counter(footprint["left"]), Counter(pairing.old_identities)
        strangers = [item for item, name in zip(current, pairing.old_identities, strict=True) if name not in left]
        spare = present - left
        removed, spared_shapes = set(), set()
        for source in pairing.lost:
            identity = pairing.old_identities[source]
            # A patch that removes by index would now take an item that it left the first time.
            if footprint["spliced"] and spare[identity] <= 0:
                spared_shapes.add(_shape(current[source]))
            else:
                spare[identity] -= 1
                removed.add(source)

        staying = present - Counter(pairing.old_identities[source] for source in removed)
        altered = _Resemblance(strangers)
        kept = dict(enumerate(current))
        added_after, refused_shapes, source = defaultdict(list), set(), -1
        for index, (item, identity) in enumerate(zip(rerun, pairing.new_identities, strict=True)):
            if index in pairing.sources:
                source = pairing.sources[index]
                own = footprint["items"].get(identity)
                kept[source] = self._value(current[source], item, own, schema, (*place, identity))
            elif not footprint["spliced"]:
                added_after[source].append(item)
            elif identity in left or staying[identity]:
                if staying[identity] < left[identity] and (identity.startswith(_KEYED) or not altered.has(item)):
                    staying[identity] += 1
                    added_after[source].append(item)
            elif _shape(item) not in spared_shapes and self._risks(place):
                added_after[source].append(item)
            elif place in self._unsettled:
                refused_shapes.add(_shape(item))

        mended = added_after[-1]
        for source, item in kept.items():
            # An item that is rewritten looks like one that goes and one that comes. Neither happens alone.
            if source not in removed or _shape(item) in refused_shapes:
                mended.append(item)
            mended += added_after[source]
        return mended


def _shape(item: Json) -> frozenset[str]:
    return frozenset(item if type(item) is dict else ())


class _Resemblance:
    """Knows an item with no name again after the API server has filled in its defaults and dropped its blanks."""

    def __init__(self, items: list[Json]) -> None:
        self._leaves = {leaf for item in items if type(item) is dict for leaf in _leaves(item, "")}

    def has(self, item: Json) -> bool:
        leaves = set(_leaves(item, ""))
        return 2 * len(leaves & self._leaves) > len(leaves)


def _leaves(value: Json, path: str) -> Iterator[str]:
    if type(value) in (dict, list):
        for key, child in value.items() if type(value) is dict else enumerate(value):
            yield from _leaves(child, f"{path}/{key}")
    elif value:
        yield f"{path}={value}"
