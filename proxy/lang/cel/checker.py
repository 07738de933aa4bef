"""From syntax to tree: resolves names, expands macros, picks overloads and computes what is constant.

Types are known only by their outermost class. That is enough to refuse `size(1)` and to spare most checks at run time.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final, NamedTuple

from proxy.lang.cel.containers import put
from proxy.lang.cel.errors import CompileError, Undeclared, Unsupported
from proxy.lang.cel.library.standard import FUNCTIONS, TYPES
from proxy.lang.cel.macros import expand_macro
from proxy.lang.cel.overloads import Overload
from proxy.lang.cel.syntax import Form, Syntax
from proxy.lang.cel.tree import CelNode, Op, constant
from proxy.lang.cel.values import Optional, Value, describe_call, name_of
from proxy.model.errors import EvaluationError
from proxy.values.go.regex import compile_regex
from proxy.values.json import EMPTY
from proxy.values.suggest import suggestion

Binder = Callable[[list[CelNode]], Sequence[Overload]]
"""Gives the overloads for one call, whose arguments it may inspect and replace."""

_REGEX_FUNCTIONS: Final = ("matches", ".matches", ".find", ".findAll")
_LONGEST_FOLDED: Final = 4096
_PATCH_FIELDS: Final = ("op", "path", "from", "value")


class Declarations(NamedTuple):
    """What an expression may use besides the standard libraries."""

    names: Mapping[str, CelNode] = EMPTY
    """A name may hold dots, and the longest one wins."""
    functions: Mapping[str, Sequence[Overload] | Binder] = EMPTY
    unsupported: Mapping[str, str] = EMPTY
    """Names and functions that exist elsewhere, each with why it does not here."""
    objects: bool = False
    """Whether `Object{}` and `JSONPatch{}` can be made."""
    checked: bool = True
    """If not, an undeclared name is an error only when it runs, as the specification has it for a bare expression."""


class Checker:
    def __init__(self, declarations: Declarations) -> None:
        self._declared = declarations
        self.locals: dict[str, CelNode] = {}

    def check(self, syntax: Syntax) -> CelNode:
        form = syntax.form
        if form is Form.LITERAL:
            return constant(syntax.value)
        try:
            if form in (Form.NAME, Form.SELECT) and (named := self._named(syntax)):
                return named
            if form in (Form.CALL, Form.METHOD):
                name, arguments = self._callee(syntax)
                expanded = expand_macro(self, name, arguments, syntax.at)
                return expanded or self.call(name, list(map(self.check, arguments)), syntax.at)
        except Undeclared as error:
            if self._declared.checked:
                raise
            return CelNode(Op.READ, object, partial(_fail, error.message))
        owner = syntax.parts[0].dotted if form is Form.TRY_SELECT else ""
        if owner and owner not in self.locals and (declared := self._declared.names.get(f"{owner}.{syntax.value}")):
            return self.call("optional.of", [declared], syntax.at)
        parts = list(map(self.check, syntax.parts))
        if form is Form.SELECT:
            return _select(parts[0], syntax.value, syntax.at)
        if form is Form.TRY_SELECT:
            return CelNode(Op.FIND, Optional, None, parts[0], constant(syntax.value))
        if form is Form.LIST:
            if _all_constant(parts) and not any(syntax.value):
                return constant([part.value for part in parts])
            return CelNode(Op.LIST, list, syntax.value, *parts)
        return _map(self._struct_optionals(syntax) if form is Form.STRUCT else syntax.value, parts)

    def _named(self, syntax: Syntax) -> CelNode | None:
        """What a name or a dotted name stands for. None if it is a field of something shorter."""
        name = syntax.dotted
        root = name.partition(".")[0]
        if not name or root in self.locals:
            return self.locals.get(name)
        names = self._declared.names
        if found := names.get(name) or TYPES.get(name):
            return found
        self._refuse_unsupported(name, syntax.at)
        is_group = root not in names and any(each.startswith(f"{root}.") and each.count(".") == 1 for each in names)
        if name == root or (is_group and name.count(".") == 1):
            hint = suggestion(name, [*self.locals, *names])
            raise Undeclared(f"undeclared reference to '{name}'{hint}", syntax.at - len(name) + len(syntax.value))
        return None

    def _refuse_unsupported(self, name: str, at: int) -> None:
        if reason := self._declared.unsupported.get(name):
            raise Unsupported(f"'{name}' is not supported: {reason}", at)

    def _callee(self, syntax: Syntax) -> tuple[str, Sequence[Syntax]]:
        if syntax.form is Form.CALL:
            return syntax.value, syntax.parts
        if prefix := syntax.parts[0].dotted:
            name = f"{prefix}.{syntax.value}"
            self._refuse_unsupported(name, syntax.at)
            if name in FUNCTIONS or name in self._declared.functions or name == "cel.bind":
                return name, syntax.parts[1:]
            if prefix not in self.locals and prefix not in self._declared.names and self._is_library(prefix):
                raise self._unknown_function(name, syntax.at)
        return f".{syntax.value}", syntax.parts

    def _is_library(self, prefix: str) -> bool:
        return "." not in prefix and any(name.startswith(f"{prefix}.") for name in self._function_names())

    def _function_names(self) -> list[str]:
        return [*FUNCTIONS, *self._declared.functions]

    def _unknown_function(self, name: str, at: int) -> CompileError:
        shown = name.removeprefix(".")
        known = [each.removeprefix(".") for each in self._function_names()]
        if shown in known:
            return CompileError(f"'{shown}' is {'not a method' if name != shown else 'a method'}", at)
        return Undeclared(f"unknown function '{shown}'{suggestion(shown, known)}", at)

    def call(self, name: str, arguments: list[CelNode], at: int) -> CelNode:
        if special := _special_form(name, arguments):
            return special
        self._refuse_unsupported(name, at)
        declared = self._declared.functions.get(name, ())
        overloads = [*FUNCTIONS.get(name, ()), *(declared(arguments) if callable(declared) else declared)]
        if not overloads:
            raise self._unknown_function(name, at)
        kinds = [argument.kind for argument in arguments]
        fitting = [overload for overload in overloads if overload.may_take(kinds)]
        shown = name.removeprefix(".")
        if not fitting:
            raise CompileError(f"found no overload for {describe_call(shown, kinds)}", at)
        if name in _REGEX_FUNCTIONS and arguments[1].op is Op.CONST:
            try:
                compile_regex(arguments[1].value.encode())
            except ValueError as error:
                raise CompileError(f"invalid regular expression: {error}", at) from None
        if _all_constant(arguments) and (folded := _fold(name, fitting[0], [each.value for each in arguments])):
            return folded
        results = {overload.returns for overload in fitting}
        kind = results.pop() if len(results) == 1 else object
        return CelNode(Op.CALL, kind, (shown, fitting), *arguments, fetches=any(each.fetches for each in fitting))

    def _struct_optionals(self, syntax: Syntax) -> tuple[bool, ...]:
        """Checks the type and fields of `Type{...}`, which is a map from here on."""
        name, optionals = syntax.value
        if not self._declared.objects or not (name == "JSONPatch" or name.partition(".")[0] == "Object"):
            raise CompileError(f"unknown type '{name}'", syntax.at)
        for field in syntax.parts[::2]:
            if name == "JSONPatch" and field.value not in _PATCH_FIELDS:
                hint = suggestion(field.value, _PATCH_FIELDS)
                raise CompileError(f"JSONPatch has no field '{field.value}'{hint}", field.at)
        return tuple(optionals)


def _fail(message: str, _: object) -> None:
    raise EvaluationError(message)


def _special_form(name: str, arguments: list[CelNode]) -> CelNode | None:
    """The operators and functions that are not a plain call on the values of all their arguments."""
    match name, arguments:
        case "&&" | "||", _:
            return CelNode(Op.LOGIC, bool, name == "||", *arguments)
        case "?:", [_, chosen, other]:
            return CelNode(Op.CHOOSE, chosen.kind if chosen.kind is other.kind else object, None, *arguments)
        case "!", _:
            return CelNode(Op.NOT, bool, None, *arguments)
        case "==", _:
            return CelNode(Op.EQUAL, bool, None, *arguments)
        case "!=", _:
            return CelNode(Op.NOT, bool, None, CelNode(Op.EQUAL, bool, None, *arguments))
        case "in", _:
            return CelNode(Op.IN, bool, None, *arguments)
        case "[]", [container, _] if container.kind is not Optional:
            return CelNode(Op.INDEX, object, None, *arguments)
        case "[]" | "[?]", _:
            return CelNode(Op.FIND, Optional, None, *arguments)
        case ".orValue", [_, _]:
            return CelNode(Op.OR_ELSE, object, True, *arguments)
        case ".or", [_, _]:
            return CelNode(Op.OR_ELSE, object, False, *arguments)
        case "dyn", [_]:
            return CelNode(Op.DYN, object, None, *arguments)
    return None


def _select(operand: CelNode, field: str, at: int) -> CelNode:
    if operand.kind is Optional:
        return CelNode(Op.FIND, Optional, None, operand, constant(field))
    if operand.kind not in (dict, object):
        raise CompileError(f"a value of type {name_of(operand.kind)} has no fields", at)
    if operand.op is Op.SELECT:
        return CelNode(Op.SELECT, object, (*operand.value, field), *operand.parts)
    return CelNode(Op.SELECT, object, (field,), operand)


def _map(optionals: tuple[bool, ...], parts: list[CelNode]) -> CelNode:
    if _all_constant(parts) and not any(optionals):
        entries: dict[Value, Value] = {}
        try:
            for key, value in zip(parts[::2], parts[1::2], strict=True):
                put(entries, key.value, value.value)
            return constant(entries)
        except EvaluationError:
            pass  # It fails again when it runs, where `||` may absorb it.
    return CelNode(Op.MAP, dict, optionals, *parts)


def _all_constant(nodes: list[CelNode]) -> bool:
    return all(node.op is Op.CONST for node in nodes)


def _fold(name: str, overload: Overload, values: list[Value]) -> CelNode | None:
    if name == "+" and type(values[0]) in (str, list) and sum(map(len, values)) <= _LONGEST_FOLDED:
        return constant(values[0] + values[1])
    try:
        return None if overload.scoped else constant(overload.run(*values))
    except EvaluationError:
        return None
