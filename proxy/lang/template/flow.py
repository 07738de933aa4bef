"""Whose text can flow into the result of a JMESPath expression, and the same expression with the author's masked."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Final

from proxy.lang.codegen import Source
from proxy.lang.jmespath import analysis
from proxy.lang.jmespath.emitter import ROOT, JmesPathEmitter, Use
from proxy.lang.jmespath.functions.catalog import FUNCTIONS
from proxy.lang.jmespath.syntax import JmesPathNode
from proxy.lang.template.masking import AUTHORS, Holds, as_one_input, mask, mask_key, or_null, written_by_author
from proxy.lang.template.variables import Names
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader
from proxy.values.json import Json

_Flowing = tuple[Holds, JmesPathNode]
"""What a node's value may hold, and the node that gives it masked."""

_NULL: Final = JmesPathNode("literal")
_ONLY_SELECT: Final = {
    **dict.fromkeys(("lookup", "max_by", "min_by", "sort_by", "split", "trim", "trim_prefix", "truncate"), (1,)),
    **dict.fromkeys(("regex_replace_all", "regex_replace_all_literal"), (0,)),
    "replace": (1, 3),
    "replace_all": (1,),
}
"""The arguments whose text is no part of a function's result."""


class Flow:
    """`of_literal` says what a literal may hold, since a placeholder may have filled it."""

    def __init__(
        self, tree: JmesPathNode, names: Names, of_literal: Callable[[Json], Holds] = written_by_author
    ) -> None:
        self._names, self._of_literal = names, of_literal
        self._inputs: list[JmesPathNode | Reader] = []
        self._stand_ins: dict[str, Callable[[], Reader]] = {}
        self.holds, self._masked = self._visit(tree, None)

    def masked_reader(self) -> Reader:
        return self._compiled(self._masked)

    def input_readers(self) -> list[Reader]:
        nodes = [each for each in self._inputs if isinstance(each, JmesPathNode)]
        of_variables = [each for each in self._inputs if not isinstance(each, JmesPathNode)]
        return [self._compiled_inputs(nodes), *of_variables] if nodes else of_variables

    def check(self, path: tuple[str, ...], use: Use) -> None:
        """The names were checked when the expression itself compiled."""

    def reader(self, path: tuple[str, ...]) -> tuple[Reader, int]:
        return (self._stand_ins[path[0]](), 1) if path and path[0] in self._stand_ins else self._names.reader(path)

    def _compiled_inputs(self, nodes: list[JmesPathNode]) -> Reader:
        """One function reads them all, since a function takes far more memory than an input's code."""
        source = Source("scope")
        source.line("values = []")
        for node in nodes:
            with source.block("try"):
                source.line(f"values.append({self._emit(source, node)})")
            source.line(f"except {source.const(EvaluationError)}: pass")
        source.line(f"return {source.const(as_one_input)}(values)")
        return source.build()

    def _emit(self, source: Source, node: JmesPathNode) -> str:
        return JmesPathEmitter(source, self, source.variable()).emit_whole(node, ROOT)

    def _compiled(self, node: JmesPathNode) -> Reader:
        """A failure gives null."""
        source = Source("scope")
        source.line(f"return {self._emit(source, node)}")
        return or_null(source.build())

    def _stand_in(self, make_reader: Callable[[], Reader]) -> JmesPathNode:
        """A variable under a name that no policy can write."""
        name = f"\ud800{len(self._stand_ins)}"
        self._stand_ins[name] = make_reader
        return JmesPathNode("field", (), name)

    def _visit(self, node: JmesPathNode, current: Holds | None) -> _Flowing:
        """`current` is None where the current value is the rule's variables. There, a node of one author is whole."""
        earlier = len(self._inputs)
        holds, masked = self._visit_parts(node, current)
        # These two kinds have no value apart from their parent's.
        if current is not None or holds.is_mixed or node.kind in ("flatten", "key_val_pair"):
            return holds, masked
        self._inputs[earlier:] = [node] if holds is Holds.REQUESTERS_TEXT else []
        if holds & Holds.PATTERNS:
            return holds, self._stand_in(lambda: AUTHORS.masked_reader(self._compiled(node)))
        return holds, node

    def _visit_parts(self, node: JmesPathNode, current: Holds | None) -> _Flowing:
        match node.kind:
            case "literal":
                return self._of_literal(node.value), node._replace(value=mask(node.value))
            case "comparator" | "not_expression":
                return Holds.NOTHING, node
            case "field" if current is None:
                return self._variable(node)
            case "path" | "pipe" | "projection" | "value_projection" | "filter_projection":
                return self._chain(node, current)
            case "or_expression":
                earlier = [self._alternative(child, current) for child in node.children[:-1]]
                return _joined(node, [*earlier, self._last(node, current)])
            case "and_expression":
                earlier = [(Holds.NOTHING, child) for child in node.children[:-1]]
                return _joined(node, [*earlier, self._last(node, current)])
            case "key_val_pair":
                key = mask_key(node.value)
                holds, masked = self._last(node, current)
                return holds if key == node.value else holds | Holds.PATTERNS, JmesPathNode(node.kind, (masked,), key)
            case "function_expression":
                return self._call(node, current)
            case "multi_select_list" | "multi_select_dict" | "flatten" | "expref":
                return _joined(node, [self._visit(child, current) for child in node.children])
        return Holds.REQUESTERS_TEXT if current is None else current, node

    def _last(self, node: JmesPathNode, current: Holds | None) -> _Flowing:
        return self._visit(node.children[-1], current)

    def _variable(self, node: JmesPathNode) -> _Flowing:
        authorship = self._names.authorship(node.value)
        if authorship is None:
            return Holds.NOTHING, node
        self._inputs += authorship.inputs
        masked = authorship.masked
        return authorship.holds, self._stand_in(lambda: masked) if masked else node

    def _chain(self, node: JmesPathNode, current: Holds | None) -> _Flowing:
        """Each link works on the value of the one before. A filter's condition only selects."""
        links, conditions = (node.children[:2], node.children[2:]) if "projection" in node.kind else (node.children, ())
        if current is None and node.kind == "pipe" and links[0].kind == "current":
            links = links[1:]
        fields = len(analysis.leading_fields(node))
        if current is None and 1 < fields < len(links):
            links = (JmesPathNode("path", links[:fields]), *links[fields:])
        masked = []
        for link in links:
            current, rewritten = self._visit(link, current)
            masked.append(rewritten)
        return Holds.REQUESTERS_TEXT if current is None else current, node._replace(children=(*masked, *conditions))

    def _alternative(self, node: JmesPathNode, current: Holds | None) -> _Flowing:
        """An empty value before `||` is no input."""
        flowing = self._visit(node, current)
        if self._inputs and self._inputs[-1] is node:
            self._inputs[-1] = JmesPathNode("or_expression", (node, _NULL))
        return flowing

    def _call(self, node: JmesPathNode, current: Holds | None) -> _Flowing:
        if node.value in FUNCTIONS and FUNCTIONS[node.value].result in ("boolean", "number"):
            return Holds.NOTHING, node
        if node.value == "map" and len(node.children) == 2:
            of_items, items = self._last(node, current)
            holds, body = self._visit(node.children[0], of_items)
            return holds, node._replace(children=(body, items))
        selecting = _ONLY_SELECT.get(node.value, ())
        arguments = [
            (Holds.NOTHING, child) if index in selecting else self._visit(child, current)
            for index, child in enumerate(node.children)
        ]
        return _joined(node, arguments)


def _joined(node: JmesPathNode, children: Sequence[_Flowing]) -> _Flowing:
    holds = reduce(or_, (holds for holds, _ in children), Holds.NOTHING)
    return holds, node._replace(children=tuple(masked for _, masked in children))
