"""`preconditions` and `deny.conditions`: `any`, `all`, or the older bare list."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Final, TypeVar

from proxy.documents.fields import Field
from proxy.lang.codegen import Source
from proxy.lang.inline import InlineReader
from proxy.lang.template.authorship import held_by, requesters_inputs, requesters_parts
from proxy.lang.template.masking import Holds, any_given
from proxy.lang.template.placeholders import compile_message, compile_value, emit_value, has_variables, shown
from proxy.lang.template.variables import Names
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope, Test
from proxy.rules.conditions.comparisons import (
    COMPARISONS,
    Operator,
    comparison_source,
    equals,
    equals_verbatim,
    not_equals,
    not_equals_verbatim,
)
from proxy.rules.conditions.sets import SET_OPERATORS, Members, Wildcards, set_operator, set_source
from proxy.rules.scalar import is_range
from proxy.values.json import MISSING, Json
from proxy.values.suggest import suggestion
from proxy.values.wildcard import has_wildcard, matcher

T = TypeVar("T")

_OPERATORS: Final = (*COMPARISONS, *SET_OPERATORS)
_SPELLINGS: Final = {name.lower(): name for name in _OPERATORS}
_VERBATIM: Final[dict[Operator, Operator]] = {equals: equals_verbatim, not_equals: not_equals_verbatim}


class Condition:
    """`excuses` says that to hold is in the requester's favour, as it is in an exception."""

    def __init__(self, field: Field, names: Names, *, excuses: bool = False) -> None:
        self._excuses = excuses
        field.only("key", "operator", "value", "message")
        written = field["operator"].required().text()
        if written.lower() not in _SPELLINGS:
            complaint = f'entered value of `operator` is invalid: unknown operator "{written}"'
            raise field["operator"].error(complaint + suggestion(written, _OPERATORS))
        self.operator = _SPELLINGS[written.lower()]
        self.key, self.value, self._names = field["key"], field["value"], names
        self.message = compile_message(field["message"], names) if field["message"].text() else None

    def __str__(self) -> str:
        return f"condition {_written(self.key.value)} {self.operator} {_written(self.value.value)}"

    @cached_property
    def holds(self) -> Test:
        source = Source("scope")
        self._emit_comparison(source)
        source.line("return verdict")
        return source.build()

    @cached_property
    def sides(self) -> list[Reader]:
        """The readers of the key and the value."""
        return [compile_value(side, self._names) for side in (self.key, self.value)]

    def emit(self, source: Source) -> None:
        """Writes code that sets `verdict`."""
        self._emit_comparison(source)
        if self._names.explain:
            source.line(f"{source.const(self._trace)}(scope, verdict)")

    def _emit_comparison(self, source: Source) -> None:
        with source.block("try"):
            key = emit_value(source, self.key, self._names)
            value = emit_value(source, self.value, self._names)
            source.line(f"verdict = {self._verdict_source(source, key, value)}")
        with source.block(f"except {source.const(EvaluationError)} as failure"):
            source.line(f"failure.within(str({source.const(self)}))")
            source.line("raise")

    def _verdict_source(self, source: Source, key: str, value: str) -> str:
        """What the usual key gives against a fixed value costs no call."""
        if self._requesters_parts:
            return f"{source.const(self._compare_mixed)}({key}, {value}, scope)"
        fixed = source.constant_value(value, MISSING)
        operate = self._operator(self._wildcards)
        if type(fixed) is list and self.operator in SET_OPERATORS:
            members = Members(fixed, self._wildcards)
            value = source.const(members)
            usual = set_source(self.operator, key, source.const(members.texts), is_fixed=True)
        elif self.operator in SET_OPERATORS:
            usual = set_source(self.operator, key, value, is_fixed=False) if fixed is MISSING else []
        elif type(fixed) is str and has_wildcard(fixed) and operate in _VERBATIM:
            matches = f"{source.const(matcher(fixed))}({key})"
            usual = [(f"type({key}) is str", matches if operate is equals else f"not {matches}")]
        else:
            usual = comparison_source(self.operator, key, value, fixed)
        code = f"{source.const(operate)}({key}, {value}, scope)"
        for test, verdict in reversed(usual):
            code = f"{verdict} if {test} else {code}" if test else verdict
        return code

    def wildcards(self, value: Json, scope: Scope) -> Wildcards:
        """Where the value mixes the author's patterns with the requester's text, a pattern in that text voids them."""
        if any(_holds_pattern(read(scope), scope) for read in self._requesters_parts):
            return self._wildcards._replace(in_value=False)
        # `NotIn` never holds for a string that may be a pattern.
        is_plain = self.operator == "NotIn" and type(value) is str and not _holds_pattern(value, scope)
        if is_plain and any_given(self._requesters_inputs, scope):
            return self._wildcards._replace(in_value=False)
        return self._wildcards

    @cached_property
    def _match_helps(self) -> bool:
        """Whether it is in the requester's favour that the key matches the value."""
        can_match = self.operator in SET_OPERATORS or COMPARISONS[self.operator] in _VERBATIM
        return can_match and ("Not" in self.operator) is not self._excuses

    @cached_property
    def _wildcards(self) -> Wildcards:
        """A requester's `*` would be in every list of what is allowed, so it is text where a match would help them."""
        if not self._match_helps:
            return Wildcards()
        in_value = held_by(self.value, self._names) & ~Holds.OPERATORS is not Holds.REQUESTERS_TEXT
        if not has_variables(self.key.value):
            return Wildcards(in_value=in_value)
        # A variable key is the requester's, unless it is what the requester's value is tested against.
        return Wildcards(not in_value and Holds.REQUESTERS_TEXT not in held_by(self.key, self._names), in_value)

    @cached_property
    def _requesters_parts(self) -> list[Reader]:
        is_mixed = self._match_helps and self._wildcards.in_value
        return requesters_parts(self.value, self._names) if is_mixed else []

    @cached_property
    def _requesters_inputs(self) -> list[Reader]:
        return requesters_inputs(self.value, self._names) if self._requesters_parts else []

    def _operator(self, wildcards: Wildcards) -> Operator:
        if self.operator in SET_OPERATORS:
            return set_operator(self.operator, wildcards)
        return COMPARISONS[self.operator] if wildcards.in_value else _VERBATIM[COMPARISONS[self.operator]]

    def _compare_mixed(self, key: Json, value: Json, scope: Scope) -> bool:
        return self._operator(self.wildcards(value, scope))(key, value, scope)

    def _trace(self, scope: Scope, verdict: bool) -> None:
        key, value = (shown(*scope.traced(read)) for read in self.sides)
        scope.trace.append(f"{self} is {str(verdict).lower()}: compared {key} {self.operator} {value}")


