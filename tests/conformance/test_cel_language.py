"""The CEL specification's own tests."""

import base64
import json
import math

from proxy.lang.cel.containers import plain_key, put
from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.values import Type, UInt
from proxy.model.errors import EvaluationError
from tests.support.cel import evaluate

# Kubernetes answers these otherwise than the specification, and we follow Kubernetes. docs/testing.md lists them.
KUBERNETES_DIFFERS = {
    "network_ext/ipv4/ipv4_equals_ipv6",
    "network_ext/ipv4/ipv4_not_equals_ipv6",
    "optionals/optionals/map_null_entry_no_such_key",
    "optionals/optionals/map_present_key_invalid_field",
}
# Their expected bytes hold a backslash that the expression lacks.
MISTAKEN = {
    "parse/bytes_literals/triple_double_quoted_unescaped_punctuation",
    "parse/bytes_literals/triple_single_quoted_unescaped_punctuation",
}

SCALARS = {"int": int, "uint": UInt, "double": float, "bytes": base64.b64decode, "type": Type}


def decode(tagged):
    ((tag, value),) = tagged.items()
    if tag == "list":
        return [decode(item) for item in value]
    if tag == "map":
        entries = {}
        for key, item in value:
            put(entries, decode(key), decode(item))
        return entries
    return SCALARS[tag](value) if tag in SCALARS else value


def typed(value):
    """A form in which 1, 1u, 1.0 and true all differ."""
    if type(value) is list:
        return [typed(item) for item in value]
    if type(value) is dict:
        return {typed(plain_key(key)): typed(item) for key, item in value.items()}
    return type(value), "NaN" if type(value) is float and math.isnan(value) else value


def outcome(case):
    try:
        bindings = {name: decode(value) for name, value in case.get("bindings", {}).items()}
        return typed(evaluate(case["expr"], bindings, checked=False))
    except (CompileError, EvaluationError):
        return "error"


def test_the_specification(conformance):
    with open(conformance / "languages" / "cel.jsonl", encoding="utf-8") as lines:
        cases = [json.loads(line) for line in lines]
    wrong = {
        case["name"]: (case["expr"], outcome(case))
        for case in cases
        if outcome(case) != ("error" if "error" in case else typed(decode(case["value"])))
    }
    assert len(cases) > 1600
    assert wrong.keys() == KUBERNETES_DIFFERS | MISTAKEN, "\n".join(f"{name}: {found}" for name, found in wrong.items())
