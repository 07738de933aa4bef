"""Generated code decides the usual values by itself. It must agree with the functions that decide the rest."""

import tracemalloc
from itertools import product

import pytest

from proxy.documents.fields import Field
from proxy.lang.template.variables import Names
from proxy.model.scope import StandaloneScope
from proxy.rules.conditions.comparisons import COMPARISONS
from proxy.rules.conditions.compiler import Condition
from proxy.rules.conditions.sets import SET_OPERATORS, Members, Wildcards, set_operator
from proxy.rules.pattern.compiler import compile_pattern
from proxy.rules.scalar import scalar_test

TEXTS = ["", " ", "a", "ab", "ba", "b", "/a", "0", "1", "1000m", "60s", "1m", "e3", "M", "true", "a*", "*a", "*", "1-2"]
SCALARS = [None, False, True, 0, 1, 60, 1.0, 1.5, *TEXTS]
TERMS = [*TEXTS, "?*", "*?", "*a*", "a?", "*1", "1*", ">0", "<a*", "!", "a b"]


def test_patterns():
    terms = [*TERMS, *(f"!{term}" for term in TERMS), "! a", "!!a"]
    joined = [f"{left} {sign} {right}" for left, sign, right in product(terms[::3], "|&", terms[1::3])]
    scope = StandaloneScope(600)
    for pattern in [*SCALARS, *terms, *joined]:
        match, test = compile_pattern(pattern), scalar_test(pattern)
        for value in [*SCALARS, {}, pattern]:
            assert (match(value, scope) is None) is test(value), (pattern, value)


@pytest.mark.parametrize("operator", [*COMPARISONS, *SET_OPERATORS])
def test_conditions(operator):
    operands = [*SCALARS, [], ["a"], ["a*", "*b", "1"], ["a", 1], {}]
    scope = StandaloneScope(600)
    for value in operands:
        for written in (value, "{{ request.options }}"):
            fields = {"key": "{{ request.uid }}", "operator": operator, "value": written}
            condition = Condition(Field(fields), Names())
            for key in operands:
                scope.replace_request_value({"uid": key, "options": value})
                wildcards = condition.wildcards(value, scope)
                operate = set_operator(operator, wildcards) if operator in SET_OPERATORS else COMPARISONS[operator]
                if wildcards.in_value or operator in SET_OPERATORS:
                    assert condition.holds(scope) == operate(key, value, scope), (key, written, value)


def test_a_list_of_long_texts_is_searched_without_a_copy():
    items = ["a" * 2**20, "b" * 2**20, "\N{GRINNING FACE}*"]
    tracemalloc.start()
    try:
        members = Members(items, Wildcards())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**20
    assert members.has("\N{GRINNING FACE}!", StandaloneScope(600))
