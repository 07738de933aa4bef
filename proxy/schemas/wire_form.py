"""A manifest of a built-in kind, written as the API server writes it into a review. No defaults are filled in.

The API server decodes a manifest into a Go struct and encodes that again. Quantities become canonical strings, and
nulls and some empty values vanish. Maps that are no pointers are always there, and so are a few lists, as null.
"""

from base64 import b64encode
from collections.abc import Callable
from functools import cache, lru_cache
from operator import is_
from pathlib import Path
from typing import Final

import orjson

from proxy.schemas.catalog import read_built_in_table
from proxy.values.json import Json, map_at
from proxy.values.kubernetes.quantity import parse_quantity

Encoder = Callable[[Json], Json]

_PLAIN: Final = ("string", "integer", "boolean", {"values": "string"}, {"items": "string"})
_EMPTIES: Final[tuple[Json, ...]] = ("", 0, [], {})


def wire_form(manifest: Json) -> Json:
    """Other kinds, and parts that do not fit their type, stay as they are. What does not change is not copied."""
    name = _type_names().get((manifest["apiVersion"], manifest["kind"]))
    if name == "core.v1.Secret":
        manifest = _with_string_data_encoded(manifest)
    encode = _encoder(name) if name else None
    return encode(manifest) if encode else manifest


def _with_string_data_encoded(secret: Json) -> Json:
    texts = map_at(secret, "stringData")
    if not texts or not all(type(text) is str for text in texts.values()):
        return secret
    data = dict(map_at(secret, "data")) | {key: b64encode(text.encode()).decode() for key, text in texts.items()}
    return {**secret, "stringData": None, "data": data}


def _canonical_quantity(value: Json) -> Json:
    text = _canonical_text(str(value)) if type(value) in (str, int, float) else None
    return value if text is None or text == value else text


@lru_cache(maxsize=256)
def _canonical_text(written: str) -> str | None:
    quantity = parse_quantity(written.strip())
    return None if quantity is None else str(quantity)


def _encoder(entry: Json) -> Encoder | None:
    """None for a type whose values never change."""
    if type(entry) is str:
        return _named_encoder(entry)
    if "items" in entry and (encode_item := _encoder(entry["items"])):
        return lambda items: _each_item(items, encode_item)
    if "values" in entry and (encode_value := _encoder(entry["values"])):
        return lambda values: _each_value(values, encode_value)
    return None


@cache
def _named_encoder(name: str) -> Encoder | None:
    entry = _table()["types"].get(name)
    if entry == "quantity":
        return _canonical_quantity
    return _StructEncoder(name).encode if type(entry) is dict else None


class _StructEncoder:
    def __init__(self, name: str) -> None:
        habits = map_at(_habits(), name)
        self._types = _table()["types"][name]["fields"]
        self._always: tuple[str, ...] = tuple(habits.get("always", ()))
        self._nulls: tuple[str, ...] = tuple(habits.get("null", ()))
        self._omits_empty = frozenset(habits.get("omitEmpty", ()))
        self._plain = frozenset(name for name, each in self._types.items() if each in _PLAIN)
        self._encoders: dict[str, Encoder | None] = {}
        """Filled as fields are met, since a type may contain itself."""

    def encode(self, struct: Json) -> Json:
        if type(struct) is not dict:
            return struct
        sent: dict[str, Json] = {}
        changed = False
        for name, value in struct.items():
            if value is None or (not value and name in self._omits_empty and value in _EMPTIES):
                changed = True
            elif name in self._plain:
                sent[name] = value
            else:
                sent[name] = encoded = self._encode_field(name, value)
                changed |= encoded is not value
        for name in self._always:
            if name not in sent:
                sent[name], changed = self._encode_field(name, {}), True
        for name in self._nulls:
            if name not in sent:
                sent[name], changed = None, True
        return sent if changed else struct

    def _encode_field(self, name: str, value: Json) -> Json:
        if name not in self._encoders:
            if name not in self._types:
                return value
            self._encoders[name] = _encoder(self._types[name])
        encode = self._encoders[name]
        return value if encode is None else encode(value)


def _each_item(items: Json, encode: Encoder) -> Json:
    sent = list(map(encode, items)) if type(items) is list else items
    return items if sent is items or all(map(is_, sent, items)) else sent


def _each_value(values: Json, encode: Encoder) -> Json:
    sent = {key: encode(value) for key, value in values.items()} if type(values) is dict else values
    return values if sent is values or all(map(is_, sent.values(), values.values())) else sent


@cache
def _type_names() -> dict[tuple[str, str], str]:
    resources = _table()["resources"].items()
    return {(key.rpartition("/")[0].removeprefix("/"), entry["kind"]): entry["type"] for key, entry in resources}


_table: Final = cache(read_built_in_table)


@cache
def _habits() -> Json:
    """tests/tools/generate_wire_table.py writes it."""
    return orjson.loads(Path(__file__).with_suffix(".json").read_bytes())
