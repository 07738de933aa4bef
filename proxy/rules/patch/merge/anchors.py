"""The parts of a strategic merge patch in which the author wrote anchors or directives.

They keep the conventions of `merge`, and may also answer UNMET or UNMET_GLOBAL in place of a value.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Final, NamedTuple

from proxy.lang.template.placeholders import as_text
from proxy.model.scope import Reader, Scope
from proxy.rules.patch.json_patch import same
from proxy.rules.patch.merge.list_index import LONG, places_of, with_items
from proxy.rules.patch.merge.values import Conflict, existing, merge_items, merge_value
from proxy.rules.patch.schema import Schema
from proxy.rules.patch.taint import read_for_patch
from proxy.values.json import MISSING, Json
from proxy.values.kubernetes.quantity import parse_quantity
from proxy.values.wildcard import has_wildcard, matches

UNMET: Final = object()
"""A condition does not hold: the nearest list item, or else the whole patch, is left alone."""
UNMET_GLOBAL: Final = object()
"""A global condition does not hold: unless it holds for another item of the list, the whole patch is left out."""

_WORD: Final = re.compile(r"[A-Za-z][\w.-]*")

Values = Sequence[Json]
"""The keys and values of the patch for one run, placeholders filled in. Parts refer to them by slot."""


class Directive(StrEnum):
    MERGE = "merge"
    REPLACE = "replace"
    DELETE = "delete"


_MERGE: Final = Directive.MERGE
_REPLACE: Final = Directive.REPLACE
_DELETE: Final = Directive.DELETE


class ConditionAnchor(NamedTuple):
    holds: Callable[[dict[str, Json], Values, Scope], bool]
    otherwise: object
    name_slot: int | None = None
    """Where its pattern is, if it is a `(name)` that compares text."""


@dataclass(slots=True)
class Plain:
    """A subtree with neither anchors nor directives."""

    slot: int

    def merge(self, values: Values, schema: Schema, scope: Scope, current: Json) -> Json:
        return merge_value(values[self.slot], schema, scope, current)

    def identity(self, values: Values) -> Json:
        return values[self.slot]


@dataclass(slots=True)
class Rewrite:
    """A scalar of a list entry that is made from the value which it replaces, and so differs from item to item."""

    read: Reader

    def merge(self, values: Values, schema: Schema, scope: Scope, current: Json) -> Json:
        scope.run.replacing(current)
        return merge_value(read_for_patch(self.read, scope), schema, scope, current)

    def identity(self, values: Values) -> Json:
        return None

    @staticmethod
    def replaced(scope: Scope) -> Json:
        return scope.run.memos().replaced


@dataclass(slots=True)
class Descent:
    """A map with one fixed key and nothing else. Most of a patch is such maps, on the way to what it changes."""

    key: str
    part: "Part"
    is_plain: bool

    def merge(self, values: Values, schema: Schema, scope: Scope, current: Json) -> Json:
        key = self.key
        fields = current if type(current) is dict else existing(current, dict)
        old = fields.get(key, MISSING)
        try:
            new = self.part.merge(values, schema.field(key), scope, old)
        except Conflict as conflict:
            raise conflict.under(key) from None
        if new is old:
            return fields if self.is_plain else current
        if new is UNMET or new is UNMET_GLOBAL:
            return new
        merged = fields.copy()
        if new is MISSING:
            del merged[key]
        else:
            merged[key] = new
        return merged

    def identity(self, values: Values) -> Json:
        return None


class Member(NamedTuple):
    key_slot: int
    only_if_absent: bool
    part: "Part"
    plain_slot: int | None = None
    """Where its value is, if the part is a Plain."""


@dataclass(slots=True)
class MapPatch:
    conditions: list[ConditionAnchor]
    members: list[Member]
    directive: Directive

    def merge(self, values: Values, schema: Schema, scope: Scope, current: Json) -> Json:
        if self.conditions:
            subject = current if type(current) is dict else {}
            for holds, otherwise, _ in self.conditions:
                if not holds(subject, values, scope):
                    return otherwise
        directive = self.directive
        if directive is _MERGE:
            merged = fields = current if type(current) is dict else existing(current, dict)
        elif directive is _DELETE:
            return MISSING
        else:
            merged = fields = {}
        misfit: Conflict | None = None
        for key_slot, only_if_absent, part, plain_slot in self.members:
            key = values[key_slot]
            old = fields.get(key, MISSING)
            if only_if_absent and old is not MISSING:
                continue
            if old is not MISSING or plain_slot is None or type(new := values[plain_slot]) is not str:
                try:
                    new = part.merge(values, schema.field(key), scope, old)
                except Conflict as conflict:
                    # It counts only if the conditions in the other members hold.
                    misfit = misfit or conflict.under(key)
                    continue
                if new is old:
                    if directive is _MERGE and (plain_slot is not None or (type(part) is Descent and part.is_plain)):
                        current = fields  # As in a plain patch, even a null makes the map that it stands in.
                    continue
                if new is UNMET or new is UNMET_GLOBAL:
                    return new
            if merged is fields:
                merged = fields.copy()
            if new is MISSING:
                merged.pop(key, None)
            else:
                merged[key] = new
        if misfit:
            raise misfit
        scope.spend(len(self.members))
        if directive is _REPLACE:
            return current if same(merged, current) else merged
        return current if merged is fields else merged

    def identity(self, values: Values) -> Json:
        """Its plain fields, among which are the keys of the list item that it stands for."""
        return {
            values[key_slot]: values[plain_slot]
            for key_slot, only_if_absent, _, plain_slot in self.members
            if not only_if_absent and plain_slot is not None
        }


@dataclass(slots=True)
class ListPatch:
    requirements: list[MapPatch]
    """Entries with a global anchor. They change nothing."""
    edits: list[tuple[MapPatch, bool]]
    """Entries with other anchors, and whether each has a condition. They change items and never add one."""
    entries: "list[Part]"
    directive: Directive

    def merge(self, values: Values, schema: Schema, scope: Scope, current: Json) -> Json:
        items = current if type(current) is list else existing(current, list)
        for requirement in self.requirements:
            if not _is_met(requirement, values, schema, scope, items):
                return UNMET_GLOBAL
        if self.directive is _DELETE:
            return MISSING
        merged = items
        for edit, conditional in self.edits:
            merged = _edit_items(edit, conditional, values, schema, scope, merged)
        if self.directive is _REPLACE:
            merged = self._new_items(values, schema, scope)
            return current if same(merged, current) else merged
        if self.entries:
            merged = self._merge_entries(values, schema, scope, merged)
        return current if merged is items else merged

    def identity(self, values: Values) -> Json:
        return None

    def _merge_entries(self, values: Values, schema: Schema, scope: Scope, items: list[Json]) -> list[Json]:
        if schema.merge_keys is not None:
            patches = [(entry.identity(values), entry.merge, values) for entry in self.entries]
            return merge_items(items, patches, schema, scope)
        if any(type(entry) is MapPatch and entry.directive is _DELETE for entry in self.entries):
            raise Conflict("this list has no merge key, so choose the item to delete with an anchor such as (name)")
        listed = self._new_items(values, schema, scope)
        if not self.edits:
            return items if same(listed, items) else listed
        # To replace the list would undo the edits.
        new = [entry for entry in listed if not any(same(entry, item) for item in scope.each(items))]
        return new + items if new else items

    def _new_items(self, values: Values, schema: Schema, scope: Scope) -> list[Json]:
        verbatim = schema.merge_keys is None
        made = (
            values[entry.slot] if verbatim and type(entry) is Plain else entry.merge(values, schema, scope, MISSING)
            for entry in self.entries
        )
        return [item for item in made if item is not MISSING]


Part = Plain | Rewrite | Descent | MapPatch | ListPatch


def _is_met(requirement: MapPatch, values: Values, schema: Schema, scope: Scope, items: list[Json]) -> bool:
    """It is met by any one item, and has no say where its ordinary conditions choose no item."""
    met = True
    for item in scope.each(items or [MISSING]):
        outcome = requirement.merge(values, schema, scope, item if type(item) is dict else MISSING)
        if outcome is UNMET_GLOBAL:
            met = False
        elif outcome is not UNMET:
            return True
    return met


def _edit_items(
    edit: MapPatch, conditional: bool, values: Values, schema: Schema, scope: Scope, items: list[Json]
) -> list[Json]:
    """The fields that identify an item choose items here, and are never written."""
    identifying = ("name", *(schema.merge_keys or ()))
    wanted = {key: as_text(value) for key, value in edit.identity(values).items() if key in identifying}
    if wanted:
        members = [member for member in edit.members if member.only_if_absent or values[member.key_slot] not in wanted]
        edit = MapPatch(edit.conditions, members, edit.directive)
    touched = {}
    places = range(len(items)) if len(items) < LONG else _candidates(edit, wanted, values, scope, items)
    for index in scope.each(places):
        item = items[index]
        if type(item) is not dict or not (conditional or wanted or "name" in item):
            continue
        if wanted and not all(key in item and matches(text, as_text(item[key])) for key, text in wanted.items()):
            continue
        new = edit.merge(values, schema, scope, item)
        if edit.directive is _REPLACE and type(new) is dict:
            new = {key: item[key] for key in identifying if key in item} | new
            new = item if same(new, item) else new
        if new is not item and new is not UNMET:
            touched[index] = new
    return with_items(items, touched, (), scope) if touched else items


def _candidates(
    edit: MapPatch, wanted: dict[str, str], values: Values, scope: Scope, items: list[Json]
) -> Sequence[int]:
    """The places of all items of a long list, or of fewer where the entry spells out which one it is for."""
    for field, text in wanted.items():
        if not has_wildcard(text):
            return places_of(text, field, items, scope)
    for condition in edit.conditions:
        name = "" if condition.name_slot is None else values[condition.name_slot]
        # Any other pattern can match a text that differs from its own.
        if _WORD.fullmatch(name) and parse_quantity(name) is None:
            return places_of(name, "name", items, scope)
    return range(len(items))
