"""Follows a CEL expression through the types of its variables."""

from collections.abc import Mapping, Sequence
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.parser import parse
from proxy.lang.cel.syntax import Form, Syntax
from proxy.lang.cel.values import UInt, name_of
from proxy.lang.template.nested import STAND_IN
from proxy.policy.lint.jmespath_types import literal_place
from proxy.policy.lint.notebook import Notebook, Topic, described, quoted
from proxy.policy.lint.trees import follow_pointer
from proxy.schemas.place import NOTHING, UNKNOWN, Place, either, list_of

Bindings = Mapping[str, Place]

_ADVICE: Final = 'write a key that has a "." or a "/" as [\'acme.io/key\']'
_TESTING_LOOPS: Final = frozenset({"all", "exists", "exists_one", "existsOne"})
_KEEPING_LOOPS: Final = frozenset({"filter", "sortBy"})
_PAIRED_LOOPS: Final = frozenset({"transformList", "transformMap", "transformMapEntry"})
_TEXT_TESTS: Final = frozenset({"startsWith", "endsWith", "contains"})
_SAME_AS_RECEIVER: Final = frozenset({"value", "distinct", "slice", "reverse", "sort"})
_LITERALS_OF: Final[Mapping[str, tuple[type, ...]]] = {
    **dict.fromkeys(("string", "enum", "quantity"), (str,)),
    "boolean": (bool,),
    "integer": (int, float, UInt),
}


