"""Every condition operator on odd operands."""

import json
import random

from proxy.rules.operators import COMPARISONS
from proxy.rules.scalar import is_range
from proxy.rules.set_operators import SET_OPERATORS
from proxy.values.duration import parse_duration
from proxy.values.numbers import parse_number
from proxy.values.quantity import parse_quantity
from tests.differential.report import Report
from tests.differential.validation_runs import verdicts

COUNT = 12_000

SCALARS = [
    *(0, 1, -1, 2, 5, 60, 90, 1024, 7443, 0.5, -0.5, 1.5, 1000000, 1073741824, True, False, None),
    *("", "0", "1", "-1", "5", "05", "1.5", "1.50", "60", "1e3", "1000000", "true", "false", "null"),
    *("1s", "60s", "1m", "90s", "1h30m", "-1m", "500m", "1Gi", "1024Mi", "1Ki", "1k", "1G", "0.5Gi"),
    *("a", "ab", "b", "A", "a*", "*", "?*", "?", "*b", "a b", "1-5", "1Mi-2Gi", "-2-2", "1!-5", "30s-2m"),
    *("1.2.3", "1.10.0", "1.2.3-rc.1", "v1.2.3", '["a","b"]', '["1"]', "[1]", "[]", "{}"),
]
OPERATORS = [name for name in (*COMPARISONS, *SET_OPERATORS) if name not in ("Equal", "NotEqual")]


def operand(rng, lists):
    roll = rng.random()
    if roll < lists:
        return [rng.choice(SCALARS) if rng.random() < 0.95 else [1] for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))]
    return rng.choice([{}, {"a": 1}, {"a": True}, {"a": [1]}]) if roll > 0.96 else rng.choice(SCALARS)


def pair(rng, operator):
    lists = 0.55 if operator in SET_OPERATORS else 0.1
    key, value = operand(rng, lists), operand(rng, lists)
    if rng.random() < 0.25:
        # Operands that are chosen apart are seldom equal.
        shared = rng.choice(key) if key and type(key) is list and rng.random() < 0.5 else key
        value = [*value, shared] if type(value) is list and type(shared) is not list else shared
    if operator in ("In", "NotIn") and type(key) is list:
        # Kyverno crashes on any other key.
        key = [item for item in key if type(item) is str]
    return {"key": key, "value": value}


def compare(seed, count):
    rng, report = random.Random(seed), Report()
    for operator in OPERATORS:
        condition = {
            "key": "{{ request.object.spec.key }}",
            "operator": operator,
            "value": "{{ request.object.spec.value }}",
        }
        specs = [pair(rng, operator) for _ in range(count // len(OPERATORS))]
        for _, column, ours, theirs in verdicts([{"validate": {"deny": {"conditions": [condition]}}}], specs):
            key, value = specs[column].values()
            case = f"{json.dumps(key)} {operator} {json.dumps(value)}"
            report.record(case, ours, theirs, lambda: known(key, operator, value))  # noqa: B023
    return report


def known(key, operator, value):
    if (
        operator.endswith("Equals")
        and type(key) is type(value) is str
        and parse_quantity(key)
        and not parse_quantity(value)
    ):
        return "a quantity is neither equal nor unequal to other text, and matches no wildcard"
    if operator in SET_OPERATORS and any(abs(number) >= 1e6 for number in numbers_in([key, value])):
        return "a number from a million up is compared as text such as 1e+06"
    if operator == "NotIn" and key == [value]:
        return "a list of one key is NotIn that same text"
    has_duration = any(type(side) is str and side != "0" and parse_duration(side) for side in (key, value))
    seconds = [float(parse_number(side) or 0) if type(side) is str else side for side in (key, value)]
    if (has_duration or operator.startswith("Duration")) and any(number % 1 for number in numbers_in(seconds)):
        return "fractions of a second are cut off"
    if operator == "AnyNotIn" and type(value) is str and is_range(value) and value.startswith("-"):
        return "a range with a negative lower bound is misread"
    return None


def numbers_in(value):
    if type(value) is list:
        return [number for item in value for number in numbers_in(item)]
    return [value] if type(value) in (int, float) else []