class Conditions:
    def __init__(self, field: Field, names: Names, *, excuses: bool = False) -> None:
        bare = type(field.value) is list
        some, every = (Field(None), field) if bare else (field.only("any", "all")["any"], field["all"])
        self.some = [Condition(item, names, excuses=excuses) for item in some]
        self._needs_one = bool(some)
        self.every = [Condition(item, names, excuses=excuses) for item in every]
        self.has_messages = any(condition.message for condition in (*self.some, *self.every))

    def emit(self, source: Source) -> None:
        """Writes code that sets `verdict`."""
        if not self.some and (self._needs_one or not self.every):
            source.line(f"verdict = {not self._needs_one}")
        for position, condition in enumerate(self.some):
            with source.block("if not verdict") if position else nullcontext():
                condition.emit(source)
        for position, condition in enumerate(self.every):
            with source.block("if verdict") if position or self._needs_one else nullcontext():
                condition.emit(source)

    def choice(self, held: object, otherwise: object) -> InlineReader:
        """Gives `held` if the conditions hold, and else `otherwise`. Either may be a function of the scope."""

        def emit(source: Source) -> str:
            self.emit(source)
            yes, no = (source.const(each) + ("(scope)" if callable(each) else "") for each in (held, otherwise))
            return source.assign(f"{yes} if verdict else {no}")

        return InlineReader(emit)

    def compile(self, held: T | Callable[[Scope], T], otherwise: T | Callable[[Scope], T]) -> Callable[[Scope], T]:
        return self.choice(held, otherwise).compiled

    def reasons(self, scope: Scope, verdict: bool) -> list[str]:
        """The messages of the conditions that led to this verdict."""
        if not self.has_messages:
            return []
        first_true = next(([condition] for condition in self.some if condition.holds(scope)), [])
        if verdict:
            deciding = [*first_true, *self.every]
        elif self.some and not first_true:
            deciding = self.some
        else:
            deciding = next(([condition] for condition in self.every if not condition.holds(scope)), [])
        return [condition.message(scope) for condition in deciding if condition.message]


def compile_conditions(field: Field, names: Names, *, excuses: bool = False) -> Test:
    return Conditions(field, names, excuses=excuses).compile(True, False)


def _holds_pattern(value: Json, scope: Scope) -> bool:
    """A string may be read as a JSON list, in which an escape can spell a wildcard."""
    texts = scope.each(value) if type(value) is list else (value,)
    return any(type(text) is str and (has_wildcard(text) or is_range(text) or "\\u00" in text) for text in texts)


def _written(value: Json) -> str:
    text = shown(value, 0)
    return text if len(text) <= 160 else text[:160] + "..."
