"""Kyverno's functions on maps and lists."""

from proxy.lang.jmespath.errors import FunctionError
from proxy.lang.jmespath.functions.strings import as_text
from proxy.lang.jmespath.runtime import equal
from proxy.model.build_budget import check_values
from proxy.model.scope import Scope
from proxy.values.go.format import go_sprint
from proxy.values.json import Json, type_name


def items(scope: Scope, collection: Json, key_name: str, value_name: str) -> list[Json]:
    check_values(3 * len(collection))
    keys = sorted(collection) if type(collection) is dict else range(len(collection))
    return [{key_name: key, value_name: collection[key]} for key in scope.each(keys)]


def label_match(scope: Scope, wanted: dict[str, Json], labels: dict[str, Json]) -> bool:
    return all(key in labels and equal(labels[key], value, scope) for key, value in scope.each(wanted.items()))


def lookup(collection: Json, key: str | float) -> Json:
    if type(collection) is dict:
        if type(key) is not str:
            raise FunctionError("the key of a map must be a string")
        return collection.get(key)
    if isinstance(key, str) or key != int(key):
        raise FunctionError("the index of a list must be a whole number")
    return collection[int(key)] if 0 <= key < len(collection) else None


def object_from_lists(scope: Scope, keys: list[Json], values: list[Json]) -> dict[str, Json]:
    return {_key(key): values[index] if index < len(values) else None for index, key in enumerate(scope.each(keys))}


def _key(value: Json) -> str:
    if value is None or type(value) in (list, dict):
        raise FunctionError("each key must be a string, a number or a boolean", f"one is {type_name(value)}")
    return go_sprint(value) if type(value) is bool else as_text(value)
