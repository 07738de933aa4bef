"""Names for the places and values of one object that stay the same when its lists are reordered."""

import json
from collections.abc import Iterable
from hashlib import blake2b
from typing import Final, NamedTuple

from proxy.model.scope import Scope
from proxy.rules.patch.schema import UNKNOWN, Schema, schema_of
from proxy.values.json import Json

_DIGEST_BYTES: Final = 20
_encode: Final = json.JSONEncoder(sort_keys=True, default=repr, check_circular=False).encode


def digest(*parts: bytes | str | int) -> bytes:
    """A name of fixed size for the parts, so that a long key or a large value is held and hashed only once."""
    return blake2b(repr(parts).encode(), digest_size=_DIGEST_BYTES).digest()


class Location(NamedTuple):
    place: bytes
    value: Json
    schema: Schema


class Places:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.root = Location(b"", scope.object, schema_of(scope.object))
        self._fingerprints: dict[int, bytes] = {}
        self._fingerprinted: list[Json] = []
        """Kept alive, so that no other value takes one's id."""
        self._maps: dict[int, Location] = {}
        self._unvisited = [self.root] if type(scope.object) is dict else []

    def fingerprint(self, value: Json) -> bytes:
        known = self._fingerprints.get(id(value))
        if known is None:
            text = _encode(value)
            self._scope.spend(4 + len(text) // 32)
            known = self._fingerprints[id(value)] = digest(text)
            self._fingerprinted.append(value)
        return known

    def below(self, start: Location, steps: Iterable[str | int]) -> Location:
        """Where keys and indices lead. A key need not be there."""
        for step in steps:
            self._scope.spend(2)
            place, value, schema = start
            if isinstance(step, int):
                start = Location(digest(place, self._identity(value[step], schema)), value[step], schema)
            else:
                child = value.get(step) if type(value) is dict else None
                start = Location(digest(place, step), child, schema.field(step))
        return start

    def of_element(self, element: Json) -> Location:
        """Where a loop's element stands in the object. One that was computed is told by its name, or else its value."""
        found = self._find(element) if type(element) is dict else None
        return found or Location(self._identity(element, UNKNOWN), element, UNKNOWN)

    def _identity(self, item: Json, schema: Schema) -> bytes:
        if type(item) is dict:
            for keys in (schema.map_keys or schema.merge_keys, ("name",)):
                if keys and any(item.get(key) not in (None, "") for key in keys):
                    return digest(*keys, *(self.fingerprint(item.get(key)) for key in keys))
        return self.fingerprint(item)

    def _find(self, wanted: Json) -> Location | None:
        """The walk goes only as far as it must, and goes on from there for the next map."""
        while id(wanted) not in self._maps and self._unvisited:
            location = self._unvisited.pop()
            value = location.value
            if type(value) is dict:
                self._maps[id(value)] = location
            for step in self._scope.each(value if type(value) is dict else range(len(value))):
                if type(value[step]) in (dict, list):
                    self._unvisited.append(self.below(location, (step,)))
        return self._maps.get(id(wanted))
