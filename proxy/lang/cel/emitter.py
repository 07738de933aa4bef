"""From tree to a Python function. A CEL error is an EvaluationError, and nothing here catches a Signal but Pending."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from typing import Any, Final

from proxy.lang.cel import containers
from proxy.lang.cel.equality import equal
from proxy.lang.cel.loops import emit_loop
from proxy.lang.cel.overloads import Overload, dispatch
from proxy.lang.cel.tree import CelNode, Local, Op
from proxy.lang.cel.values import Optional, name_of
from proxy.lang.codegen import MAX_DEPTH, Source
from proxy.model.deferred import Deferred
from proxy.model.errors import EvaluationError
from proxy.values.json import MISSING

_INLINE_OVERLOADS: Final = 3
"""So many overloads are tried in the generated code. The rarer ones go through `dispatch`."""
_INLINED_OPERATIONS: Final = 100
"""Of variables' definitions, in one function. Past that, computing them again would cost more than keeping them."""
_PLAIN: Final = frozenset((Op.CONST, Op.OBJECT, Op.SELECT, Op.FIND, Op.HAS, Op.OR_ELSE))
_PURE: Final = _PLAIN | {Op.LOCAL, Op.VARIABLE, Op.NOT, Op.LOGIC, Op.CHOOSE, Op.EQUAL, Op.IN, Op.LIST, Op.LOOP}
_FIELDS_A_LINE: Final = 16
_NO_FIELDS: Final[dict[str, Any]] = {}


def generate(
    node: CelNode,
    free: list[Local] | None = None,
    *,
    boolean: bool = False,
    inline: Collection[object] | None = None,
) -> Callable[..., Any]:
    """A function of the scope and of the `free` variables, which a part of an expression is given.

    With `boolean`, any other result is an error. With `inline`, which comes from `read_once`, those variables and any
    that only picks from the object are computed where they are read, and are not kept. The caller promises that the
    object stays the same throughout the run.
    """
    emitter = CelEmitter(free, inline)
    emitter.line(f"return {emitter.test(node) if boolean else emitter.value(node)}")
    return emitter.build()


def read_once(trees: Iterable[CelNode]) -> Collection[object]:
    """The variables that have one reader among these expressions and the variables that they read."""
    nodes, reads = list(trees), Counter[object]()
    for node in nodes:
        nodes += node.parts
        if node.op is Op.VARIABLE:
            reads[node.value] += 1
            if reads[node.value] == 1:
                nodes.append(node.value.definition)
    return {variable for variable, count in reads.items() if count == 1}


def _made_of(node: CelNode, operations: frozenset[Op]) -> bool:
    """Whether it has only these and `+`."""
    is_allowed = node.value[0] == "+" if node.op is Op.CALL else node.op in operations
    return is_allowed and all(_made_of(part, operations) for part in node.parts)


def _is_field(node: CelNode) -> bool:
    """Whether it is `.?field`."""
    return node.op is Op.FIND and node.parts[1].op is Op.CONST and node.parts[1].kind is str


def _not_boolean(value: object) -> EvaluationError:
    return EvaluationError("expected a bool", f"found {name_of(type(value))}")


