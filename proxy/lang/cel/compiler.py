"""The way in: text to a checked tree, a tree to a function, and a policy's lazy variables."""

from collections.abc import Callable
from functools import cached_property
from typing import Final

from proxy.lang.cel.checker import Checker, Declarations
from proxy.lang.cel.deferred import Deferred
from proxy.lang.cel.emitter import generate
from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.parser import parse
from proxy.lang.cel.tree import CelNode, Op
from proxy.lang.cel.values import Value
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope

MAX_OPERATIONS: Final = 2500
"""Python compiles a function in one go, with time and memory for each of them. A constant list or map is one."""


def check_expression(text: str, declarations: Declarations) -> CelNode:
    """Raises CompileError. `emitter.generate` makes a function of the result, and cannot fail."""
    node = Checker(declarations).check(parse(text))
    if node.size > MAX_OPERATIONS:
        raise CompileError(f"the expression has more than {MAX_OPERATIONS} operations; split it into variables", 0)
    return node


class Variable:
    """Computed when a run first reads it, and remembered in `scope.bindings`.

    Generated code looks there under the Variable itself, where only a value without marks is kept.
    """

    def __init__(self, definition: CelNode, make_reader: Callable[[CelNode], Reader] = generate) -> None:
        self._make_reader = make_reader
        self.definition = definition
        self._fetches = definition.fetches

    @cached_property
    def _read(self) -> Reader:
        return self._make_reader(self.definition)

    def reference(self) -> CelNode:
        """What stands for it in other expressions."""
        if self.definition.op is Op.CONST:
            return self.definition
        return CelNode(Op.VARIABLE, self.definition.kind, self, fetches=self._fetches)

    def compute(self, scope: Scope) -> Value:
        bindings = scope.bindings
        read = self._read
        if read in bindings:
            return bindings[read].read()
        if self._fetches:
            bindings[read] = Deferred(read, scope)
            return bindings[read].read()
        try:
            value = bindings[self] = read(scope)
        except EvaluationError:
            # Otherwise variables that each read the one before twice would take exponential time to fail.
            bindings[read] = Deferred(read, scope)
            raise
        return value


def forget_variables(scope: Scope) -> None:
    """They are computed again when next read. Replies are kept, so the same lookup is not made twice."""
    scope.bindings = {
        key: value for key, value in scope.bindings.items() if type(key) is not Variable and type(value) is not Deferred
    }
