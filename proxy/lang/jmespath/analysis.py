"""What can be told about an expression without running it."""

from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Final

from proxy.lang.jmespath.functions.catalog import FUNCTIONS, types_named
from proxy.lang.jmespath.syntax import JmesPathNode

_KEEP_NULL: Final = frozenset({"current", "field", "index", "slice", "multi_select_list", "multi_select_dict"})
_SHORT_TEXT: Final = 256
_FEW_LEVELS: Final = 16


def walk(node: JmesPathNode) -> Iterator[JmesPathNode]:
    yield node
    for child in node.children:
        yield from walk(child)


def keeps_null(node: JmesPathNode) -> bool:
    """Whether it surely gives null for null, so that a missing key before it may pass for null."""
    return all(map(keeps_null, node.children)) if node.kind == "path" else node.kind in _KEEP_NULL


def may_fail(node: JmesPathNode) -> bool:
    return any(inner.kind == "function_expression" for inner in walk(node))


def may_nest_deeply(node: JmesPathNode) -> bool:
    """Whether it has enough multiselects to wrap a value in many levels, as `[@] | [@] | ...` does."""
    return sum(inner.kind.startswith("multi_select") for inner in walk(node)) > _FEW_LEVELS


def _result(node: JmesPathNode) -> str:
    known = node.kind == "function_expression" and FUNCTIONS.get(node.value)
    return known.result if known else ""


def is_boolean(node: JmesPathNode) -> bool:
    """Whether the value is true, false or null, for which Python's idea of truth is right."""
    if node.kind in ("or_expression", "and_expression"):
        return all(is_boolean(child) for child in node.children)
    return node.kind in ("comparator", "not_expression") or _result(node) == "boolean"


def result_types(node: JmesPathNode) -> frozenset[type] | None:
    """The types that the value may have, where they are known."""
    if node.kind == "literal":
        return frozenset({type(node.value)})
    return types_named("string" if node.kind == "parameter" else _result(node))


def is_list_of_strings(node: JmesPathNode) -> bool:
    """Whether it gives such a list unless it fails. There is nothing to flatten in one, and no null to drop."""
    last = node.children[-1] if node.kind == "path" and node.children else node
    return last.kind == "function_expression" and last.value in ("keys", "split")


def split_off_list(node: JmesPathNode) -> tuple[JmesPathNode, tuple[JmesPathNode, ...]] | None:
    """For `a.b.[c, d]`, the path `a.b` and the members `c` and `d`."""
    *path, last = node.children if node.kind == "path" and node.children else (node,)
    if not path or last.kind != "multi_select_list" or not keeps_null(node):
        return None
    return JmesPathNode("path", tuple(path)), last.children


def _is_small(node: JmesPathNode) -> bool:
    if node.kind == "literal":
        value = node.value
        return len(value) <= _SHORT_TEXT if type(value) is str else not value or type(value) not in (list, dict)
    return is_boolean(node) or _result(node) == "number"


def holds_large_literal(node: JmesPathNode) -> bool:
    """Whether the value may hold a literal, which a projection would repeat for each element."""
    is_written = node.kind in ("literal", "parameter")
    return not _is_small(node) and (is_written or any(map(holds_large_literal, node.children)))


def leading_fields(node: JmesPathNode) -> tuple[str, ...]:
    steps = node.children if node.kind == "path" else (node,)
    return tuple(step.value for step in takewhile(lambda step: step.kind == "field" and type(step.value) is str, steps))


def _source(node: JmesPathNode) -> tuple[str, ...]:
    """The path below which all of the value comes from."""
    if node.kind in ("projection", "filter_projection", "value_projection", "flatten", "pipe", "key_val_pair"):
        return _source(node.children[0])
    if node.kind == "or_expression" and all(map(_is_small, node.children[1:])):
        return _source(node.children[0])
    return leading_fields(node)


def may_repeat(members: tuple[JmesPathNode, ...], at_root: bool) -> bool:
    """Whether two members of a multiselect may hold the same data, which is how a value doubles at each step."""
    sources = sorted(_source(member) for member in members if not _is_small(member))
    # Two variables may be names for one value.
    if at_root and len({source[:1] for source in sources}) > 1:
        return True
    return any(longer[: len(shorter)] == shorter for shorter, longer in pairwise(sources))
