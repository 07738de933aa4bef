"""Compiles `patchStrategicMerge`. Anchors and directives are read here, once, so data can never become one."""

import re
from collections.abc import Callable, Iterator
from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.lang.template import tree_source as tree
from proxy.lang.template.placeholders import as_text, compile_tree, count_variables, has_variables, shown, tree_part
from proxy.lang.template.references import resolve_references
from proxy.lang.template.variables import Names
from proxy.model.scope import Reader, Scope
from proxy.rules.anchor import Anchor, anchor_of, parse_anchor
from proxy.rules.patch.merge.emitter import merge_function, patch_function
from proxy.rules.patch.merge.lists import WORD, Edit, ListPatch, PlainEntry
from proxy.rules.patch.merge.parts import (
    UNMET,
    UNMET_GLOBAL,
    ConditionAnchor,
    Directive,
    MapPatch,
    Member,
    Operand,
    Part,
    Passes,
    Test,
    Values,
)
from proxy.rules.patch.merge.values import Merge, merge_value
from proxy.rules.patch.schema import Schema
from proxy.rules.patch.taint import read_for_patch
from proxy.rules.pattern.compiler import compile_pattern
from proxy.rules.pattern.tree import check_pattern, with_variables
from proxy.rules.scalar import scalar_test
from proxy.values.json import MISSING, Json

Patcher = Callable[[Json, Scope], Json]
"""Gives the patched object, and leaves the one that it was given as it is."""

_OWN_VALUE: Final = re.compile(r"(?<!\\)\{\{\s*@\s*\}\}")
_DEEPEST_DESCENT: Final = 24
"""Each level of a descent looks at all that lies below it, so there may be only so many."""
_LEVELS_AT_ONCE: Final = 32
"""The code for deeper levels is written first, since writing it takes more stack than reading them does."""
_LONGEST_NAME: Final = 256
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
    part = compiler.member(field)
    written, compared = compiler.written, compiler.compared
    return patch_function(
        part,
        tree.reader_of(tree.list_of(written), bounded=compiler.variables > 1) if written else None,
        tree.reader_of(tree.list_of(compared)) if compared else None,
    )


