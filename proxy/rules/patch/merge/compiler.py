"""Compiles `patchStrategicMerge`. Anchors and directives are read here, once, so data can never become one."""

import re
from collections.abc import Callable, Iterator
from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.lang.template.nested import LONGEST_UNCOUNTED, filled_text
from proxy.lang.template.placeholders import as_text, compile_tree, has_variables, shown
from proxy.lang.template.references import resolve_references
from proxy.lang.template.variables import Names
from proxy.model.build_budget import Budget
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.rules.anchor import Anchor, anchor_of, parse_anchor
from proxy.rules.patch.merge.anchors import (
    UNMET,
    UNMET_GLOBAL,
    ConditionAnchor,
    Descent,
    Directive,
    ListPatch,
    MapPatch,
    Member,
    Part,
    Plain,
    Rewrite,
    Values,
)
from proxy.rules.patch.schema import schema_of
from proxy.rules.patch.taint import read_for_patch
from proxy.rules.pattern.compiler import compile_pattern
from proxy.rules.pattern.tree import check_pattern, with_variables
from proxy.rules.scalar import scalar_test
from proxy.values.json import MISSING, Json

Patcher = Callable[[Json, Scope], Json]
"""Gives the patched object, and leaves the one that it was given as it is."""

_Test = Callable[[dict[str, Json], Values, Scope], bool]

_OWN_VALUE: Final = re.compile(r"(?<!\\)\{\{\s*@\s*\}\}")
_DEEPEST_DESCENT: Final = 24
"""A descent does not account for its work, so there may be only so many in a row."""
_REPLACED: Final = "the value at @"
_DIRECTIVE: Final = "$patch"
_KUBECTL_DIRECTIVES: Final = ("$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/")
_CONDITIONS: Final = (Anchor.CONDITION, Anchor.GLOBAL)
_FOR_VALIDATION: Final = (Anchor.EQUALITY, Anchor.EXISTENCE, Anchor.NEGATION)
"""Kyverno leaves these in the patch as ordinary keys, which the API server then drops. So they change nothing."""


def compile_merge(field: Field, names: Names) -> Patcher:
    field = Field(resolve_references(field), field.path)
    if not (type(field.value) is str and has_variables(field.value)) and _directive(field) is Directive.DELETE:
        raise field[_DIRECTIVE].error("a patch cannot delete the whole object")
    compiler = _MergeCompiler(names)
    merge = compiler.member(field).merge
    constants, written, compared = compiler.constants, compiler.written, compiler.compared

    def fill(scope: Scope) -> list[Json]:
        values = constants.copy()
        large = []
        for slot, read in written:
            value = values[slot] = read(scope)
            if type(value) is not str or len(value) > LONGEST_UNCOUNTED:
                large.append(value)
        if large and len(written) > 1:
            Budget().charge(large, scope)
        return values

    def patch(resource: Json, scope: Scope) -> Json:
        values = read_for_patch(fill, scope) if written or compared else constants
        for slot, read in compared:
            values[slot] = read(scope)
        merged = merge(values, schema_of(resource), scope, resource)
        if merged is MISSING:
            raise EvaluationError("patchStrategicMerge must be a map, but it is null")
        return resource if merged is UNMET or merged is UNMET_GLOBAL else merged

    return patch


