"""The lists of a strategic merge patch in which the author wrote anchors or directives."""

import re
from collections.abc import Iterable, Sequence
from typing import Final

from proxy.lang.template.placeholders import as_text
from proxy.model.scope import Scope
from proxy.rules.patch.json_patch import same
from proxy.rules.patch.merge.emitter import edit_function, item_function, merge_function
from proxy.rules.patch.merge.list_index import LONG, places_of, with_items
from proxy.rules.patch.merge.parts import UNMET, UNMET_GLOBAL, Directive, MapPatch, Operand, Part, Values
from proxy.rules.patch.merge.values import Conflict, ItemPatch, Merge, existing, merge_items
from proxy.rules.patch.schema import Schema
from proxy.values.json import MISSING, Json
from proxy.values.kubernetes.quantity import parse_quantity
from proxy.values.wildcard import has_wildcard, matches

WORD: Final = re.compile(r"[A-Za-z][\w.-]*")
"""Any other pattern can match a text that differs from its own."""

_MERGE: Final = Directive.MERGE
_DELETE: Final = Directive.DELETE


class PlainEntry:
    """An entry without anchors. It is merged with the item that has its key, or else added."""

    __slots__ = ("_fields", "_merge", "deletes", "plain")

    def __init__(self, part: Part) -> None:
        self.plain = part.getter() if isinstance(part, Operand) else None
        self.deletes = isinstance(part, MapPatch) and part.directive is _DELETE
        self._fields = part.plain_fields() if isinstance(part, MapPatch) else None
        self._merge = item_function(part.written) if isinstance(part, Operand) else merge_function(part)

    def patch(self, values: Values) -> ItemPatch:
        if self.plain is not None:
            item = self.plain(values)
            return item, self._merge, item
        identity = None if self._fields is None else {key(values): value(values) for key, value in self._fields}
        return identity, self._merge, values

    def new_item(self, values: Values, schema: Schema, scope: Scope) -> Json:
        _, merge, patch = self.patch(values)
        return patch if self.plain and schema.merge_keys is None else merge(patch, schema, scope, MISSING)


class Edit:
    """An entry with anchors. It changes items and never adds one."""

    __slots__ = ("_conditional", "_fields", "_merge", "_names", "_replaces")

    def __init__(self, patch: MapPatch, conditional: bool) -> None:
        self._conditional = conditional
        self._fields = patch.plain_fields()
        self._merge = edit_function(patch)
        self._names = tuple(condition.operands.getter() for condition in patch.conditions if condition.is_name)
        self._replaces = patch.directive is Directive.REPLACE

    def apply(self, values: Values, schema: Schema, scope: Scope, items: list[Json]) -> list[Json]:
        """The fields that identify an item choose items here, and are never written."""
        identifying = schema.identifying
        wanted = {}
        for read_key, read_value in self._fields:
            if (key := read_key(values)) in identifying:
                wanted[key] = as_text(read_value(values))
        touched = {}
        merge, needs_name, replaces = self._merge, not (self._conditional or wanted), self._replaces
        if len(items) < LONG:
            scope.spend(len(items))
            candidates: Iterable[tuple[int, Json]] = enumerate(items)
        else:
            candidates = ((at, items[at]) for at in scope.each(self._candidates(wanted, values, scope, items)))
        for place, item in candidates:
            if type(item) is not dict or (needs_name and "name" not in item) or (wanted and not _is_for(item, wanted)):
                continue
            new = merge(values, schema, scope, item, wanted)
            if new is not item and new is not UNMET:
                if replaces and (new := _replacement(item, new, identifying)) is item:
                    continue
                touched[place] = new
        return with_items(items, touched, (), scope) if touched else items

    def _candidates(self, wanted: dict[str, str], values: Values, scope: Scope, items: list[Json]) -> Sequence[int]:
        """The places of all items of a long list, or of fewer where the entry spells out which one it is for."""
        for field, text in wanted.items():
            if not has_wildcard(text):
                return places_of(text, field, items, scope)
        for read_name in self._names:
            name = read_name(values)
            if WORD.fullmatch(name) and parse_quantity(name) is None:
                return places_of(name, "name", items, scope)
        return range(len(items))


class ListPatch:
    __slots__ = ("directive", "edits", "entries", "requirements")

    def __init__(self) -> None:
        self.requirements: list[Merge] = []
        """Entries with a global anchor. They change nothing."""
        self.edits: list[Edit] = []
        self.entries: list[PlainEntry] = []
        self.directive = _MERGE

    def merge(self, values: Values, schema: Schema, scope: Scope, current: Json) -> Json:
        merged = items = current if type(current) is list else existing(current, list)
        for requirement in self.requirements:
            if not _is_met(requirement, values, schema, scope, items):
                return UNMET_GLOBAL
        if self.directive is not _MERGE:
            if self.directive is _DELETE:
                return MISSING
            merged = self._new_items(values, schema, scope)
            return current if same(merged, current) else merged
        for edit in self.edits if items else ():
            merged = edit.apply(values, schema, scope, merged)
        if self.entries:
            merged = self._merge_entries(values, schema, scope, merged)
        return current if merged is items else merged

    def _merge_entries(self, values: Values, schema: Schema, scope: Scope, items: list[Json]) -> list[Json]:
        if schema.merge_keys is not None:
            return merge_items(items, [entry.patch(values) for entry in self.entries], schema, scope)
        if any(entry.deletes for entry in self.entries):
            raise Conflict("this list has no merge key, so choose the item to delete with an anchor such as (name)")
        listed = self._new_items(values, schema, scope)
        if not self.edits:
            return items if same(listed, items) else listed
        # To replace the list would undo the edits.
        new = [entry for entry in listed if not any(same(entry, item) for item in scope.each(items))]
        return new + items if new else items

    def _new_items(self, values: Values, schema: Schema, scope: Scope) -> list[Json]:
        made = (entry.new_item(values, schema, scope) for entry in scope.each(self.entries))
        return [item for item in made if item is not MISSING]


def _is_met(requirement: Merge, values: Values, schema: Schema, scope: Scope, items: list[Json]) -> bool:
    """It is met by any one item, and has no say where its ordinary conditions choose no item."""
    met = True
    for item in scope.each(items or [MISSING]):
        outcome = requirement(values, schema, scope, item if type(item) is dict else MISSING)
        if outcome is UNMET_GLOBAL:
            met = False
        elif outcome is not UNMET:
            return True
    return met


def _is_for(item: dict[str, Json], wanted: dict[str, str]) -> bool:
    for key, text in wanted.items():
        if (own := item.get(key, MISSING)) != text and (own is MISSING or not matches(text, as_text(own))):
            return False
    return True


def _replacement(item: dict[str, Json], new: dict[str, Json], identifying: tuple[str, ...]) -> Json:
    whole = {key: item[key] for key in identifying if key in item} | new
    return item if same(whole, item) else whole