class _MergeCompiler:
    def __init__(self, names: Names) -> None:
        self._names = names
        self.written: list[tree.TreePart] = []
        """The values to fill in for each run that may reach the object. They are the start of `Values`."""
        self.variables = 0
        """How many strings of those hold a placeholder."""
        self.compared: list[tree.TreePart] = []
        """The values that only conditions read. They are counted from the end of `Values`."""
        self._open_lists = 0

    def member(self, field: Field, *, in_item: bool = False) -> Part:
        """`part` for the whole patch, or for the value of a key.

        Most of a patch is maps with one fixed key, on the way to what it changes. They need not be filled in.
        """
        value = field.value
        # The plain fields of a list's entry identify its item, so they have to stay whole.
        if type(value) is dict and len(value) == 1 and len(field.path) < _DEEPEST_DESCENT and not self._open_lists:
            (key,) = value
            if _is_plain(value, in_item=False) and not has_variables(key):
                return MapPatch([], [Member(Operand(key), self.member(field[key]))], is_plain=True)
        part = self.part(field, in_item=in_item)
        return merge_function(part) if isinstance(part, MapPatch) and not len(field.path) % _LEVELS_AT_ONCE else part

    def part(self, field: Field, *, in_item: bool = False) -> Part:
        """`in_item` says that only maps lie between here and an entry that chooses existing items."""
        value = field.value
        if in_item and type(value) is str and _OWN_VALUE.search(value):
            named = Field(_OWN_VALUE.sub(f'{{{{ "{_REPLACED}" }}}}', value), field.path)
            return _rewrite(compile_tree(named, self._names.with_entry(_REPLACED, _replaced)))
        if _is_plain(value, in_item=in_item):
            return self._written(field)
        return self._map(field, in_item=in_item) if type(value) is dict else self._list(field).merge

    def _written(self, field: Field, *, text: bool = False) -> Operand:
        if not has_variables(field.value):
            return Operand(field.value)
        self.written.append(tree_part(field, self._names, text=text))
        self.variables += max(count_variables(field.value), 1)
        return Operand(field.value, (len(self.written) - 1,))

    def _compared(self, field: Field) -> Operand:
        if not has_variables(field.value):
            return Operand(as_text(field.value))
        self.compared.append(tree_part(field, self._names, text=True))
        return Operand(field.value, (-len(self.compared),))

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
                    patch.conditions.append(ConditionAnchor(Operand(key), _noted_as_idle(child), Operand(None), UNMET))
            elif anchor in _CONDITIONS:
                self._condition(patch, anchor, name, child)
            else:
                if anchor or _anchors(child.value):
                    _refuse_anchors(child, patch.directive)
                filled_key = self._written(Field(name, child.path), text=True)
                part = self.member(child, in_item=in_item and anchor is None and name != "name")
                patch.members.append(Member(filled_key, part, anchor is Anchor.ADD))
        patch.conditions.sort(key=lambda condition: condition.otherwise is UNMET)
        return patch

    def _condition(self, patch: MapPatch, anchor: Anchor, name: str, field: Field) -> None:
        key = self._compared(Field(name, field.path))
        otherwise = UNMET_GLOBAL if anchor is Anchor.GLOBAL else UNMET
        if type(field.value) is dict and any(anchor_of(each) is Anchor.ADD for each in field.value):
            # `(emptyDir): {+(sizeLimit): 1Gi}` asks for the key, and is a patch for its value.
            condition = ConditionAnchor(key, _is_present, Operand(None), otherwise)
            patch.members.append(Member(key, self._map(field)))
        elif type(field.value) in (dict, list):
            condition = ConditionAnchor(key, *self._pattern(Field({"value": field.value}, field.path)), otherwise)
        else:
            passes = Passes.ANY_TEXT if field.value in ("*", "?*") else Passes.ITS_OWN_TEXT
            condition = ConditionAnchor(key, _matches_text, self._compared(field), otherwise, name == "name", passes)
        if self._names.explain:
            condition = condition._replace(holds=_explained(condition.holds, field), passes=Passes.UNKNOWN)
        patch.conditions.append(condition)

    def _pattern(self, pattern: Field) -> tuple[Test, Operand]:
        check_pattern(pattern)
        variables: list[Field] = []
        mismatch: Callable[..., object] = compile_pattern(with_variables(pattern, variables))

        def holds(value: Json, filled: Values, scope: Scope) -> bool:
            return value is not MISSING and mismatch({"value": value}, scope, filled) is None

        if not variables:
            return holds, Operand(())
        self.compared.append(tree.list_of(tree_part(variable, self._names) for variable in variables))
        return holds, Operand(None, (-len(self.compared),))

    def _list(self, field: Field) -> ListPatch:
        patch = ListPatch()
        self._open_lists += 1
        for entry in field:
            anchors = _anchors(entry.value)
            if type(entry.value) is dict and list(entry.value) == [_DIRECTIVE]:
                patch.directive = _directive(entry)
            elif not anchors and not _is_idle(entry.value):
                patch.entries.append(PlainEntry(self.part(entry, in_item=_chooses_by_variable(entry.value))))
            elif type(entry.value) is not dict:
                raise entry.error("anchors cannot stand in a list of lists")
            elif Anchor.GLOBAL in anchors:
                patch.requirements.append(merge_function(self._map(entry)))
            else:
                patch.edits.append(Edit(self._map(entry, in_item=True), not anchors <= {Anchor.ADD}))
        self._open_lists -= 1
        if patch.edits:
            _refuse_anchors(field, patch.directive)
        return patch


def _rewrite(read: Reader) -> Merge:
    """A scalar of a list entry that is made from the value which it replaces, and so differs from item to item."""

    def merge(_: Values, schema: Schema, scope: Scope, current: Json) -> Json:
        scope.run.replacing(current)
        return merge_value(read_for_patch(read, scope), schema, scope, current)

    return merge


def _replaced(scope: Scope) -> Json:
    return scope.run.memos().replaced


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


def _is_present(value: Json, _: None, scope: Scope) -> bool:
    return value is not MISSING


def _matches_text(value: Json, pattern: str, scope: Scope) -> bool:
    """Scalars are compared as text, so `(enabled): true` holds for the annotation "true" as well."""
    if value is MISSING or type(value) is dict:
        return False
    if type(value) is str and len(pattern) < _LONGEST_NAME and WORD.fullmatch(pattern):
        return value == pattern  # A name that a loop fills in is new each time, and not worth compiling.
    scope.spend(1 + len(pattern) // 4)
    test = scalar_test(pattern)
    return all(map(test, scope.each(value))) if type(value) is list else test(as_text(value))


def _place(field: Field) -> str:
    return "/".join(map(str, field.path[field.path.index("patchStrategicMerge") + 1 :]))


def _noted_as_idle(field: Field) -> Test:
    def note(value: Json, _: None, scope: Scope) -> bool:
        scope.trace.append(f"anchor /{_place(field)} is for validation: in a patch, it and its value change nothing")
        return True

    return note


def _explained(holds: Test, field: Field) -> Test:
    place = _place(field)

    def explained(value: Json, operands: Json, scope: Scope) -> bool:
        held = holds(value, operands, scope)
        found = "no such key" if value is MISSING else shown(value, scope.run.taint)
        verdict = "holds" if held else "does not hold"
        scope.trace.append(f"anchor /{place} {verdict}: wanted {shown(field.value, 0)}, found {found}")
        return held

    return explained
