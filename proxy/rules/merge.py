"""Strategic merge of plain values, whose keys are never anchors or directives.

Every function returns the very object that it was given when nothing changes, and otherwise a copy that shares all
it can. MISSING stands for an absent field, both going in and coming out.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Final

from proxy.lang.template import as_text
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.rules.json_patch import same
from proxy.rules.merge_schema import Schema
from proxy.values.data import EMPTY, MISSING, Json, type_name

ItemPatch = tuple[Json, Callable[[Json], Json]]
"""What identifies an item of a list, and a function from that item, or MISSING, to its replacement."""

_KEY_DEFAULTS: Final = {"protocol": "TCP"}


class Conflict(EvaluationError):
    """The patch does not fit the object. It learns its path on the way out."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__("patchStrategicMerge does not fit the object", f"at {path or '/'}: {reason}")
        self._reason = reason
        self._path = path

    def under(self, key: str) -> "Conflict":
        return Conflict(self._reason, f"/{key}{self._path}")


def merge_value(patch: Json, schema: Schema, scope: Scope, current: Json) -> Json:
    kind = type(patch)
    if kind is dict:
        return _merge_map(patch, schema, scope, current)
    if patch is None:
        return MISSING
    if kind is list:
        items = existing(current, list)
        if schema.merge_keys is None:
            scope.spend(len(patch))
            return current if same(patch, current) else patch
        if not patch and current is not items:
            return patch
        patches = [(item, partial(merge_value, item, schema, scope)) for item in patch if item is not None]
        merged = merge_items(items, patches, schema.merge_keys, scope)
        return current if merged is items else merged
    held = type(current)
    if held is dict or held is list:
        raise Conflict(f"the object has {type_name(current)} and the patch {type_name(patch)}")
    if kind is not str and (schema.strings or (held is str and not schema.int_or_string)):
        patch = as_text(patch)  # A number where the API server wants a string would fail the whole request.
    return current if same(patch, current) else patch


def existing(current: Json, kind: type) -> Json:
    """The map or list to merge into. It is a new, empty one where the object has none."""
    if type(current) is kind:
        return current
    if current is MISSING or current is None:
        return kind()
    raise Conflict(f"the object has {type_name(current)} and the patch {type_name(kind())}")


def with_changes(fields: dict[str, Json], changes: dict[str, Json]) -> dict[str, Json]:
    merged = fields | changes
    for key, value in changes.items():
        if value is MISSING:
            del merged[key]
    return merged


def _merge_map(patch: dict[str, Json], schema: Schema, scope: Scope, current: Json) -> Json:
    fields = existing(current, dict)
    changes = {}
    for key, value in scope.each(patch.items()):
        old = fields.get(key, MISSING)
        try:
            new = merge_value(value, schema.field(key), scope, old)
        except Conflict as conflict:
            raise conflict.under(key) from None
        if new is not old:
            changes[key] = new
    return with_changes(fields, changes) if changes else fields


def merge_items(items: list[Json], patches: Iterable[ItemPatch], keys: tuple[str, ...], scope: Scope) -> list[Json]:
    """Merges by key. Items stay where they are; a new one goes first, or after the last that the patch named."""
    slots = list(items)
    by_key: dict[str | None, list[int]] = {}
    for index, item in enumerate(scope.each(items)):
        by_key.setdefault(_primary_key(item, keys), []).append(index)
    added_after: dict[int, list[int]] = {}
    place = -1
    changed = False
    for identity, merge in patches:
        key = _primary_key(identity, keys)
        if key is None:
            wanted = f'have its merge key "{keys[0]}", or an anchor' if keys else "be a string"
            raise Conflict(f"each item of this list must {wanted}")
        candidates = [index for index in by_key.get(key, ()) if slots[index] is not MISSING]
        scope.spend(1 + len(candidates))
        found = _by_other_keys(identity, candidates, slots, keys[1:]) if len(keys) > 1 else candidates
        for index in found:
            old = slots[index]
            slots[index] = merge(old)
            changed |= slots[index] is not old
            if index < len(items):
                place = index
        if not found and (new := merge(MISSING)) is not MISSING:
            by_key.setdefault(key, []).append(len(slots))
            added_after.setdefault(place, []).append(len(slots))
            slots.append(new)
            changed = True
    if not changed:
        return items
    if not added_after:
        return [item for item in slots if item is not MISSING]
    order = added_after.get(-1, [])
    for index in range(len(items)):
        order += (index, *added_after.get(index, ()))
    return [slots[index] for index in order if slots[index] is not MISSING]


def _primary_key(item: Json, keys: tuple[str, ...]) -> str | None:
    value = (item if type(item) is dict else EMPTY).get(keys[0]) if keys else item
    if type(value) is str:
        return value
    return None if value is None or type(value) in (dict, list) else as_text(value)


def _by_other_keys(identity: Json, candidates: list[int], slots: list[Json], keys: tuple[str, ...]) -> list[int]:
    """Port 53 over UDP is not port 53 over TCP, but a patch that names only the port means the one that there is."""

    def values(item: Json) -> list[Json]:
        return [item.get(key) or _KEY_DEFAULTS.get(key) for key in keys]

    exact = [index for index in candidates if values(slots[index]) == values(identity)]
    return exact if exact or any(identity.get(key) for key in keys) else candidates[:1]