class _MergeCompiler:
    def __init__(self, names: Names) -> None:
        self._names = names
        self.constants: list[Json] = []
        self.written: list[tuple[int, Reader]] = []
        """The slots to fill for each run, whose values may reach the object."""
        self.compared: list[tuple[int, Reader]] = []
        """The slots to fill for each run that only conditions read."""
        self._open_lists = 0

    def member(self, field: Field, *, in_item: bool = False) -> Part:
        """`part` for the whole patch, or for the value of a key."""
        value = field.value
        if type(value) is dict and len(value) == 1 and len(field.path) < _DEEPEST_DESCENT:
            (key,) = value
            is_plain = _is_plain(value, in_item=in_item)
            # The plain fields of a list's entry identify its item, so they have to stay whole.
            if not (_is_special(key) or has_variables(key) or (is_plain and self._open_lists)):
                return Descent(key, self.member(field[key], in_item=in_item and key != "name"), is_plain)
        return self.part(field, in_item=in_item)

    def part(self, field: Field, *, in_item: bool = False) -> Part:
        """`in_item` says that only maps lie between here and an entry that chooses existing items."""
        value = field.value
        if in_item and type(value) is str and _OWN_VALUE.search(value):
            named = Field(_OWN_VALUE.sub(f'{{{{ "{_REPLACED}" }}}}', value), field.path)
            return Rewrite(compile_tree(named, self._names.with_entry(_REPLACED, Rewrite.replaced)))
        if _is_plain(value, in_item=in_item):
            return Plain(self._slot(field, self.written))
        return self._map(field, in_item=in_item) if type(value) is dict else self._list(field)

    def _slot(self, field: Field, readers: list[tuple[int, Reader]], *, text: bool = False) -> int:
        slot = len(self.constants)
        if has_variables(field.value):
            read = compile_tree(field, self._names)
            readers.append((slot, (lambda scope: filled_text(read(scope), scope)) if text else read))
        self.constants.append(as_text(field.value) if text else field.value)
        return slot

    def _map(self, field: Field, *, in_item: bool = False) -> MapPatch:
        patch = MapPatch([], [], _directive(field))
        for key in field.mapping():
            if key == _DIRECTIVE:
                continue
            child = field[key]
            if key.startswith(_KUBECTL_DIRECTIVES):
                raise child.error(f"of the directives, only {_DIRECTIVE} is supported", Fault.UNSUPPORTED)
            anchor, name = parse_anchor(key)
            if anchor in _FOR_VALIDATION:
                if self._names.explain:
                    patch.conditions.append(ConditionAnchor(_noted_as_idle(child), UNMET))
            elif anchor in _CONDITIONS:
                self._condition(patch, anchor, name, child)
            else:
                if anchor or _anchors(child.value):
                    _refuse_anchors(child, patch.directive)
                key_slot = self._slot(Field(name, child.path), self.written, text=True)
                part = self.member(child, in_item=in_item and anchor is None and name != "name")
                patch.members.append(
                    Member(key_slot, anchor is Anchor.ADD, part, part.slot if type(part) is Plain else None)
                )
        patch.conditions.sort(key=lambda condition: condition.otherwise is UNMET)
        return patch

    def _condition(self, patch: MapPatch, anchor: Anchor, name: str, field: Field) -> None:
        key_slot = self._slot(Field(name, field.path), self.compared, text=True)
        holds: _Test
        name_slot = None
        if type(field.value) is dict and any(anchor_of(key) is Anchor.ADD for key in field.value):
            # `(emptyDir): {+(sizeLimit): 1Gi}` asks for the key, and is a patch for its value.
            holds = _has_key(key_slot)
            patch.members.append(Member(key_slot, False, self._map(field)))
        elif type(field.value) in (dict, list):
            holds = self._matches_pattern(key_slot, Field({"value": field.value}, field.path))
        else:
            pattern_slot = self._slot(field, self.compared, text=True)
            holds = _matches_text(key_slot, pattern_slot)
            name_slot = pattern_slot if name == "name" else None
        if self._names.explain:
            holds = _explained(holds, key_slot, field)
        patch.conditions.append(ConditionAnchor(holds, UNMET_GLOBAL if anchor is Anchor.GLOBAL else UNMET, name_slot))

    def _matches_pattern(self, key_slot: int, pattern: Field) -> _Test:
        check_pattern(pattern)
        variables: list[Field] = []
        mismatch: Callable[..., object] = compile_pattern(with_variables(pattern, variables))
        slots = [self._slot(variable, self.compared) for variable in variables]

        def holds(fields: dict[str, Json], values: Values, scope: Scope) -> bool:
            value = fields.get(values[key_slot], MISSING)
            return value is not MISSING and mismatch({"value": value}, scope, [values[slot] for slot in slots]) is None

        return holds

    def _list(self, field: Field) -> ListPatch:
        patch = ListPatch([], [], [], Directive.MERGE)
        self._open_lists += 1
        for entry in field:
            anchors = _anchors(entry.value)
            if type(entry.value) is dict and list(entry.value) == [_DIRECTIVE]:
                patch.directive = _directive(entry)
            elif not anchors and not _is_idle(entry.value):
                patch.entries.append(self.part(entry, in_item=_chooses_by_variable(entry.value)))
            elif type(entry.value) is not dict:
                raise entry.error("anchors cannot stand in a list of lists")
            elif Anchor.GLOBAL in anchors:
                patch.requirements.append(self._map(entry))
            else:
                patch.edits.append((self._map(entry, in_item=True), not anchors <= {Anchor.ADD}))
        self._open_lists -= 1
        if patch.edits:
            _refuse_anchors(field, patch.directive)
        return patch


