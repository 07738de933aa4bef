"""JSON data as the engine holds it: plain dicts, lists and scalars that nobody changes in place."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Final

Json = Any

MISSING: Final[Any] = type("Missing", (), {"__repr__": lambda _: "<missing>"})()
"""Stands for an absent key, where null is a value."""

EMPTY: Final[Mapping[str, Any]] = MappingProxyType({})


def dig(value: Json, *keys: str) -> Json:
    """The value at a path of keys, or None where the path leaves the maps."""
    for key in keys:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def map_at(value: Json, *keys: str) -> Mapping[str, Json]:
    found = dig(value, *keys)
    return found if type(found) is dict else EMPTY


def list_at(value: Json, *keys: str) -> list[Json]:
    found = dig(value, *keys)
    return found if type(found) is list else []


def text_at(value: Json, *keys: str) -> str:
    found = dig(value, *keys)
    return found if type(found) is str else ""


def type_name(value: Json) -> str:
    """The type of a value in the words of an error message."""
    names = {dict: "a map", list: "a list", str: "a string", bool: "a boolean", int: "a number", float: "a number"}
    return names.get(type(value), "null")
