"""ApplyConfiguration: the merge of server-side apply, with no field managers. It never removes a field."""

from collections.abc import Hashable
from operator import is_
from typing import Final, NamedTuple

from proxy.model.errors import EvaluationError, LookupFailed
from proxy.model.lookup import CustomSchemaRead
from proxy.model.scope import Scope
from proxy.rules.patch.footprint import digest
from proxy.rules.patch.json_patch import same
from proxy.rules.patch.schema import CUSTOM_RESOURCE, Schema, custom_schema, schema_of
from proxy.values.json import Json, type_name

_SAME_IN_EVERY_KIND: Final = frozenset(("apiVersion", "kind", "metadata"))
_CONTAINERS: Final = (dict, list)


def apply_configuration(
    scope: Scope, document: Json, configuration: Json, template: tuple[str, ...], *, replaces_atomic: bool
) -> Json:
    """Kyverno's policies replace an atomic list or map. Kubernetes refuses that in its own."""
    if type(configuration) is not dict:
        raise EvaluationError("expected an Object", f"found {type_name(configuration)}")
    for key in reversed(template if configuration else ()):
        configuration = {key: configuration}
    schema = schema_of(document)
    if schema is CUSTOM_RESOURCE and not configuration.keys() <= _SAME_IN_EVERY_KIND:
        schema = _defined_schema(scope)
    return _Merge(scope, replaces_atomic).value(document, configuration, schema, "")


def _defined_schema(scope: Scope) -> Schema:
    shape = scope.request.shape
    try:
        return custom_schema(scope.fetch(CustomSchemaRead(shape.group, shape.version, shape.resource), "schema"))
    except LookupFailed:
        return CUSTOM_RESOURCE  # A merge that needs the list keys then says that they are unknown.


class _Merge(NamedTuple):
    scope: Scope
    replaces_atomic: bool

    def value(self, current: Json, wanted: Json, schema: Schema, path: str) -> Json:
        """`current` itself if nothing changes."""
        if current is None:
            return wanted
        kind = type(current)
        if kind is dict and type(wanted) is dict and not schema.atomic:
            changes = {}
            for key, value in self.scope.each(wanted.items()):
                held = current.get(key)
                if held is None or (type(held) is str and type(value) is str):
                    if value != held:
                        changes[key] = value
                elif (merged := self.value(held, value, schema.field(key), f"{path}.{key}")) is not held:
                    changes[key] = merged
            return current | changes if changes else current
        if kind not in _CONTAINERS and type(wanted) not in _CONTAINERS and wanted is not None:
            return current if same(current, wanted) else wanted
        if type(wanted) is not kind:
            found = f"{type_name(wanted)} for {type_name(current)} at {path}"
            raise EvaluationError("an ApplyConfiguration cannot remove a field or change its type", found)
        if same(current, wanted):
            return current
        if not current:
            return wanted
        if type(current) is list and schema.list_type != "atomic":
            if not schema.list_type:
                self._require_unambiguous(current, wanted, path)
            return self._items(current, wanted, schema, path)
        if self.replaces_atomic:
            return wanted
        raise EvaluationError(
            "an ApplyConfiguration may not mutate atomic arrays, maps or structs; use a JSONPatch", path
        )

    def _require_unambiguous(self, current: list[Json], wanted: list[Json], path: str) -> None:
        """With unknown keys, items merge by name only if no other field could tell two of one name apart."""
        held, configured = (
            {item["name"]: item for item in self.scope.each(items) if type(item) is dict and _is_key(item.get("name"))}
            for items in (current, wanted)
        )
        conflicts = (
            _is_key(old := held[name].get(key)) and not same(old, value)
            for name in configured.keys() & held.keys()
            for key, value in configured[name].items()
        )
        if len(held) < len(current) or len(configured) < len(wanted) or any(conflicts):
            raise EvaluationError(
                "the keys of a list are unknown and the merge is ambiguous; the resource's CustomResourceDefinition "
                "must be readable and describe the list, or use a JSONPatch",
                path,
            )

    def _items(self, current: list[Json], wanted: list[Json], schema: Schema, path: str) -> list[Json]:
        """The configuration's items come in its order, and the others keep their places among them."""
        existing = [_identity(item, schema, path) for item in self.scope.each(current)]
        # Of items with the same key, as in `env`, the last is the one that counts.
        places = {identity: place for place, identity in enumerate(existing)}
        configured = {_identity(item, schema, path): item for item in self.scope.each(wanted)}
        if len(configured) < len(wanted):
            raise EvaluationError("an ApplyConfiguration has two items with the same key", path)
        shared = [places[identity] for identity in configured if identity in places]
        taken = frozenset(shared)
        stops = iter([*shared, len(current)])
        merged: list[Json] = []
        position = 0

        def keep_others(stop: int) -> int:
            # Once the next shared item lies behind us, all the rest come first.
            stop = stop if stop >= position else len(current)
            merged.extend(current[place] for place in range(position, stop) if place not in taken)
            return stop

        position = keep_others(next(stops))
        for identity, item in self.scope.each(configured.items()):
            if identity in places:
                merged.append(self.value(current[places[identity]], item, schema, f"{path}[]"))
                position = keep_others(next(stops))
            else:
                merged.append(item)
        unchanged = len(merged) == len(current) and all(map(is_, merged, current))
        return current if unchanged else merged


def _is_key(value: Json) -> bool:
    return value is not None and type(value) not in _CONTAINERS


def _identity(item: Json, schema: Schema, path: str) -> Hashable:
    if schema.list_type == "set":
        return item if type(item) is str else (digest(item),)
    keys = schema.map_keys or ("name",)
    if len(keys) == 1 and type(item) is dict and type(name := item.get(keys[0])) is str:
        return name
    parts = [item.get(key, schema.key_defaults.get(key)) if type(item) is dict else None for key in keys]
    # Only a later key may be absent, as a device's `shareID` is.
    if parts[0] is None or any(type(part) in _CONTAINERS for part in parts):
        raise EvaluationError("an item of a list lacks the key that it merges by", path)
    return tuple(parts) if len(parts) > 1 else parts[0]