def _is_plain(value: Json, *, in_item: bool) -> bool:
    return not (_rewrites(value, in_item=in_item) or any(map(_is_special, _keys(value))))


def _is_special(key: str) -> bool:
    return anchor_of(key) is not None or key.startswith((_DIRECTIVE, *_KUBECTL_DIRECTIVES))


def _chooses_by_variable(entry: Json) -> bool:
    return type(entry) is dict and has_variables(entry.get("name"))


def _rewrites(value: Json, *, in_item: bool) -> bool:
    if type(value) is list:
        return any(_rewrites(entry, in_item=_chooses_by_variable(entry)) for entry in value)
    if type(value) is dict:
        return any(_rewrites(child, in_item=in_item and key != "name") for key, child in value.items())
    return in_item and type(value) is str and _OWN_VALUE.search(value) is not None


def _keys(value: Json) -> Iterator[str]:
    if type(value) is dict:
        yield from value
    if type(value) in (dict, list):
        for child in value.values() if type(value) is dict else value:
            yield from _keys(child)


def _anchors(value: Json) -> set[Anchor]:
    """Those at any depth that have an effect."""
    if type(value) is list:
        return set().union(*map(_anchors, value))
    found: set[Anchor] = set()
    for key, child in value.items() if type(value) is dict else ():
        anchor = anchor_of(key)
        if anchor not in _FOR_VALIDATION:
            found |= _anchors(child) | ({anchor} if anchor else set())
    return found


def _is_idle(entry: Json) -> bool:
    return type(entry) is dict and bool(entry) and all(anchor_of(key) in _FOR_VALIDATION for key in entry)


def _directive(field: Field) -> Directive:
    return Directive(field[_DIRECTIVE].choice(*Directive, default=Directive.MERGE))


def _refuse_anchors(field: Field, directive: Directive) -> None:
    if directive is not Directive.MERGE:
        raise field.error(f"an anchor here has nothing to look at, because of {_DIRECTIVE}: {directive}")


def _has_key(key_slot: int) -> _Test:
    return lambda fields, values, _: values[key_slot] in fields


def _matches_text(key_slot: int, pattern_slot: int) -> _Test:
    """Scalars are compared as text, so `(enabled): true` holds for the annotation "true" as well."""

    def holds(fields: dict[str, Json], values: Values, scope: Scope) -> bool:
        value = fields.get(values[key_slot], MISSING)
        pattern = values[pattern_slot]
        if type(value) is str and (pattern == "*" or (pattern == "?*" and value)):
            return True
        if value is MISSING or type(value) is dict:
            return False
        scope.spend(1 + len(pattern) // 4)
        test = scalar_test(pattern)
        return all(map(test, scope.each(value))) if type(value) is list else test(as_text(value))

    return holds


def _place(field: Field) -> str:
    return "/".join(map(str, field.path[field.path.index("patchStrategicMerge") + 1 :]))


def _noted_as_idle(field: Field) -> _Test:
    def note(fields: dict[str, Json], values: Values, scope: Scope) -> bool:
        scope.trace.append(f"anchor /{_place(field)} is for validation: in a patch, it and its value change nothing")
        return True

    return note


def _explained(holds: _Test, key_slot: int, field: Field) -> _Test:
    place = _place(field)

    def explained(fields: dict[str, Json], values: Values, scope: Scope) -> bool:
        held = holds(fields, values, scope)
        value = fields.get(values[key_slot], MISSING)
        found = "no such key" if value is MISSING else shown(value, scope.run.taint)
        verdict = "holds" if held else "does not hold"
        scope.trace.append(f"anchor /{place} {verdict}: wanted {shown(field.value, 0)}, found {found}")
        return held

    return explained
