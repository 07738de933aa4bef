"""Compiles a validation pattern to Python functions that return None for a match."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, Final, NamedTuple, TypeVar

from proxy.documents.fields import Field
from proxy.lang.codegen import MAX_DEPTH, Source
from proxy.lang.inline import emit_read
from proxy.lang.template.references import resolve_references
from proxy.lang.template.variables import Names
from proxy.model.scope import Reader, Scope
from proxy.rules.anchor import Anchor
from proxy.rules.pattern import runtime as walks
from proxy.rules.pattern.mismatch import Found, Mismatch, Skip, index_of, joined, mismatch_of
from proxy.rules.pattern.shortcuts import surely_passes
from proxy.rules.pattern.tree import (
    PatternContext,
    PatternEntry,
    VariablePattern,
    can_skip,
    check_pattern,
    entries_of,
    with_variables,
)
from proxy.rules.pattern.verbatim import compile_pattern_variable
from proxy.rules.scalar import is_anything, scalar_test
from proxy.values.json import MISSING, Json
from proxy.values.wildcard import has_wildcard, matcher

T = TypeVar("T")

PatternTest = Callable[[Json, Scope], Mismatch | None]

_SKIPS: Final = {Anchor.CONDITION: Skip.CONDITIONAL, Anchor.GLOBAL: Skip.GLOBAL}
_SHORT_LIST: Final = 32
_ENTRIES_A_FUNCTION: Final = 64


def compile_pattern(pattern: Json) -> PatternTest:
    """A pattern that holds no placeholders."""
    return _MatchFunction().of(lambda function, at: function.node(pattern, at))


def compile_pattern_rule(
    field: Field,
    names: Names,
    subject: Reader | None,
    matched: T,
    conclude: Callable[[Scope, Mismatch], T],
    *,
    exhaustive: bool = False,
) -> Callable[[Scope], T]:
    """Gives `matched`, or what `conclude` makes of the mismatch. The subject is by default the request's object.

    An exhaustive match goes on after a failure, and gives one mismatch that has them all as its `leaves`.
    """
    field = Field(resolve_references(field, strict=True), field.path)
    check_pattern(field)
    variables: list[Field] = []
    pattern = with_variables(field, variables)
    readers = [compile_pattern_variable(variable, names) for variable in variables]
    source = Source("scope")
    source.line(f"value = {emit_read(source, subject)}" if subject else "value = scope.object")
    source.line(f"variables = {_tuple([f'{source.const(read)}(scope)' for read in readers])}")
    function = _MatchFunction(source=source, conclude=source.const(conclude), tells_found=names.explain)
    if exhaustive:
        test = _ExhaustiveFunction().of(lambda inner, at: inner.node(pattern, at))
        function.delegate(test, _At("value"))
    else:
        function.node(pattern, _At("value"))
    source.line(f"return {source.const(matched)}")
    return source.build()


class _At(NamedTuple):
    """Where the generated code stands in the object."""

    value: str
    path: tuple[str, ...] = ()
    """An expression for each step. They run only when a mismatch is built."""
    place: PatternContext = PatternContext.OTHER


class _MatchFunction:
    """One generated function. It returns at its first mismatch, so a part whose mismatch is not final gets its own."""

    _EXHAUSTIVE: ClassVar[bool] = False

    def __init__(
        self, scope: Scope | None = None, source: Source | None = None, conclude: str = "", tells_found: bool = True
    ) -> None:
        """Without `tells_found`, a mismatch may lack the value that was found."""
        self._tells_found = tells_found
        self._scope = scope
        """Set when the pattern is itself data. It then compiles in small pieces, inside the rule's deadline."""
        self._source = source or Source("value", "scope", "variables")
        self._conclude = conclude
        self._skip = Skip.NO
        """What an enclosing anchor makes of any mismatch below it."""
        self._line = self._source.line
        self._const = self._source.const
        self._block = self._source.block

    def of(
        self, emit: "Callable[[_MatchFunction, _At], None]", place: PatternContext = PatternContext.OTHER
    ) -> PatternTest:
        emit(self, _At("value", place=place))
        self._end()
        function = self._source.build()
        function.__defaults__ = ((),)
        return function

    def node(self, pattern: Json, at: _At) -> None:
        if self._scope is not None:
            self._scope.spend(50)
        kind = type(pattern)
        if kind is VariablePattern:
            self._pass_on(self._assign(self._match_variable(pattern, at)), at)
        elif kind is not dict and kind is not list:
            self._scalar(pattern, at)
        elif self._source.depth > MAX_DEPTH - 4 or (self._scope is not None and at.value != "value"):
            self._pass_on(self._call(pattern, at), at)
        else:
            self._container(pattern, at)

    def delegate(self, test: PatternTest, at: _At) -> None:
        self._pass_on(self._assign(f"{self._const(test)}({at.value}, scope, variables)"), at)

    def _match_variable(self, pattern: VariablePattern, at: _At) -> str:
        arguments = f"{at.value}, variables[{pattern.index}], {self._const(at.place)}, scope"
        return f"{self._const(self._match_data)}({arguments})"

    @classmethod
    def _match_data(cls, value: Json, pattern: Json, place: PatternContext, scope: Scope) -> Mismatch | None:
        """Match against the value of a placeholder."""
        if type(pattern) is dict or type(pattern) is list:
            return cls(scope).of(lambda function, at: function.node(pattern, at), place)(value, scope)
        if type(pattern) is str:
            scope.spend(len(pattern) // 4)
        test = scalar_test(pattern)
        if test(value) or walks.all_pass(test, value, scope):
            return None
        return Mismatch(Skip.NO, (), walks.failing_part(test, value, scope) if cls._EXHAUSTIVE else value, pattern)

    def _container(self, pattern: Json, at: _At) -> None:
        kind = type(pattern)
        # Python tests for a map or a list in one step this way, and in five by its type.
        with self._block(f"match {at.value}"):
            self._line(f"case {'{}' if kind is dict else '[*_]'}: pass")
            with self._block("case _"):
                self._mismatch(at, at.value, "a map" if kind is dict else "a list")
        (self._map if kind is dict else self._list)(pattern, at)

    def _scalar(self, pattern: Json, at: _At) -> None:
        test = scalar_test(pattern)
        each = f"{self._const(walks.all_pass)}({self._const(test)}, {at.value}, scope)"
        passes = surely_passes(self._source, at.value, pattern, test)
        passes += [f"{self._const(test)}({at.value})", f"type({at.value}) is list and {each}"]
        with self._block(f"if not ({' or '.join(passes)})"):
            if self._EXHAUSTIVE:
                self._mismatch(
                    at, f"{self._const(walks.failing_part)}({self._const(test)}, {at.value}, scope)", pattern
                )
            else:
                self._mismatch(at, at.value, pattern)

    def _map(self, pattern: dict[str, Json], at: _At) -> None:
        anchored, plain = entries_of(pattern)
        if len(anchored) > 1 and any(entry.anchor is Anchor.EQUALITY and can_skip(entry.pattern) for entry in anchored):
            self._anchors_that_may_skip(anchored, at)
            self._entries(plain, at)
        else:
            self._entries([*anchored, *plain], at)

    def _entries(self, entries: Sequence[PatternEntry], at: _At) -> None:
        if len(entries) <= _ENTRIES_A_FUNCTION:
            for entry in entries:
                self._entry(entry, at)
            return
        size = max(_ENTRIES_A_FUNCTION, -(-len(entries) // _ENTRIES_A_FUNCTION))
        for start in range(0, len(entries), size):
            self._pass_on(self._call_entries(entries[start : start + size], at), at)

    def _anchors_that_may_skip(self, entries: Sequence[PatternEntry], at: _At) -> None:
        """A conditional skip below `=()` skips the map only if no other anchor of the map passes."""
        tests = [(entry.anchor is Anchor.CONDITION, self._entries_function([entry], at)) for entry in entries]
        self._walk(walks.any_anchor, tests, at)

    def _entry(self, entry: PatternEntry, at: _At) -> None:
        anchor, name, pattern = entry
        child, place = self._source.variable(), at.place.below(name)
        step = self._const(name if self._scope is None else Found(name))
        below = _At(child, (*at.path, step), place)
        if at.place is PatternContext.LABELS and has_wildcard(name):
            self._wildcard_entry(entry, at, below)
        elif anchor is None:
            self._line(f"{child} = {at.value}.get({self._const(name)})")
            self._plain(pattern, at, below)
        else:
            key = self._const(name)
            with self._block(f"if {key} in {at.value}"):
                self._line(f"{child} = {at.value}[{key}]")
                self._anchored(anchor, pattern, below)
            if anchor is Anchor.CONDITION:
                with self._block("else"):
                    self._mismatch(below, "None", "this key", skip=Skip.CONDITIONAL)

    def _wildcard_entry(self, entry: PatternEntry, at: _At, below: _At) -> None:
        """Every label or annotation that the key matches is checked. A condition needs only one to hold."""
        anchor, name, pattern = entry
        keys, key = self._source.variable(), self._source.variable()
        self._line(f"{keys} = {self._const(walks.matching_keys)}({self._const(matcher(name))}, {at.value}, scope)")
        found = _At(below.value, (*at.path, f"{self._const(Found)}({key})"))
        if anchor is Anchor.CONDITION or anchor is Anchor.GLOBAL:
            values = f"[{at.value}[{key}] for {key} in {keys}]"
            test = self._const(self._function(pattern, below))
            holds = f"{self._const(walks.exists)}({test}, {values}, scope, variables)"
            with self._block(f"if not {holds}" if anchor is Anchor.CONDITION else f"if {keys} and not {holds}"):
                self._mismatch(below, "None", pattern, skip=_SKIPS[anchor])
            return
        with self._block(f"for {key} in {keys}"):
            self._line(f"{below.value} = {at.value}[{key}]")
            self._anchored(anchor, pattern, found) if anchor else self._plain(pattern, at, found)
        if anchor is None:
            with self._block(f"if not {keys}"):
                self._line(f"{below.value} = None")
                self._plain(pattern, at, below)

    def _plain(self, pattern: Json, parent: _At, at: _At) -> None:
        if is_anything(pattern):
            with self._block(f"if {at.value} is None"):
                self._mismatch(at if self._EXHAUSTIVE else parent, "None", "*")
        elif type(pattern) is VariablePattern:
            with self._block(f"if {at.value} is None or not {self._const(is_anything)}(variables[{pattern.index}])"):
                self.node(pattern, at)
        else:
            self.node(pattern, at)

    def _anchored(self, anchor: Anchor, pattern: Json, at: _At) -> None:
        """The check of a key that is present."""
        if anchor is Anchor.NEGATION:
            self._mismatch(at, at.value, "no such key")
        elif anchor is Anchor.EXISTENCE:
            self._existence(pattern if type(pattern) is list else [pattern], at)
        elif anchor is Anchor.CONDITION or anchor is Anchor.GLOBAL:
            self._condition(pattern, at, _SKIPS[anchor])
        else:
            self.node(pattern, at)

    def _condition(self, pattern: Json, at: _At, skip: Skip) -> None:
        outer, self._skip = self._skip, self._skip or skip
        self.node(pattern, at)
        self._skip = outer

    def _existence(self, patterns: list[Json], at: _At) -> None:
        tests = [self._const(self._function(item, at)) for item in patterns]
        absent = (f"not {self._const(walks.exists)}({test}, {at.value}, scope, variables)" for test in tests)
        with self._block("if " + " or ".join([f"type({at.value}) is not list", *absent])):
            self._mismatch(at, at.value, "a list with a matching element")

    def _walk(self, walk: Callable[..., Mismatch | None], tests: object, at: _At) -> None:
        arguments = f"{self._const(tests)}, {at.value}, scope, variables, {self._EXHAUSTIVE}"
        self._pass_on(self._assign(f"{self._const(walk)}({arguments})"), at)

    def _list(self, pattern: list[Json], at: _At) -> None:
        if not pattern:
            self._mismatch(at, at.value, pattern)
        elif type(pattern[0]) is list:
            tests = [self._function(item, at) for item in pattern]
            self._walk(walks.in_step, tests, at)
        elif type(pattern[0]) is not dict and (type(pattern[0]) is not VariablePattern or not pattern[0].any_type):
            self.node(pattern[0], at)
        elif can_skip(pattern[0]):
            self._walk(walks.every, self._function(pattern[0], at), at)
        else:
            with self._loop(at) as element:
                self.node(pattern[0], element)

    @contextmanager
    def _loop(self, at: _At) -> Iterator[_At]:
        item, items = self._source.variable(), at.value
        with self._block(f"for {item} in {items} if len({items}) < {_SHORT_LIST} else scope.each({items})"):
            yield _At(item, (*at.path, f"{self._const(index_of)}({items}, {item})"))

    def _inner(self) -> "_MatchFunction":
        return _MatchFunction(self._scope, tells_found=self._tells_found)

    def _function(self, pattern: Json, at: _At) -> PatternTest:
        return self._inner().of(lambda function, root: function.node(pattern, root), at.place)

    def _entries_function(self, entries: Sequence[PatternEntry], at: _At) -> PatternTest:
        return self._inner().of(lambda function, root: function._entries(entries, root), at.place)

    def _call(self, pattern: Json, at: _At) -> str:
        return self._assign(f"{self._const(self._function(pattern, at))}({at.value}, scope, variables)")

    def _call_entries(self, entries: Sequence[PatternEntry], at: _At) -> str:
        return self._assign(f"{self._const(self._entries_function(entries, at))}({at.value}, scope, variables)")

    def _assign(self, expression: str) -> str:
        name = self._source.variable()
        self._line(f"{name} = {expression}")
        return name

    def _end(self) -> None:
        self._line("return None")

    def _return(self, mismatch: str) -> None:
        self._line(f"return {self._conclude}(scope, {mismatch})" if self._conclude else f"return {mismatch}")

    def _pass_on(self, mismatch: str, at: _At, *, skip: Skip = Skip.NO) -> None:
        with self._block(f"if {mismatch} is not None"):
            self._return(f"{mismatch}.under({_tuple(at.path)}, {self._const(self._skip or skip)})")

    def _mismatch(self, at: _At, found: str, expected: Json, *, skip: Skip = Skip.NO) -> None:
        skip = self._skip or skip
        steps = tuple([self._source.constant_value(step, MISSING) for step in at.path])
        if MISSING not in steps and (found == "None" or not self._tells_found):
            self._return(self._const(Mismatch(skip, steps, None, expected)))
        else:
            fields = (self._const(skip), _tuple(at.path), found, self._const(expected), "()", "None")
            self._return(f"{self._const(mismatch_of)}({_tuple(fields)})")


class _ExhaustiveFunction(_MatchFunction):
    """It notes each failure and goes on. An anchor that skips still ends it, as it would once they were mended."""

    _EXHAUSTIVE = True

    def __init__(self, scope: Scope | None = None) -> None:
        super().__init__(scope)
        self._line("failures = []")

    def _inner(self) -> "_ExhaustiveFunction":
        return _ExhaustiveFunction(self._scope)

    def _match_variable(self, pattern: VariablePattern, at: _At) -> str:
        mismatch = super()._match_variable(pattern, at)
        return f"{self._const(walks.from_placeholder)}({mismatch}, {self._const(pattern.written)})"

    def _container(self, pattern: Json, at: _At) -> None:
        if type(pattern) is list:
            with self._block(f"if type({at.value}) is list"):
                self._list(pattern, at)
        else:
            test = self._inner().of(lambda function, root: function._map(pattern, root), at.place)
            with self._block(f"if type({at.value}) is dict"):
                self.delegate(test, at)
            with self._block(f"elif {at.value} is None"):
                self._pass_on(
                    self._assign(f"{self._const(walks.absent_map)}({self._const(test)}, scope, variables)"), at
                )
        with self._block("else"):
            self._mismatch(at, at.value, "a map" if type(pattern) is dict else "a list")

    def _condition(self, pattern: Json, at: _At, skip: Skip) -> None:
        self._pass_on(self._call(pattern, at), at, skip=skip)

    def _existence(self, patterns: list[Json], at: _At) -> None:
        for pattern in patterns:
            arguments = f"{self._const(self._function(pattern, at))}, {at.value}, scope, variables"
            mismatch = self._assign(f"{self._const(walks.none_exists)}({arguments})")
            self._pass_on(mismatch, at)

    @contextmanager
    def _loop(self, at: _At) -> Iterator[_At]:
        index, item = self._source.variable(), self._source.variable()
        with self._block(f"for {index}, {item} in enumerate(scope.each({at.value}))"):
            yield _At(item, (*at.path, index))

    def _end(self) -> None:
        self._line(f"return {self._const(joined)}(failures)")

    def _return(self, mismatch: str) -> None:
        name = self._assign(mismatch)
        self._line(f"if {name}.skip: return {self._const(joined)}(failures) or {name}")
        self._line(f"failures.append({name})")


def _tuple(expressions: Sequence[str]) -> str:
    return "(" + "".join(f"{expression}, " for expression in expressions) + ")"
