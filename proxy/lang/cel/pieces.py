"""The pieces of a string that is put together with `+` or `format`, so that each can be hidden or escaped alone."""

from collections.abc import Iterator

from proxy.lang.cel.library.formatting import CLAUSE
from proxy.lang.cel.tree import CelNode, Op, constant


def text_pieces(node: CelNode) -> Iterator[CelNode]:
    """Their values, joined, are the value of the whole."""
    function = node.value[0] if node.op is Op.CALL and node.kind is str else ""
    if function == "+":
        yield from text_pieces(node.parts[0])
        yield from text_pieces(node.parts[1])
    elif function == "format" and _is_plain_format(*node.parts):
        yield from _clauses(node)
    else:
        yield node


def _is_plain_format(template: CelNode, arguments: CelNode) -> bool:
    return template.op is Op.CONST and arguments.op is Op.LIST and not any(arguments.value)


def _clauses(call: CelNode) -> Iterator[CelNode]:
    template, arguments = call.parts[0].value, iter(call.parts[1].parts)
    position = 0
    for clause in CLAUSE.finditer(template):
        yield constant(template[position : clause.start()])
        position = clause.end()
        if clause[0] == "%%":
            yield constant("%")
        elif (
            (argument := next(arguments, None))
            and argument.op is Op.CONST
            and (clause[0], argument.kind) == ("%s", str)
        ):
            yield argument
        else:
            listed = CelNode(Op.LIST, list, (False,), argument) if argument else constant([])
            yield CelNode(Op.CALL, str, call.value, constant(clause[0]), listed)
    yield constant(template[position:])
