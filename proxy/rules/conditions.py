"""`preconditions` and `deny.conditions`: `any`, `all`, or the older bare list."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from proxy.lang.names import Names
from proxy.lang.template import Placeholder, compile_message, compile_value, has_variables, shown, split_template
from proxy.model.errors import EvaluationError
from proxy.model.fields import Field
from proxy.model.scope import Reader, Scope, Test
from proxy.rules.operators import COMPARISONS, Operator, equals, is_plain_word, not_equals
from proxy.rules.set_operators import SET_OPERATORS, Members
from proxy.values.data import Json
from proxy.values.spelling import suggestion

_OPERATORS: Final = COMPARISONS | SET_OPERATORS
_SPELLINGS: Final = {name.lower(): name for name in _OPERATORS}


class _Condition(NamedTuple):
    holds: Test
    message: Callable[[Scope], str] | None


class Conditions:
    def __init__(self, field: Field, names: Names) -> None:
        bare = type(field.value) is list
        some, every = (Field(None), field) if bare else (field.only("any", "all")["any"], field["all"])
        self._some = [_compile_condition(item, names) for item in some]
        self._every = [_compile_condition(item, names) for item in every]
        self._has_messages = any(condition.message for condition in (*self._some, *self._every))
        tests = [condition.holds for condition in self._every]
        self.hold: Test = _all_of([_any_of([condition.holds for condition in self._some]), *tests] if some else tests)

    def reasons(self, scope: Scope, verdict: bool) -> list[str]:
        """The messages of the conditions that led to this verdict."""
        if not self._has_messages:
            return []
        first_true = next(([condition] for condition in self._some if condition.holds(scope)), [])
        if verdict:
            deciding = [*first_true, *self._every]
        elif self._some and not first_true:
            deciding = self._some
        else:
            deciding = next(([condition] for condition in self._every if not condition.holds(scope)), [])
        return [condition.message(scope) for condition in deciding if condition.message]


def compile_conditions(field: Field, names: Names) -> Test:
    return Conditions(field, names).hold


def _all_of(tests: Sequence[Test]) -> Test:
    def hold(scope: Scope) -> bool:
        for test in tests:  # noqa: SIM110 (a generator costs more than a condition)
            if not test(scope):
                return False
        return True

    return tests[0] if len(tests) == 1 else hold


def _any_of(tests: Sequence[Test]) -> Test:
    def hold(scope: Scope) -> bool:
        for test in tests:  # noqa: SIM110
            if test(scope):
                return True
        return False

    return tests[0] if len(tests) == 1 else hold


def _compile_condition(field: Field, names: Names) -> _Condition:
    field.only("key", "operator", "value", "message")
    written = field["operator"].required().text()
    if written.lower() not in _SPELLINGS:
        raise field["operator"].error(f'unknown operator "{written}"{suggestion(written, _OPERATORS)}')
    name = _SPELLINGS[written.lower()]
    key, value = _operand(field["key"], names), _operand(field["value"], names)
    description = f"{_written(field['key'].value)} {name} {_written(field['value'].value)}"
    holds = _test(key, _OPERATORS[name], value, has_variables(field["value"].value), f"condition {description}")
    if names.explain:
        holds = _explained(holds, key, name, value, description)
    return _Condition(holds, compile_message(field["message"], names) if field["message"].text() else None)


def _operand(field: Field, names: Names) -> Reader:
    if type(field.value) is str and field.value.startswith("{{") and "$(" not in field.value:
        parts = split_template(field, names)
        if len(parts) == 1 and isinstance(parts[0], Placeholder):
            return parts[0].read
    return compile_value(field, names)


def _test(key: Reader, operate: Operator, value: Reader, varies: bool, place: str) -> Test:
    fixed = None if varies else value(None)  # type: ignore[arg-type]
    if type(fixed) is list and operate in SET_OPERATORS.values():
        fixed = Members(fixed)
    is_word = is_plain_word(fixed) and operate in (equals, not_equals)
    when_equal = operate is equals

    def holds(scope: Scope) -> bool:
        try:
            left = key(scope)
            if is_word:
                return left is not None and (left == fixed) is when_equal
            return operate(left, value(scope) if varies else fixed, scope)
        except EvaluationError as error:
            error.within(place)
            raise

    return holds


def _explained(holds: Test, key: Reader, name: str, value: Reader, description: str) -> Test:
    def explained(scope: Scope) -> bool:
        verdict = holds(scope)
        compared = f"{shown(*scope.traced(key))} {name} {shown(*scope.traced(value))}"
        scope.trace.append(f"condition {description} is {str(verdict).lower()}: compared {compared}")
        return verdict

    return explained


def _written(value: Json) -> str:
    text = shown(value, 0)
    return text if len(text) <= 160 else text[:160] + "..."
