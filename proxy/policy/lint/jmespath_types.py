"""Follows a JMESPath expression through the types of its variables."""

from collections.abc import Mapping
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.jmespath.errors import ExpressionError
from proxy.lang.jmespath.syntax import JmesPathNode, parse
from proxy.lang.template.nested import STAND_IN
from proxy.policy.lint.notebook import Notebook
from proxy.schemas.place import NOTHING, UNKNOWN, Place, either, list_of
from proxy.values.json import Json

_ADVICE: Final = 'put a key that has a "." or a "/" in double quotes'
_SAME_AS_FIRST: Final = frozenset({"sort", "sort_by", "reverse"})
_VARIABLES: Final = Place(["any"], "the variables")


def literal_place(value: Json) -> Place:
    """A default such as `|| ''` adds its text to the possible values, and an empty one adds nothing."""
    if type(value) is str:
        return UNKNOWN if STAND_IN in value or "{{" in value else Place([{"literal": value}])
    return UNKNOWN if value and type(value) in (list, dict) else NOTHING


class JmesPathTypes:
    def __init__(self, notebook: Notebook, field: Field, variables: Mapping[str, Place]) -> None:
        self._notebook = notebook
        self._field = field
        self._variables = variables
        self.names_read: set[str] = set()

    def follow(self, text: str, data: Place = _VARIABLES) -> Place:
        """The place of the result. Without `data` the expression starts from the rule's variables."""
        try:
            tree = parse(text)
        except ExpressionError:
            return UNKNOWN  # The compiler refuses it, or only the real values make it valid.
        return self._visit(tree, data)

    def _visit(self, node: JmesPathNode, current: Place) -> Place:
        match node.kind:
            case "current":
                return current
            case "literal":
                return literal_place(node.value)
            case "field" if current is _VARIABLES:
                self.names_read.add(node.value)
                return self._variables.get(node.value, UNKNOWN)
            case "field":
                return self._notebook.member(current, node.value, self._field, _ADVICE)
            case "path" | "pipe":
                for step in node.children:
                    current = self._visit(step, current)
                return current
            case "index":
                return self._notebook.item(current, self._field)
            case "slice":
                return current
            case "flatten":
                item = self._notebook.item(self._visit(node.children[0], current), self._field)
                inner = item.item()
                return list_of(item if inner is None else inner if item.forms == {"items"} else either([item, inner]))
            case "projection" | "filter_projection" | "value_projection":
                return self._project(node, current)
            case "function_expression":
                return self._call(node, current)
        return self._combine(node, [self._visit(child, current) for child in node.children])

    def _project(self, node: JmesPathNode, current: Place) -> Place:
        source, each, *tests = node.children
        whole = self._visit(source, current)
        item = whole.any_member() if node.kind == "value_projection" else self._notebook.item(whole, self._field)
        for test in tests:
            self._visit(test, item)
        return list_of(self._visit(each, item))

    def _call(self, node: JmesPathNode, current: Place) -> Place:
        values = [self._visit(child, current) for child in node.children if child.kind != "expref"]
        item = values[0].item() if values else None
        for child in node.children:
            if child.kind == "expref":
                self._visit(child.children[0], item or UNKNOWN)
        if node.value == "not_null":
            return either(values)
        return values[0] if values and node.value in _SAME_AS_FIRST else UNKNOWN

    def _combine(self, node: JmesPathNode, parts: list[Place]) -> Place:
        if node.kind == "or_expression":
            return either(parts)
        if node.kind == "multi_select_list":
            return list_of(either(parts))
        if node.kind == "comparator":
            left, right = parts
            self._notebook.compare(left, right.parts("literal") if right.forms == {"literal"} else (), self._field)
        return UNKNOWN
