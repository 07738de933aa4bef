"""The calls whose arguments are not values: `has`, the comprehensions, `cel.bind` and the like."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from proxy.lang.cel.containers import NONE
from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.syntax import Form, Syntax
from proxy.lang.cel.tree import CelNode, Fold, Local, Op, constant
from proxy.lang.cel.values import Optional, name_of

if TYPE_CHECKING:
    from proxy.lang.cel.checker import Checker

# After the receiver, `v` is a variable, `t` a test and `r` a result.
_COMPREHENSIONS: Final = {
    ".all": (Fold.ALL, ("vt", "vvt")),
    ".exists": (Fold.EXISTS, ("vt", "vvt")),
    ".exists_one": (Fold.EXISTS_ONE, ("vt", "vvt")),
    ".existsOne": (Fold.EXISTS_ONE, ("vt", "vvt")),
    ".filter": (Fold.LIST, ("vt",)),
    ".map": (Fold.LIST, ("vr", "vtr")),
    ".transformList": (Fold.LIST, ("vvr", "vvtr")),
    ".transformMap": (Fold.MAP, ("vvr", "vvtr")),
    ".transformMapEntry": (Fold.MAP_ENTRIES, ("vvr", "vvtr")),
}
_RESULTS: Final[dict[Fold, type]] = {Fold.LIST: list, Fold.MAP: dict, Fold.MAP_ENTRIES: dict}
_ARITIES: Final = {"has": 1, "cel.bind": 3, ".optMap": 3, ".optFlatMap": 3, ".sortBy": 3}


def expand_macro(checker: "Checker", name: str, arguments: Sequence[Syntax], at: int) -> CelNode | None:
    """None if the name is that of no macro."""
    if name in _COMPREHENSIONS:
        fold, shapes = _COMPREHENSIONS[name]
        for shape in shapes:
            if len(shape) == len(arguments) - 1:
                return _loop(checker, fold, shape, checker.check(arguments[0]), arguments[1:], at)
    elif name in ("math.least", "math.greatest") and len(arguments) > 1:
        return checker.call(
            name, [CelNode(Op.LIST, list, (False,) * len(arguments), *map(checker.check, arguments))], at
        )
    elif name not in _ARITIES:
        return None
    if len(arguments) != _ARITIES.get(name):
        raise CompileError(f"wrong number of arguments for '{name.removeprefix('.')}'", at)
    if name == "has":
        return _has(checker, arguments[0])
    if name == "cel.bind":
        value = checker.check(arguments[1])
        (local,), (body,) = _within(checker, arguments[:1], arguments[2:], value)
        return CelNode(Op.BIND, body.kind, local, value, body)
    receiver = checker.check(arguments[0])
    held = _local(receiver)
    if name == ".sortBy":
        body = checker.call("@sortBy", [held, _loop(checker, Fold.LIST, "vr", held, arguments[1:], at)], at)
    else:
        content = checker.call(".value", [held], at)
        (local,), (result,) = _within(checker, arguments[1:2], arguments[2:], content)
        result = checker.call("optional.of", [result], at) if name == ".optMap" else result
        mapped = CelNode(Op.BIND, result.kind, local, content, result)
        kind = Optional if result.kind is Optional else object
        body = CelNode(Op.CHOOSE, kind, None, checker.call(".hasValue", [held], at), mapped, constant(NONE))
    return CelNode(Op.BIND, body.kind, held.value, receiver, body)


def _has(checker: "Checker", argument: Syntax) -> CelNode:
    if argument.form is not Form.SELECT:
        raise CompileError("has() takes a field selection, such as has(object.spec)", argument.at)
    selection = checker.check(argument)
    if selection.op is Op.FIND:
        return CelNode(Op.HAS, bool, argument.value, selection.parts[0])
    if selection.op is not Op.SELECT or selection.value[-1] != argument.value:
        return constant(True)  # A declared name, such as `variables.x`.
    fields, operand = selection.value[:-1], selection.parts[0]
    return CelNode(Op.HAS, bool, argument.value, CelNode(Op.SELECT, object, fields, operand) if fields else operand)


def _loop(checker: "Checker", fold: Fold, shape: str, source: CelNode, arguments: Sequence[Syntax], at: int) -> CelNode:
    if source.kind not in (list, dict, object):
        raise CompileError(f"a comprehension needs a list or a map, not {name_of(source.kind)}", at)
    count = shape.count("v")
    variables, bodies = _within(checker, arguments[:count], arguments[count:])
    test = bodies[0] if "t" in shape else constant(True)
    result = bodies[-1] if "r" in shape else CelNode(Op.LOCAL, object, variables[0])
    return CelNode(Op.LOOP, _RESULTS.get(fold, bool), (fold, variables), source, test, result)


def _within(
    checker: "Checker", names: Sequence[Syntax], bodies: Sequence[Syntax], value: CelNode | None = None
) -> tuple[list[Local], list[CelNode]]:
    """New variables, and the bodies checked with them in sight."""
    bound: dict[str, CelNode] = {}
    for name in names:
        if name.form is not Form.NAME or name.value in bound:
            raise CompileError("expected a name for the new variable", name.at)
        bound[name.value] = _local(value)
    outer = checker.locals
    checker.locals = outer | bound
    checked = list(map(checker.check, bodies))
    checker.locals = outer
    return [node.value for node in bound.values()], checked


def _local(value: CelNode | None) -> CelNode:
    """A variable that is bound to this value, or without one to each element in turn."""
    if value is None:
        return CelNode(Op.LOCAL, object, Local())
    return CelNode(Op.LOCAL, value.kind, Local(deferred=True), fetches=value.fetches)
