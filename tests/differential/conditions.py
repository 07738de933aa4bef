"""Every condition operator on odd operands."""

import json
import random
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import partial
from operator import eq, ge, gt, le, lt, ne

from proxy.model.scope import Runtime, Scope
from proxy.rules.conditions.comparisons import COMPARISONS
from proxy.rules.conditions.sets import SET_OPERATORS, Wildcards, set_operator
from proxy.rules.scalar import is_range
from proxy.values.go.duration import parse_duration
from proxy.values.go.numbers import parse_number
from proxy.values.kubernetes.quantity import parse_quantity
from tests.differential.report import Report
from tests.differential.validation_runs import our_verdict, verdicts
from tests.support.engine import Engine, thing

COUNT = 12_000

SCALARS = [
    *(0, 1, -1, 2, 5, 60, 90, 1024, 7443, 0.5, -0.5, 1.5, 1000000, 1073741824, True, False, None),
    *("", "0", "1", "-1", "5", "05", "1.5", "1.50", "60", "1e3", "1000000", "true", "false", "null"),
    *("1s", "60s", "1m", "90s", "1h30m", "-1m", "500m", "1Gi", "1024Mi", "1Ki", "1k", "1G", "0.5Gi"),
    *("a", "ab", "b", "A", "a*", "*", "?*", "?", "*b", "a b", "1-5", "1Mi-2Gi", "-2-2", "1!-5", "30s-2m"),
    *("1.2.3", "1.10.0", "1.2.3-rc.1", "v1.2.3", '["a","b"]', '["1"]', "[1]", "[]", "{}"),
]
OPERATORS = [name for name in (*COMPARISONS, *SET_OPERATORS) if name not in ("Equal", "NotEqual")]

_ORDERS = {
    "Equals": eq,
    "NotEquals": ne,
    "GreaterThan": gt,
    "GreaterThanOrEquals": ge,
    "LessThan": lt,
    "LessThanOrEquals": le,
}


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


def denying(operator):
    condition = {
        "key": "{{ request.object.spec.key }}",
        "operator": operator,
        "value": "{{ request.object.spec.value }}",
    }
    return {"validate": {"deny": {"conditions": [condition]}}}


def compare(seed, count):
    rng, report = random.Random(seed), Report()
    for operator in OPERATORS:
        specs = [pair(rng, operator) for _ in range(count // len(OPERATORS))]
        for _, column, ours, theirs in verdicts([denying(operator)], specs):
            key, value = specs[column].values()
            case = f"{json.dumps(key)} {operator} {json.dumps(value)}"
            report.record(case, ours, theirs, partial(known, key, operator, value, ours, theirs))
    return report


def known(key, operator, value, ours, theirs):
    return next((name for name, *both in predictions(key, operator, value) if both == [ours, theirs]), None)


def predictions(key, operator, value):
    """For each listed bug that the operands set off: its name, the right verdict, and Kyverno's."""
    texts = type(key) is type(value) is str
    if operator in ("Equals", "NotEquals") and texts and parse_quantity(key) and not parse_quantity(value):
        matches = fnmatchcase(key, value.replace("[", "[[]"))
        right = verdict(matches == (operator == "Equals"))
        yield "a quantity is neither equal nor unequal to other text, and matches no wildcard", right, "pass"
    if operator in SET_OPERATORS and any(abs(number) >= 1e6 for number in numbers_in([key, value])):
        specs = ({"key": spelt(key, spell), "value": spelt(value, spell)} for spell in (str, with_exponent))
        both = [our_verdict(denying(operator), spec) for spec in specs]
        yield "a number from a million up is compared as text such as 1e+06", *both
    if "Not" in operator and (has_pattern(key) or has_pattern(value)):
        spec = {"key": as_text(key), "value": as_text(value)}
        operate = COMPARISONS.get(operator) or set_operator(operator, Wildcards())
        as_pattern = verdict(operate(key, value, Scope(Engine().request(thing()), Runtime())))
        right = our_verdict(denying(operator), spec)
        yield "a wildcard or range in the admitted object matches what is allowed", right, as_pattern
    if operator == "NotIn" and type(value) is str and key not in (value, [value], [], None) and type(key) is not dict:
        yield "nothing is NotIn a plain text in the admitted object", "fail", "pass"
    if operator == "NotIn" and key == [value]:
        yield "a list of one key is NotIn that same text", "pass", "fail"
    order, sides = _ORDERS.get(operator.removeprefix("Duration")), (seconds(key), seconds(value))
    if order and None not in sides and (operator.startswith("Duration") or is_duration(key) or is_duration(value)):
        yield "fractions of a second are cut off", verdict(order(*sides)), verdict(order(*map(cut_off, (key, value))))


def verdict(holds):
    return "fail" if holds else "pass"


def has_pattern(side):
    return as_text(side) != side


def as_text(side):
    """With no wildcard and no range, and still different from every other operand."""
    if type(side) is list:
        return list(map(as_text, side))
    if type(side) is not str:
        return side
    return f"range {side}" if is_range(side) else side.replace("*", "%").replace("?", "#")


def is_duration(side):
    return type(side) is str and side != "0" and parse_duration(side) is not None


def seconds(side):
    if is_duration(side):
        return parse_duration(side) / 1e9
    number = parse_number(side) if type(side) is str else side if type(side) in (int, float) else None
    return None if number is None else float(number)


def cut_off(side):
    return seconds(side) if is_duration(side) else int(seconds(side))


def with_exponent(number):
    mantissa, exponent = f"{Decimal(number).normalize():e}".split("e")
    return f"{mantissa}e{int(exponent):+03}"


def spelt(value, spell):
    if type(value) is list:
        return [spelt(item, spell) for item in value]
    return spell(value) if type(value) in (int, float) and abs(value) >= 1e6 else value


def numbers_in(value):
    if type(value) is list:
        return [number for item in value for number in numbers_in(item)]
    return [value] if type(value) in (int, float) else []
