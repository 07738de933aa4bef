"""Evaluating one CEL expression."""

from proxy.cli.expressions import lone_scope
from proxy.lang.cel.checker import Declarations
from proxy.lang.cel.compiler import check_expression
from proxy.lang.cel.emitter import generate
from proxy.lang.cel.tree import Node, Op


def evaluate(text, bindings=None, *, scope=None, functions=None, checked=True):
    """The bindings are hidden from the compiler, as a request's data is."""
    names = {name: Node(Op.READ, object, lambda _, value=value: value) for name, value in (bindings or {}).items()}
    return generate(check_expression(text, Declarations(names, functions or {}, objects=True, checked=checked)))(
        scope or lone_scope()
    )