class CelTypes:
    """`patched` is the place of the object that `Object{}` and `JSONPatch{}` are applied to."""

    def __init__(self, notebook: Notebook, field: Field, patched: Place) -> None:
        self._notebook = notebook
        self._field = field
        self._patched = patched
        self.names_read: set[str] = set()
        """With `variables.x` as one name."""

    def follow(self, names: Bindings) -> Place:
        try:
            tree = parse(self._field.text())
        except CompileError:
            return UNKNOWN  # The compiler refuses it.
        return self._visit(tree, names)

    def _visit(self, node: Syntax, names: Bindings) -> Place:
        match node.form:
            case Form.LITERAL:
                return literal_place(node.value)
            case Form.NAME:
                self.names_read.add(node.value)
                return names.get(node.value, UNKNOWN)
            case Form.SELECT | Form.TRY_SELECT if node.parts[0].dotted == "variables":
                self.names_read.add(f"variables.{node.value}")
                return names.get(f"variables.{node.value}", UNKNOWN)
            case Form.SELECT | Form.TRY_SELECT:
                return self._notebook.member(self._visit(node.parts[0], names), node.value, self._field, _ADVICE)
            case Form.METHOD:
                return self._method(node, names)
            case Form.STRUCT:
                return self._struct(node, names)
        parts = [self._visit(part, names) for part in node.parts]
        if node.form is Form.CALL:
            return self._call(node, parts)
        if not parts:
            return NOTHING
        return list_of(either(parts)) if node.form is Form.LIST else UNKNOWN

    def _call(self, node: Syntax, parts: Sequence[Place]) -> Place:
        match node.value, parts:
            case "+", [left, right] if left.forms | right.forms <= {"items"}:
                return either(parts)
            case "?:", [_, *branches]:
                return either(branches)
            case "dyn", [value]:
                return value
            case "[]" | "[?]", [container, _]:
                key = node.parts[1]
                if key.form is Form.LITERAL and type(key.value) is str:
                    return self._notebook.member(container, key.value, self._field)
                return container.item() or container.any_member()
            case "==" | "!=", [left, right]:
                self._compare(left, node.parts[1:])
                self._compare(right, node.parts[:1])
            case "in", [value, container]:
                key, listed = node.parts
                self._compare(value, listed.parts if listed.form is Form.LIST else ())
                if key.form is Form.LITERAL and type(key.value) is str and container.forms == {"fields"}:
                    self._notebook.member(container, key.value, self._field)
        return UNKNOWN

    def _compare(self, place: Place, others: Sequence[Syntax]) -> None:
        literals = [each.value for each in others if each.form is Form.LITERAL and each.value is not None]
        self._notebook.compare(place, literals, self._field)
        self._check_no_wildcard(place, others)
        if len(place.options) == 1 and place.forms <= {*_LITERALS_OF}:
            [form] = place.forms
            for value in literals:
                if type(value) not in _LITERALS_OF[form]:
                    message = f"{place.label} is {described(place)}, so it never equals a CEL {name_of(type(value))}"
                    self._notebook.warn(Topic.VALUE, self._field, message)

    def _check_no_wildcard(self, place: Place, others: Sequence[Syntax]) -> None:
        """A host or a verb may hold a real `*`, and an image cannot."""
        is_image = place.forms == {"string"} and place.label.endswith("[].image")
        for other in others if is_image else ():
            if other.form is Form.LITERAL and type(other.value) is str and "*" in other.value:
                message = f"the * in {quoted(other.value)} is no wildcard in CEL, and no image has one"
                self._notebook.warn(Topic.VALUE, self._field, message)

    def _method(self, node: Syntax, names: Bindings) -> Place:
        receiver, *arguments = node.parts
        name = node.value
        if name == "bind" and receiver.dotted == "cel" and len(arguments) == 3:
            variable, value, body = arguments
            return self._visit(body, {**names, variable.dotted: self._visit(value, names)})
        whole = self._visit(receiver, names)
        if name in ("optMap", "optFlatMap") and len(arguments) == 2:
            variable, body = arguments
            return self._visit(body, {**names, variable.dotted: whole})
        if name in (*_TESTING_LOOPS, *_KEEPING_LOOPS, *_PAIRED_LOOPS, "map") and len(arguments) > 1:
            return self._loop(name, whole, arguments, names)
        values = [self._visit(argument, names) for argument in arguments]
        if name in _TEXT_TESTS:
            self._check_no_wildcard(whole, arguments)
        if name in ("orValue", "or"):
            return either([whole, *values])
        if name in ("first", "last"):
            return whole.item() or UNKNOWN
        return whole if name in _SAME_AS_RECEIVER else UNKNOWN

    def _loop(self, name: str, whole: Place, arguments: Sequence[Syntax], names: Bindings) -> Place:
        self._notebook.spend(len(names))
        is_paired = name in _PAIRED_LOOPS or (name in _TESTING_LOOPS and len(arguments) == 3)
        # With one variable a loop over a map gives its keys.
        item = whole.item() if whole.forms <= {"items"} else whole.any_member() if is_paired else None
        bound = {variable.dotted: UNKNOWN for variable in arguments[:is_paired]}
        bound[arguments[is_paired].dotted] = item or UNKNOWN
        results = [self._visit(body, {**names, **bound}) for body in arguments[1 + is_paired :]]
        if name in _KEEPING_LOOPS:
            return list_of(item or UNKNOWN)
        return list_of(results[-1]) if results and name in ("map", "transformList") else UNKNOWN

    def _struct(self, node: Syntax, names: Bindings, place: Place | None = None) -> Place:
        """`place` is given where the struct is the value of another's field. Otherwise its type's name tells it."""
        type_name, _ = node.value
        entries = {key.value: value for key, value in zip(node.parts[::2], node.parts[1::2], strict=True)}
        if type_name == "JSONPatch":
            for pointer in filter(None, map(entries.get, ("path", "from"))):
                follow_pointer(self._notebook, _written_text(pointer), self._patched, self._field)
            place = UNKNOWN
        elif place is None:
            place = self._patched
            for step in type_name.split(".")[1:]:
                place = place.field(step) or UNKNOWN
                place = place.item() or place
        for key, value in entries.items():
            inner = self._notebook.member(place, key, self._field)
            for part in value.parts if value.form is Form.LIST else [value]:
                if part.form is Form.STRUCT:
                    self._struct(part, names, inner.item() or inner)
                else:
                    self._visit(part, names)
        return UNKNOWN


def _written_text(node: Syntax) -> str:
    """A string that is joined with `+`, with STAND_IN for each part that is computed."""
    if node.form is Form.CALL and node.value == "+":
        return "".join(map(_written_text, node.parts))
    return node.value if node.form is Form.LITERAL and type(node.value) is str else STAND_IN