class CelEmitter(Source):
    """Each method writes the statements that compute a node, and returns the name that then holds the result."""

    def __init__(self, free: list[Local] | None, inline: Collection[object] | None) -> None:
        self._read_once = inline or ()
        self._inline_room = 0 if inline is None else _INLINED_OPERATIONS
        self._is_part = free is not None
        self.names = {local: f"p{number}" for number, local in enumerate(free or ())}
        super().__init__("scope", *self.names.values())
        self._missing = self.const(MISSING)

    @property
    def may_repeat(self) -> bool:
        """Whether the code that is being written may run once for each element of some loop."""
        return self._is_part or bool(self.names)

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        """The code of a call."""
        return f"{self.const(function)}({', '.join(arguments)})"

    def value(self, node: CelNode) -> str:
        if node.op is Op.CONST:
            return self.const(node.value)
        if node.op is Op.LOCAL:
            name = self.names[node.value]
            return self.assign(f"{name}.read()") if node.value.deferred else name
        if self.depth > MAX_DEPTH:
            free = [local for local in self.names if local in node.locals]
            return self.assign(self.call(generate(node, free), "scope", *(self.names[local] for local in free)))
        return _EMITTERS[node.op](self, node)

    def test(self, node: CelNode) -> str:
        """The name of a result that is known to be a bool."""
        name = self.value(node)
        if node.kind is not bool:
            self.line(f"if {name} is not True and {name} is not False: raise {self.call(_not_boolean, name)}")
        return name

    def _maybe(self, node: CelNode, function: str = "") -> str:
        """What an optional holds, or MISSING. A chain such as `a.?b.?c` makes no Optional on its way.

        A value that is no optional is an error in the name of `function`, or without one stands for itself.
        """
        if node.op is not Op.FIND:
            operand = self.value(node)
            if function:
                return self.assign(self.call(containers.content, self.const(function), operand))
            return self.assign(self.call(containers.unwrap, operand))
        container, key = node.parts
        if _is_field(node):
            return self._fields(node, self._missing)
        chained = container.op is Op.FIND and key.op is Op.CONST
        source = self._maybe(container) if chained else self.value(container)
        name = self.value(key)
        code = self.call(containers.find, source, name)
        if key.kind is str:
            code = f"{source}.get({name}, {self._missing}) if type({source}) is dict else {code}"
        if not chained:
            return self.assign(code)
        self.line(f"if {source} is not {self._missing}: {source} = {code}")
        return source

    def _fields(self, node: CelNode, absent: str) -> str:
        """`a.?b.?c`. Only a map has `get`, and what a map holds on the way is seldom anything else."""
        fields: list[str] = []
        while _is_field(node) and len(fields) < _FIELDS_A_LINE:
            node, key = node.parts
            fields.insert(0, key.value)
        start, result = self._maybe(node) if node.op is Op.FIND else self.value(node), self.variable()
        chain = "".join(f".get({self.const(field)}, {self.const(_NO_FIELDS)})" for field in fields[:-1])
        quick = f"{start}{chain}.get({self.const(fields[-1])}, {absent})"
        slow = self.call(containers.find_fields, start, self.const(fields), absent)
        self.line(f"{'try: ' if chain else ''}{result} = {quick} if type({start}) is dict else {slow}")
        if chain:
            self.line(f"except AttributeError: {result} = {slow}")
        return result

    def _find(self, node: CelNode) -> str:
        return self.assign(self.call(Optional, self._maybe(node)))

    def _or_else(self, node: CelNode) -> str:
        optional, alternative = node.parts
        if node.value and alternative.op is Op.CONST and _is_field(optional):
            return self._fields(optional, self.value(alternative))
        if node.value:
            result = self._maybe(optional)
            absent = f"{result} is {self._missing}"
        else:
            result = self.assign(self.value(optional))
            absent = f"{self.call(containers.unwrap, result)} is {self._missing}"
        with self.block(f"if {absent}"):
            self.line(f"{result} = {self.value(alternative)}")
        return result

    def _variable(self, node: CelNode) -> str:
        definition = node.value.definition
        fits = not self.may_repeat and definition.size <= self._inline_room and not definition.fetches
        if fits and _made_of(definition, _PURE if node.value in self._read_once else _PLAIN):
            self._inline_room -= definition.size
            return self.value(definition)
        variable = self.const(node.value)
        result = self.assign(f"scope.run.variables.get({variable}, {self._missing})")
        self.line(f"if {result} is {self._missing}: {result} = {variable}.compute(scope)")
        return result

    def _select(self, node: CelNode) -> str:
        operand, result = self.value(node.parts[0]), self.variable()
        self.line(f"try: {result} = {operand}{''.join(f'[{self.const(field)}]' for field in node.value)}")
        slow = self.call(containers.select, operand, self.const(node.value))
        self.line(f"except (KeyError, TypeError): {result} = {slow}")
        return result

    def _has(self, node: CelNode) -> str:
        operand, field = self.value(node.parts[0]), self.const(node.value)
        slow = f"{self.call(containers.find, operand, field)} is not {self._missing}"
        return self.assign(f"{field} in {operand} if type({operand}) is dict else {slow}")

    def _call(self, node: CelNode) -> str:
        name, overloads = node.value
        if name.removeprefix(".") == "hasValue" and node.parts[0].op is Op.FIND:
            return self.assign(f"{self._maybe(node.parts[0])} is not {self._missing}")
        arguments = list(map(self.value, node.parts))
        branches: list[str] = []
        for overload in overloads[:_INLINE_OVERLOADS]:
            code = self.call(overload.run, *(["scope"] if overload.scoped else []), *arguments)
            if name == "+" and overload.parameters == (list, list):
                code = f"({code} if {arguments[1]} else {arguments[0]})"  # Most optional lists are absent.
            guard = self._guard(overload, node, arguments)
            if not guard:
                return self.assign(" else ".join([*branches, code]))
            branches.append(f"{code} if {guard}")
        rest = self.call(dispatch, "scope", self.const(name), self.const(overloads[_INLINE_OVERLOADS:]), *arguments)
        return self.assign(" else ".join([*branches, rest]))

    def _guard(self, overload: Overload, node: CelNode, arguments: list[str]) -> str:
        return " and ".join(
            f"type({name}) is {self.const(wanted)}"
            for wanted, part, name in zip(overload.parameters, node.parts, arguments, strict=True)
            if wanted is not object and part.kind is object
        )

    def _logic(self, node: CelNode) -> str:
        """An operand's error counts only if no other operand decides."""
        result = self.variable()
        undecided = f"not {result}" if node.value else result
        error = self.assign("None")
        self.line(f"{result} = {not node.value}")
        for index, operand in enumerate(node.parts):
            with self.block(f"if {undecided}") if index else nullcontext():
                with self.block("try"):
                    self.line(f"{result} = {self.test(operand)}")
                self.keep_error(error)
        self.line(f"if {error} is not None and {undecided}: raise {error}")
        return result

    def keep_error(self, error: str) -> None:
        """Ends a `try` block. The first error is the one to report."""
        self.line(f"except {self.const(EvaluationError)} as caught: {error} = {error} or caught")

    def _choose(self, node: CelNode) -> str:
        condition, chosen, other = node.parts
        result = self.variable()
        with self.block(f"if {self.test(condition)}"):
            self.line(f"{result} = {self.value(chosen)}")
        with self.block("else"):
            self.line(f"{result} = {self.value(other)}")
        return result

    def _equal(self, node: CelNode) -> str:
        left, right = map(self.value, node.parts)
        for side, other in zip(node.parts, (right, left), strict=True):
            if side.kind is bool or (side.op is Op.CONST and side.value is None):
                return self.assign(f"{left} is {right}")
            if side.op is Op.CONST and side.kind is str:
                return self.assign(f"{left} == {right}")
            if side.kind is int and all(part.kind is int for part in node.parts):
                return self.assign(f"{left} == {right}")
            if side.kind is int:
                return self.assign(f"{left} == {right} if type({other}) is int else {self._deep_equal(left, right)}")
        return self.assign(self._deep_equal(left, right))

    def _deep_equal(self, left: str, right: str) -> str:
        return self.call(equal, "scope", left, right)

    def _in(self, node: CelNode) -> str:
        value, container = self.value(node.parts[0]), node.parts[1]
        if container.op is Op.CONST and container.kind is list and all(type(item) is str for item in container.value):
            return self.assign(f"type({value}) is str and {value} in {self.const(frozenset(container.value))}")
        return self.assign(self.call(containers.contains, "scope", self.value(container), value))

    def _list(self, node: CelNode) -> str:
        if not any(node.value):
            return self.assign(f"[{', '.join(list(map(self.value, node.parts)))}]")
        result = self.assign("[]")
        for optional, item in zip(node.value, node.parts, strict=True):
            name = self._maybe(item, "?") if optional else self.value(item)
            self.line(f"if {name} is not {self._missing}: {result}.append({name})")
        return result

    def _map(self, node: CelNode) -> str:
        result = self.assign("{}")
        for optional, key, item in zip(node.value, node.parts[::2], node.parts[1::2], strict=True):
            key_name = self.value(key)
            name = self._maybe(item, "?") if optional else self.value(item)
            self.line(f"if {name} is not {self._missing}: {self.call(containers.put, result, key_name, name)}")
        return result

    def _bind(self, node: CelNode) -> str:
        """The value is computed where the body first reads it, so its error or its lookup counts only there."""
        bound, body = node.parts
        free = [local for local in self.names if local in bound.locals]
        compute = self.const(generate(bound, free))
        self.names[node.value] = self.assign(self.call(Deferred, compute, "scope", *map(self.names.__getitem__, free)))
        result = self.value(body)
        del self.names[node.value]
        return result


