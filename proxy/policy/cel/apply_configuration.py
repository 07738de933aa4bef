"""ApplyConfiguration: the merge of server-side apply, with no field managers. It never removes anything."""

from collections.abc import Hashable
from typing import Final

from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.rules.json_patch import same
from proxy.rules.merge_schema import Schema, schema_of
from proxy.values.data import Json, type_name

_KEY_DEFAULTS: Final = {"protocol": "TCP"}


def apply_configuration(scope: Scope, document: Json, configuration: Json, template: tuple[str, ...]) -> Json:
    if type(configuration) is not dict:
        raise EvaluationError("expected an Object", f"found {type_name(configuration)}")
    for key in reversed(template if configuration else ()):
        configuration = {key: configuration}
    return _merge(scope, document, configuration, schema_of(document), "")


def _merge(scope: Scope, current: Json, wanted: Json, schema: Schema, path: str) -> Json:
    """`current` itself if nothing changes."""
    if current is None:
        return wanted
    if type(current) not in (dict, list) and type(wanted) not in (dict, list) and wanted is not None:
        return current if same(current, wanted) else wanted
    if type(wanted) is not type(current):
        found = f"{type_name(wanted)} for {type_name(current)} at {path}"
        raise EvaluationError("an ApplyConfiguration cannot remove a field or change its type", found)
    if type(current) is dict and not schema.atomic:
        changes = {}
        for key, value in scope.each(wanted.items()):
            merged = _merge(scope, current.get(key), value, schema.field(key), f"{path}.{key}")
            if merged is not current.get(key):
                changes[key] = merged
        return {**current, **changes} if changes else current
    if same(current, wanted):
        return current
    if not current:
        return wanted
    if type(current) is list and (schema.list_type in ("map", "set") or _all_named(schema, current, wanted)):
        return _merge_items(scope, current, wanted, schema, path)
    raise EvaluationError("an ApplyConfiguration may not mutate atomic arrays, maps or structs; use a JSONPatch", path)


def _all_named(schema: Schema, *lists: list[Json]) -> bool:
    """A custom resource's schema is not known here. Its lists merge by name if they can, and are never replaced."""
    return not schema.list_type and all(type(item) is dict and "name" in item for items in lists for item in items)


def _identity(item: Json, schema: Schema, path: str) -> Hashable:
    if schema.list_type == "set":
        parts = [item]
    else:
        keys = schema.map_keys or ("name",)
        parts = [item.get(key, _KEY_DEFAULTS.get(key)) if type(item) is dict else None for key in keys]
    if all(part is None for part in parts) or any(type(part) in (dict, list) for part in parts):
        raise EvaluationError("an item of a list lacks the key that it merges by", path)
    return tuple(parts)


def _merge_items(scope: Scope, current: list[Json], wanted: list[Json], schema: Schema, path: str) -> list[Json]:
    """The configuration's items come in its order, and the others keep their places among them."""
    existing = [_identity(item, schema, path) for item in scope.each(current)]
    # Of items with the same key, as in `env`, the last is the one that counts.
    places = {identity: place for place, identity in enumerate(existing)}
    configured = {_identity(item, schema, path): item for item in scope.each(wanted)}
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
    for identity, item in scope.each(configured.items()):
        if identity in places:
            merged.append(_merge(scope, current[places[identity]], item, schema, f"{path}[]"))
            position = keep_others(next(stops))
        else:
            merged.append(item)
    unchanged = len(merged) == len(current) and all(new is old for new, old in zip(merged, current, strict=True))
    return current if unchanged else merged
