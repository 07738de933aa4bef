"""What stands behind a count or a verdict in an expression, such as the volumes of `length(volumes[?hostPath])`."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Final, NamedTuple

from proxy.documents.fields import Field, FieldError
from proxy.lang.codegen import Source
from proxy.lang.jmespath.analysis import leading_fields
from proxy.lang.jmespath.emitter import ROOT, JmesPathEmitter
from proxy.lang.jmespath.syntax import JmesPathNode, parse
from proxy.lang.template.placeholders import compile_filled
from proxy.lang.template.variables import Names
from proxy.model.errors import EvaluationError, LookupFailed
from proxy.model.scope import Scope
from proxy.rules.places import Places, digest
from proxy.values.json import Json, dig

_MOST_TALLIES: Final = 32
"""For one expression. Each repeats a part of it, so their total size is its square."""
_CURRENT: Final = JmesPathNode("current")
_LENGTH: Final = parse("length(@)")
_KEYS: Final = parse("keys(@)")
_PROJECTIONS: Final = ("projection", "filter_projection", "value_projection")
_OPERATORS: Final = ("function_expression", "comparator", "not_expression", "and_expression", "or_expression")


class _Selection(NamedTuple):
    node: JmesPathNode
    """An expression for the selected items."""
    tested: tuple[tuple[str, ...], ...] = ()
    """The paths in an item that decide whether it is selected."""


class Tally:
    """The items that one filter selects or one `contains` finds, or one `length`."""

    def __init__(self, selection: _Selection, names: Names) -> None:
        source = Source("scope")
        emitter = JmesPathEmitter(source, names.for_placeholder(), source.variable())
        source.line(f"return {emitter.emit_whole(selection.node, ROOT)}")
        self._read = source.build()
        self._tested = selection.tested

    def items(self, scope: Scope, places: Places) -> Iterator[bytes]:
        """Each by its place, and the values in it that the filter tests."""
        try:
            found = self._read(scope)
        except LookupFailed:
            raise
        except EvaluationError:
            return  # It stands in a branch that the expression did not take.
        for item in _flattened(found, scope):
            yield digest(
                places.of_element(item).place, *(places.fingerprint(dig(item, *keys)) for keys in self._tested)
            )


def compile_tallies(expression: str, names: Names) -> Callable[[Places, Scope], list[bytes]]:
    """The items of all of an expression's tallies."""

    def compile_text(text: str) -> Callable[[Places, Scope], list[bytes]]:
        selections = islice(_selections(parse(text)), _MOST_TALLIES) if text else ()
        tallies = [Tally(selection, names.opened()) for selection in selections]
        return lambda places, scope: [
            digest(index, item) for index, tally in enumerate(tallies) for item in tally.items(scope, places)
        ]

    try:
        find = compile_filled(Field(expression), names.opened(), compile_text)
    except FieldError:
        return lambda places, scope: []  # It is text that only looks like an expression.

    def items(places: Places, scope: Scope) -> list[bytes]:
        try:
            return list(find(places, scope))
        except LookupFailed:
            raise
        except EvaluationError:
            return []  # It stands in a variable that the condition did not need.

    return items


def _selections(node: JmesPathNode) -> Iterator[_Selection]:
    parts = node.children
    if node.kind in ("pipe", "path"):
        for index, stage in enumerate(parts):
            for inner in _selections(stage):
                yield inner._replace(node=JmesPathNode(node.kind, (*parts[:index], inner.node)))
            if index and stage == _LENGTH:
                for inner in _holders(parts[index - 1]):
                    yield inner._replace(node=JmesPathNode(node.kind, (*parts[: index - 1], inner.node)))
    elif node.kind in _PROJECTIONS:
        left, right, *test = parts
        yield from _selections(left)
        if test:
            yield _Selection(JmesPathNode(node.kind, (left, _CURRENT, *test)), tuple(_paths(test[0])))
        for inner in _selections(right):
            yield inner._replace(node=JmesPathNode(node.kind, (left, inner.node, *test)))
    elif node.kind == "comparator" and all(part.kind != "literal" for part in parts):
        return  # Of two counts that are compared, either may be of the items that are in order.
    elif node.kind in (*_OPERATORS, "flatten", "multi_select_list"):
        if node.value == "length":
            yield _Selection(node)
            yield from _holders(parts[0])
        elif node.value == "contains" and parts[1].kind == "literal":
            sought = JmesPathNode("comparator", (_CURRENT, parts[1]), "eq")
            yield _Selection(JmesPathNode("filter_projection", (parts[0], _CURRENT, sought)))
        for part in parts:
            yield from _selections(part)


def _holders(counted: JmesPathNode) -> Iterator[_Selection]:
    """A projection drops nulls, so to count `volumes[].hostPath` is to count `volumes[?hostPath]`."""
    if counted.kind == "or_expression":
        yield from _holders(counted.children[0])
    elif counted.kind == "path":
        *start, last = counted.children
        yield from (inner._replace(node=JmesPathNode("path", (*start, inner.node))) for inner in _holders(last))
    elif counted.kind == "projection" and (keys := leading_fields(counted.children[1])):
        left, right = counted.children
        yield _Selection(JmesPathNode("filter_projection", (left, _CURRENT, right)), (keys,))


def _paths(test: JmesPathNode) -> Iterator[tuple[str, ...]]:
    if keys := leading_fields(test):
        yield keys
    elif test.value == "contains" and test.children[:1] == (_KEYS,) and type(test.children[1].value) is str:
        yield (test.children[1].value,)
    elif test.kind in _OPERATORS:
        for part in test.children:
            yield from _paths(part)


def _flattened(value: Json, scope: Scope) -> Iterator[Json]:
    if type(value) is list:
        for item in scope.each(value):
            yield from _flattened(item, scope)
    elif value is not None:
        yield value