_EMITTERS: Final[dict[Op, Callable[[CelEmitter, CelNode], str]]] = {
    Op.READ: lambda emitter, node: emitter.assign(emitter.call(node.value, "scope")),
    Op.OBJECT: lambda emitter, _: emitter.assign("scope.object"),
    Op.VARIABLE: CelEmitter._variable,
    Op.SELECT: CelEmitter._select,
    Op.INDEX: lambda emitter, node: emitter.assign(emitter.call(containers.index, *map(emitter.value, node.parts))),
    Op.FIND: CelEmitter._find,
    Op.HAS: CelEmitter._has,
    Op.OR_ELSE: CelEmitter._or_else,
    Op.CALL: CelEmitter._call,
    Op.NOT: lambda emitter, node: emitter.assign(f"not {emitter.test(node.parts[0])}"),
    Op.LOGIC: CelEmitter._logic,
    Op.CHOOSE: CelEmitter._choose,
    Op.EQUAL: CelEmitter._equal,
    Op.IN: CelEmitter._in,
    Op.LIST: CelEmitter._list,
    Op.MAP: CelEmitter._map,
    Op.LOOP: emit_loop,
    Op.BIND: CelEmitter._bind,
    Op.DYN: lambda emitter, node: emitter.value(node.parts[0]),
}
