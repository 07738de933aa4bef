"""Strategic merge of plain values, whose keys are never anchors or directives.

Every function returns the very object that it was given when nothing changes, and otherwise a copy that shares all
it can. MISSING stands for an absent field, both going in and coming out.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Final

from proxy.lang.template.placeholders import as_text
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.rules.patch.json_patch import same
from proxy.rules.patch.merge.list_index import key_of, places_of, with_items
from proxy.rules.patch.schema import Schema
from proxy.values.json import MISSING, Json, type_name

CONTAINERS: Final = frozenset({dict, list})

Merge = Callable[[Json, Schema, Scope, Json], Json]
"""A function like `merge_value`."""
ItemPatch = tuple[Json, Merge, Json]
"""What identifies an item of a list, the function that merges it, and that function's first argument."""


class Conflict(EvaluationError):
    """The patch does not fit the object. It learns its path on the way out."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__("patchStrategicMerge does not fit the object", f"at {path or '/'}: {reason}")
        self._reason = reason
        self._path = path

    def under(self, *keys: str) -> "Conflict":
        return Conflict(self._reason, "".join(f"/{key}" for key in keys) + self._path)


class ConstantItem:
    """An item without placeholders. It is new to most objects, and comes out the same for each of them."""

    __slots__ = ("_made",)

    def __init__(self) -> None:
        self._made: tuple[Schema | None, Json] = None, None

    def merge(self, patch: Json, schema: Schema, scope: Scope, current: Json) -> Json:
        if current is not MISSING:
            return merge_value(patch, schema, scope, current)
        made_for, made = self._made
        if made_for is not schema:
            made = merge_value(patch, schema, scope, MISSING)
            self._made = schema, made
        return made


def merge_value(patch: Json, schema: Schema, scope: Scope, current: Json) -> Json:
    kind = type(patch)
    if kind is dict:
        return _merge_map(patch, schema, scope, current)
    if patch is None:
        return MISSING
    if kind is list:
        if schema.merge_keys is not None and None in patch:
            patch = [item for item in patch if item is not None]
            if not patch:
                existing(current, list)
                return current
        return merge_list(patch, repeat(merge_value), schema, scope, current)
    held = type(current)
    if held is dict or held is list:
        raise Conflict(f"the object has {type_name(current)} and the patch {type_name(patch)}")
    if kind is not str and (schema.strings or (held is str and not schema.int_or_string)):
        patch = as_text(patch)  # A number where the API server wants a string would fail the whole request.
    return current if patch == current and same(patch, current) else patch


def merge_list(patch: list[Json], merges: Iterable[Merge], schema: Schema, scope: Scope, current: Json) -> Json:
    """`merges` has the function for each item of the patch."""
    items = current if type(current) is list else existing(current, list)
    if schema.merge_keys is None:
        scope.spend(len(patch))
        return current if same(patch, current) else patch
    if not patch and current is not items:
        return patch
    merged = merge_items(items, zip(patch, merges, patch), schema, scope)  # noqa: B905 - `merges` may have no end.
    return current if merged is items else merged


def existing(current: Json, kind: type) -> Json:
    """The map or list to merge into. It is a new, empty one where the object has none."""
    if type(current) is kind:
        return current
    if current is MISSING or current is None:
        return kind()
    raise Conflict(f"the object has {type_name(current)} and the patch {type_name(kind())}")


def _merge_map(patch: dict[str, Json], schema: Schema, scope: Scope, current: Json) -> Json:
    merged = fields = current if type(current) is dict else existing(current, dict)
    for key, value in scope.each(patch.items()):
        old = fields.get(key, MISSING)
        if type(value) is str and (old is MISSING or type(old) is str):
            new = old if value == old else value
        else:
            try:
                new = merge_value(value, schema.field(key), scope, old)
            except Conflict as conflict:
                raise conflict.under(key) from None
        if new is not old:
            if merged is fields:
                merged = fields.copy()
            if new is MISSING:
                del merged[key]
            else:
                merged[key] = new
    return merged


def merge_items(items: list[Json], patches: Iterable[ItemPatch], schema: Schema, scope: Scope) -> list[Json]:
    """Merges by key. Items stay where they are; a new one goes first, or after the last that the patch named."""
    keys = schema.merge_keys or ("",)
    field = keys[0]
    # What stands in each place that the patch has touched. New items get places past the end.
    touched: dict[int, Json] = {}
    added_by_key: dict[str, list[int]] = {}
    added_after: dict[int, list[int]] = {}
    last_named, free = -1, len(items)
    for identity, merge, patch in patches:
        key = key_of(identity, field)
        if key is None:
            wanted = f'have its merge key "{field}", or an anchor' if field else "be a string"
            raise Conflict(f"each item of this list must {wanted}")
        places = places_of(key, field, items, scope)
        if touched:
            places = [place for place in (*places, *added_by_key.get(key, ())) if touched.get(place) is not MISSING]
        scope.spend(2 + len(places))
        if len(keys) > 1 and places:
            places = _by_other_keys(
                identity, {at: touched[at] if at in touched else items[at] for at in places}, schema
            )
        for place in places:
            old = touched[place] if place in touched else items[place]
            if (new := merge(patch, schema, scope, old)) is not old:
                touched[place] = new
            if place < len(items):
                last_named = place
        if not places and (new := merge(patch, schema, scope, MISSING)) is not MISSING:
            added_by_key.setdefault(key, []).append(free)
            added_after.setdefault(last_named, []).append(free)
            touched[free] = new
            free += 1
    if added_after:
        return _rebuilt(items, touched, added_after, scope)
    return with_items(items, touched, (), scope) if touched else items


def _rebuilt(
    items: list[Json], touched: dict[int, Json], added_after: dict[int, list[int]], scope: Scope
) -> list[Json]:
    """The list with the changes made. Place -1 is its front."""
    in_front = [touched.pop(place) for place in added_after.pop(-1)] if -1 in added_after else []
    if not (added_after or MISSING in in_front):
        return with_items(items, touched, in_front, scope)
    for place, item in enumerate(scope.each(items)):
        in_front.append(touched.get(place, item))
        in_front.extend(touched[added] for added in added_after.get(place, ()))
    return [item for item in in_front if item is not MISSING]


def _by_other_keys(identity: Json, candidates: dict[int, Json], schema: Schema) -> list[int]:
    """Port 53 over UDP is not port 53 over TCP, but a patch that names only the port means the one that there is."""
    keys = (schema.merge_keys or ())[1:]

    def values(item: Json) -> list[Json]:
        return [item.get(key) or schema.key_defaults.get(key) for key in keys]

    exact = [place for place, item in candidates.items() if values(item) == values(identity)]
    return exact if exact or any(identity.get(key) for key in keys) else list(candidates)[:1]
