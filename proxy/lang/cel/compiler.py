"""The way in: text to a checked tree, a tree to a function, and a policy's lazy variables."""

from collections.abc import Callable
from functools import partial
from typing import Final

from proxy.lang.cel.checker import Checker, Declarations
from proxy.lang.cel.emitter import generate
from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.parser import parse
from proxy.lang.cel.tree import CelNode, Op
from proxy.model.run import LazyValue
from proxy.model.scope import Reader

MAX_OPERATIONS: Final = 2500
"""Python compiles a function in one go, with time and memory for each of them. A constant list or map is one."""


def check_expression(text: str, declarations: Declarations) -> CelNode:
    """Raises CompileError. `emitter.generate` makes a function of the result, and cannot fail."""
    node = Checker(declarations).check(parse(text))
    if node.size > MAX_OPERATIONS:
        raise CompileError(f"the expression has more than {MAX_OPERATIONS} operations; split it into variables", 0)
    return node


class Variable(LazyValue):
    """One of a policy's `variables`."""

    def __init__(self, definition: CelNode, make_reader: Callable[[CelNode], Reader] = generate) -> None:
        super().__init__(partial(make_reader, definition), fetches=definition.fetches)
        self.definition = definition

    def reference(self) -> CelNode:
        """What stands for it in other expressions."""
        if self.definition.op is Op.CONST:
            return self.definition
        return CelNode(Op.VARIABLE, self.definition.kind, self, fetches=self.fetches)
