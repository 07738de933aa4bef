"""Writes the Python statements for an expression's tree.

Each method takes the name that holds the current value, and gives the name that holds the result. It never assigns
to a name that it was given. Every value from the expression goes through `Source.const`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from itertools import takewhile
from typing import Any, Final, Protocol

from proxy.lang.codegen import MAX_DEPTH, Source
from proxy.lang.inline import InlineReader
from proxy.lang.jmespath import analysis
from proxy.lang.jmespath.errors import ExpressionError, FunctionError
from proxy.lang.jmespath.functions.catalog import EXPRESSION, Function, find_function
from proxy.lang.jmespath.runtime import NUMBERS, equal, flattened, follow, unknown_key, without_nulls
from proxy.lang.jmespath.syntax import JmesPathNode, Parameter
from proxy.model.build_budget import Budget
from proxy.model.errors import EvaluationError
from proxy.model.scope import SPEND_SOURCE, Reader, Scope
from proxy.values.json import MISSING, Json

ROOT: Final = "None"
"""Stands for the current value while that is the scope's variables, which are read one by one."""

_ORDERINGS: Final = {"lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_FIELDS_A_LINE: Final = 16
_LONGEST_UNCOUNTED: Final = 256
"""Of a text that a function makes only once in an evaluation."""
_SHORT_LIST: Final = 64
_NO_LIST_OR_NULL: Final = frozenset({list, type(None)}).isdisjoint
_SIZED: Final = frozenset({str, list, dict})


class Use(Enum):
    """What an expression makes of a variable that does not exist."""

    REQUIRED = auto()
    OPTIONAL = auto()
    FALLBACK = auto()
    """The name alone ends a chain of `||`, where authors write `false` or `"none"` and mean a literal."""


class Roots(Protocol):
    def check(self, path: tuple[str, ...], use: Use) -> None:
        """Raises UnknownVariable."""

    def reader(self, path: tuple[str, ...]) -> tuple[Reader, int]:
        """A reader for the start of a path, and how many names it covers. It gives MISSING for an unknown variable."""


class Absent(Enum):
    """What a missing key does. Only a plain path, or the end of an `&&`, passes it on to its parent."""

    RAISES = auto()
    IS_NULL = auto()
    IS_MARKED = auto()


class JmesPathEmitter:
    def __init__(self, source: Source, roots: Roots | None, budget: str) -> None:
        self._source = source
        self._roots = roots
        self._budget = budget
        self._forgiving = False
        self._repeats = False
        """Whether the code that is being written may run many times in one evaluation."""
        self._likely_maps: set[str] = set()
        """The names of variables and of the items of projections, whose fields are read without a check of type."""
        self._line = source.line
        self._const = source.const
        self._block = source.block

    def emit_whole(self, tree: JmesPathNode, current: str, *, missing_is_null: bool = False) -> str:
        with self._source.declaring(self._budget):
            if missing_is_null and tree.kind in ("field", "path"):
                result = self._path(tree, current, Absent.IS_NULL, Use.REQUIRED)
            else:
                result = self.emit(tree, current, Absent.RAISES)
            if analysis.may_nest_deeply(tree):
                self._charge(result)
        return result

    def emit(self, node: JmesPathNode, current: str, absent: Absent = Absent.IS_NULL) -> str:
        if self._source.depth > MAX_DEPTH and node.children:
            function = self._const(self._function(node, current, absent))
            return self._assign(f"{function}({current}, scope, {self._budget})")
        match node.kind:
            case "literal":
                return self._const(node.value)
            case "parameter":
                return self._text(node.value)
            case "current":
                if current == ROOT:
                    current, _, _ = self._read_root(())
                return current
            case "field" | "path":
                return self._path(node, current, absent)
            case "index" | "slice":
                return self._subscript(node.value, self._value(current))
            case "pipe":
                for stage in node.children:
                    current = self.emit(stage, current)
                return current
            case "or_expression" | "and_expression":
                return self._logic(node, current, absent)
            case "not_expression":
                return self._assign(f"not {self._test(node.children[0], current)}")
            case "comparator":
                return self._assign(self._comparison(node, current))
            case "multi_select_list" | "multi_select_dict":
                return self._multiselect(node, current)
            case "projection" | "filter_projection" | "value_projection":
                return self._projection(node, current)
            case "function_expression":
                return self._call(node, current)
        raise ExpressionError("an expression with & can only be an argument of map, sort_by, min_by or max_by")

    def _assign(self, code: str) -> str:
        name = self._source.variable()
        self._line(f"{name} = {code}")
        return name

    def _text(self, text: str | Parameter) -> str:
        if isinstance(text, Parameter):
            return self._assign(f"scope.run.texts[{self._const(text.number)}]")
        return self._const(text)

    def _value(self, current: str) -> str:
        return self.emit(JmesPathNode("current"), current)

    def _function(self, node: JmesPathNode, current: str, absent: Absent) -> Callable[..., Json]:
        source = Source("data", "scope", "budget")
        emitter = JmesPathEmitter(source, self._roots, "budget")
        emitter._forgiving, emitter._repeats = self._forgiving, True
        source.line(f"return {emitter.emit(node, ROOT if current == ROOT else 'data', absent)}")
        return source.build()

    def _charge(self, value: str) -> None:
        self._line(f"{self._budget} = {self._budget} or {self._const(Budget)}()")
        self._line(f"{self._budget}.charge({value}, scope)")

    def _read_root(self, names: tuple[str, ...]) -> tuple[str, int, bool]:
        """The name of the value, how many of the names it covers, and whether it may be MISSING."""
        assert self._roots is not None
        read, used = self._roots.reader(names)
        if isinstance(read, InlineReader):
            self._likely_maps.add(value := read.emit(self._source))
            return value, used, False
        return self._assign(f"{self._const(_unforgivable(read) if self._forgiving else read)}(scope)"), used, True

    def _path(self, node: JmesPathNode, current: str, absent: Absent, use: Use = Use.OPTIONAL) -> str:
        steps = node.children or (node,)
        inner = absent
        if absent is Absent.IS_NULL and not all(map(analysis.keeps_null, steps[1:])):
            inner = Absent.IS_MARKED
        missing = self._const(MISSING)
        names = analysis.leading_fields(node) if current == ROOT else ()
        if (
            current == ROOT
            and names in ((), ("request",))
            and any(step.kind == "field" for step in steps[len(names) :][:1])
        ):
            raise ExpressionError("a parameter cannot name a variable, or a member of the request")
        if names:
            assert self._roots is not None
            self._roots.check(names, Use.REQUIRED if absent is Absent.RAISES else use)
            current, used, may_be_missing = self._read_root(names)
            steps = steps[used:]
            if may_be_missing and inner is Absent.RAISES:
                self._line(f"if {current} is {missing}: {self._const(unknown_key)}({self._const(names[used - 1])})")
            elif may_be_missing and inner is Absent.IS_NULL and not (steps and steps[0].kind == "field"):
                self._line(f"if {current} is {missing}: {current} = None")
        if inner is not Absent.IS_MARKED and current != ROOT:
            fields = list(takewhile(lambda step: step.kind == "field", steps))
            if len(fields) > 1 or (fields and current in self._likely_maps):
                read = self._fields if inner is Absent.IS_NULL else self._required_fields
                current, steps = read(fields, current), steps[len(fields) :]
        for step in steps:
            if inner is Absent.IS_MARKED and current != ROOT:
                result = self._assign(missing)
                with self._block(f"if {current} is not {missing}"):
                    self._line(f"{result} = {self._step(step, current, inner)}")
                current = result
            else:
                current = self._step(step, current, inner)
        return current if inner is absent else self._assign(f"None if {current} is {missing} else {current}")

    def _fields(self, fields: list[JmesPathNode], current: str) -> str:
        """Only a map has `get`, and a path seldom meets anything else, so its steps need no checks of type."""
        result, nothing = self._source.variable(), self._const({})
        for start in range(0, len(fields), _FIELDS_A_LINE):
            *inner, last = (self._text(field.value) for field in fields[start : start + _FIELDS_A_LINE])
            chain = "".join(f".get({key}, {nothing})" for key in inner)
            self._line(f"try: {result} = {current}{chain}.get({last})")
            self._line(f"except AttributeError: {result} = None")
            current = result
        return result

    def _required_fields(self, fields: list[JmesPathNode], current: str) -> str:
        """Only a map can be indexed by a string. `follow` says why a path ends early."""
        missing = self._const(MISSING)
        for start in range(0, len(fields), _FIELDS_A_LINE):
            result = self._source.variable()
            keys = [self._text(field.value) for field in fields[start : start + _FIELDS_A_LINE]]
            self._line(f"try: {result} = {current}[{']['.join(keys)}]")
            self._line(f"except (KeyError, TypeError): {result} = {missing}")
            self._line(f"if {result} is {missing}: {result} = {self._const(follow)}({current}, {', '.join(keys)})")
            current = result
        return current

    def _step(self, step: JmesPathNode, current: str, absent: Absent) -> str:
        if step.kind != "field":
            return self.emit(step, current, absent)
        key = self._text(step.value)
        if absent is Absent.RAISES:
            read = f"({current}[{key}] if {key} in {current} else {self._const(unknown_key)}({key}))"
        elif absent is Absent.IS_MARKED:
            read = f"{current}.get({key}, {self._const(MISSING)})"
        else:
            read = f"{current}.get({key})"
        return self._assign(f"{read} if type({current}) is dict else None")

    def _subscript(self, where: int | slice, current: str) -> str:
        test = f"type({current}) is list"
        if isinstance(where, int):
            test += f" and len({current}) > {self._const(where if where >= 0 else -where - 1)}"
        return self._assign(f"{current}[{self._const(where)}] if {test} else None")

    def _truth(self, value: str, boolean: bool) -> str:
        return value if boolean else f"({value} or ({value} is not None and type({value}) in {self._const(NUMBERS)}))"

    def _test(self, node: JmesPathNode, current: str) -> str:
        return self._truth(self.emit(node, current), analysis.is_boolean(node))

    def _logic(self, node: JmesPathNode, current: str, absent: Absent) -> str:
        first, *others = node.children
        conjunction = node.kind == "and_expression"
        result = self._assign(self.emit(first, current))
        boolean = analysis.is_boolean(first)
        for position, operand in enumerate(others, 1):
            with self._block(f"if {'' if conjunction else 'not '}{self._truth(result, boolean)}"):
                is_last = position == len(others)
                if is_last and not conjunction and operand.kind == "field":
                    value = self._path(operand, current, Absent.IS_NULL, Use.FALLBACK)
                else:
                    value = self.emit(operand, current, absent if is_last and conjunction else Absent.IS_NULL)
                self._line(f"{result} = {value}")
            boolean = boolean and analysis.is_boolean(operand)
        return result

    def _comparison(self, node: JmesPathNode, current: str) -> str:
        left, right = (self.emit(child, current) for child in node.children)
        if node.value in _ORDERINGS:
            numbers = self._const(NUMBERS)
            comparable = f"type({left}) in {numbers} and type({right}) in {numbers}"
            return f"{left} {_ORDERINGS[node.value]} {right} if {comparable} else None"
        literals = [child.value for child in node.children if child.kind == "literal"]
        literals += ["" for child in node.children if child.kind == "parameter"]
        if any(value is None or type(value) is bool for value in literals):
            same = f"{left} is {right}"
        elif any(type(value) is str or not value or (type(value) in NUMBERS and value != 1) for value in literals):
            same = f"{left} == {right}"
            if 0 in literals:
                same += f" and {left} is not False and {right} is not False"
        else:
            same = f"{self._const(equal)}({left}, {right}, scope)"
        return same if node.value == "eq" else f"not ({same})"

    def _multiselect(self, node: JmesPathNode, current: str) -> str:
        result = self._assign("None")
        with self._block("if True" if current == ROOT else f"if {current} is not None"):
            if node.kind == "multi_select_list":
                members = node.children
                self._line(f"{result} = [{', '.join([self.emit(member, current) for member in members])}]")
            else:
                members = tuple(pair.children[0] for pair in node.children)
                pairs = [f"{self._const(pair.value)}: {self.emit(pair.children[0], current)}" for pair in node.children]
                self._line(f"{result} = {{{', '.join(pairs)}}}")
            if analysis.may_repeat(members, current == ROOT):
                self._charge(result)
        return result

    def _forgiven(self, node: JmesPathNode, current: str) -> str:
        """The left side of `[]`, `[?...]` or `.*`, where Kyverno takes a function's failure for null."""
        if not analysis.may_fail(node):
            return self.emit(node, current)
        result = self._source.variable()
        outer, self._forgiving = self._forgiving, True
        with self._block("try"):
            self._line(f"{result} = {self.emit(node, current)}")
        self._forgiving = outer
        self._line(f"except {self._const(FunctionError)}: {result} = None")
        return result

    @contextmanager
    def _loop(self, items: str) -> Iterator[str]:
        item = self._source.variable()
        outer, self._repeats = self._repeats, True
        with self._block(f"for {item} in {paced(self._source, items)}"):
            yield item
        self._repeats = outer

    def _projection(self, node: JmesPathNode, current: str, flatten: bool = False) -> str:
        """With `flatten`, the result is flattened as it is built, which saves `a[].b[]` a list and a loop."""
        left, right = node.children[:2]
        if left.kind == "flatten":
            # A projection of `@` only drops nulls.
            is_final = node.kind == "projection" and right.kind == "current" and not flatten
            items = self._flattened(left.children[0], current, analysis.keeps_null(right), is_final)
            if is_final:
                return items
        else:
            items = self.emit(left, current) if node.kind == "projection" else self._forgiven(left, current)
        if node.kind == "projection" and right.kind == "current" and not flatten:
            return self._without_nulls(items)
        of_values = node.kind == "value_projection"
        result = self._assign("None")
        with self._block(f"if type({items}) is {'dict' if of_values else 'list'}"):
            self._line(f"{result} = []")
            # Each member is read by its key, which is how `impact` sees that a rule reads an unknown part of a request.
            with self._loop(self._assign(f"[{items}[key] for key in {items}]") if of_values else items) as item:
                self._likely_maps.add(item)
                if node.kind == "filter_projection":
                    self._line(f"if not {self._test(node.children[2], item)}: continue")
                value = self.emit(right, item)
                with self._block(f"if {value} is not None"):
                    self._add(result, value, flatten)
            if analysis.holds_large_literal(right):
                self._charge(result)
        return result

    def _without_nulls(self, items: str) -> str:
        """A short list with no null, which is the usual case, needs no loop and no copy."""
        usual = f"{self._short_list(items)} and None not in {items}"
        return self._assign(f"{items} if {items} is None or {usual} else {self._const(without_nulls)}({items}, scope)")

    def _short_list(self, items: str) -> str:
        return f"type({items}) is list and len({items}) < {_SHORT_LIST}"

    def _add(self, result: str, value: str, flatten: bool) -> None:
        if flatten:
            self._line(f"if type({value}) is list: {result} += {value}")
        self._line(f"{'else: ' if flatten else ''}{result}.append({value})")

    def _flattened(self, node: JmesPathNode, current: str, may_drop_nulls: bool, must_drop_nulls: bool) -> str:
        if analysis.is_list_of_strings(node):
            return self._forgiven(node, current)
        parts = analysis.split_off_list(node) if may_drop_nulls and not analysis.may_fail(node) else None
        if node.kind.endswith("projection") and not analysis.may_fail(node):
            items = self._projection(node, current, flatten=True)
        elif parts is not None and not analysis.may_repeat(parts[1], at_root=False):
            items = self._concatenated(*parts, current)
        else:
            # The usual list is short and flat already, so it needs no loop and no copy.
            items = self._forgiven(node, current)
            flat = f"{self._const(flattened)}({items}, scope)"
            flat = f"{self._const(without_nulls)}({flat}, scope)" if must_drop_nulls else flat
            usual = f"{self._short_list(items)} and {self._const(_NO_LIST_OR_NULL)}(map(type, {items}))"
            return self._assign(f"{items} if {items} is None or {usual} else {flat}")
        return self._without_nulls(items) if must_drop_nulls else items

    def _concatenated(self, path: JmesPathNode, members: tuple[JmesPathNode, ...], current: str) -> str:
        """`path.[a, b][]` without its nulls, and without the list of the members."""
        holder, result = self.emit(path, current), self._assign("None")
        self._likely_maps.add(holder)
        with self._block(f"if {holder} is not None"):
            self._line(f"{result} = []")
            for member in members:
                value = self.emit(member, holder)
                with self._block(f"if {value} is not None"):
                    self._add(result, value, flatten=True)
        return result

    def _call(self, node: JmesPathNode, current: str) -> str:
        function = find_function(node.value, len(node.children))
        arguments = [self._argument(function, index, child, current) for index, child in enumerate(node.children)]
        for index, (child, argument) in enumerate(zip(node.children, arguments, strict=True)):
            self._check_argument(function, index, child, argument)
        if function.name == "contains" and analysis.result_types(node.children[1]) == frozenset({str}):
            return self._assign(f"{arguments[1]} in {arguments[0]}")
        result = self._source.variable()
        call = f"{self._const(function.load())}({', '.join(['scope'] * function.takes_scope + arguments)})"
        self._line(f"try: {result} = {call}")
        failure = self._const(FunctionError)
        self._line(f"except {failure} as error: raise error.inside({self._const(function.name)}) from None")
        if function.grows and not self._repeats and (function.result == "string" or function.name == "split"):
            # An expression has too few calls for short texts to add up to much.
            with self._block(f"if len({arguments[0] if function.name == 'split' else result}) > {_LONGEST_UNCOUNTED}"):
                self._charge(result)
        elif function.grows or (function.name == "map" and analysis.holds_large_literal(node.children[0])):
            self._charge(result)
        return result

    def _argument(self, function: Function, index: int, node: JmesPathNode, current: str) -> str:
        if function.parameter(index) != EXPRESSION:
            return self.emit(node, current)
        if node.kind != "expref":
            raise ExpressionError(f"argument {index + 1} of {function.name}() must be an expression that starts with &")
        body = self._const(self._function(node.children[0], "data", Absent.IS_NULL))
        self._line(f"{self._budget} = {self._budget} or {self._const(Budget)}()")
        return self._assign(f"lambda item: {body}(item, scope, {self._budget})")

    def _check_argument(self, function: Function, index: int, node: JmesPathNode, argument: str) -> None:
        types = function.types(index)
        if types is None or (node.kind == "literal" and type(node.value) in types):
            return
        known = analysis.result_types(node)
        # Some functions that give numbers give null too.
        if known is None or not known <= types & _SIZED:
            refusal = f"{self._const(function)}.wrong_type({index}, {argument})"
            self._line(f"if type({argument}) not in {self._const(types)}: raise {refusal}")
        if types <= _SIZED and function.name != "length":
            self._line(f"if len({argument}) > 64: scope.spend(len({argument}) >> 4)")


def paced(source: Source, items: str) -> str:
    """`Scope.each` written out for a loop that follows, since the call would cost more than most loops."""
    source.line(SPEND_SOURCE.format(steps=f"len({items})"))
    return f"{items} if scope.fuel > 0 else {source.const(_after_check)}({items}, scope)"


def _after_check(items: Any, scope: Scope) -> Any:
    scope.check()
    return scope.each(items)


def _unforgivable(read: Reader) -> Reader:
    """A variable whose own expression fails is an error wherever it is used."""

    def guarded(scope: Scope) -> Json:
        try:
            return read(scope)
        except FunctionError as error:
            raise EvaluationError(error.kind, error.detail) from None

    return guarded
