"""Chainsaw's expressions and assertion trees. They use the jmespath package, and none of the product's code."""

import fnmatch
import json
import re

import jmespath

from tests.chainsaw.failure import StepFailure


class ChainsawFunctions(jmespath.functions.Functions):
    def __init__(self, bindings):
        self.bindings = bindings

    @jmespath.functions.signature({"types": ["string"]})
    def _func_binding(self, name):
        return self.bindings[name]

    @jmespath.functions.signature({"types": ["string"]})
    def _func_trim_space(self, text):
        return text.strip()

    @jmespath.functions.signature({"types": ["string"]})
    def _func_json_parse(self, text):
        return json.loads(text)

    @jmespath.functions.signature({"types": ["string"]}, {"types": ["string"]})
    def _func_wildcard(self, pattern, text):
        return fnmatch.fnmatchcase(text, pattern.replace("[", "[[]"))

    @jmespath.functions.signature({"types": []})
    def _func_x_k8s_server_version(self, config):
        return config["version"]


def is_expression(text):
    return isinstance(text, str) and text.startswith("(") and text.endswith(")")


def evaluate(expression, value, bindings):
    source = re.sub(r"'(?:\\.|[^'])*'|\$(\w+)", lambda m: f"binding('{m[1]}')" if m[1] else m[0], expression)
    try:
        return jmespath.search(source, value, jmespath.Options(custom_functions=ChainsawFunctions(bindings)))
    except jmespath.exceptions.JMESPathTypeError as error:
        raise StepFailure(f"{expression}: {error}") from None


def render(value, bindings):
    """Fills in the values that use a binding. Keys are left alone, since a policy's anchors look the same."""
    if isinstance(value, dict):
        return {key: render(each, bindings) for key, each in value.items()}
    if isinstance(value, list):
        return [render(each, bindings) for each in value]
    return evaluate(value, None, bindings) if is_expression(value) and re.search(r"\$[a-z]", value) else value


def bind(bindings, entries):
    for entry in entries or []:
        bindings = bindings | {entry["name"]: render(entry["value"], bindings)}
    return bindings


def mismatch(expected, actual, bindings, where=""):
    """Says where `actual` first departs from `expected`. A map may hold more keys; a list may not be longer."""
    if isinstance(expected, dict) and actual is not None:
        for key, each in expected.items():
            if is_expression(key):
                part = evaluate(key, actual, bindings)
            else:
                part = actual.get(key) if isinstance(actual, dict) else None
            if found := mismatch(each, part, bindings, f"{where}.{key}"):
                return found
        return None
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        pairs = enumerate(zip(expected, actual, strict=True))
        return next(filter(None, (mismatch(*pair, bindings, f"{where}[{i}]") for i, pair in pairs)), None)
    return None if expected == actual else f"{where}: want {json.dumps(expected)[:300]}, got {json.dumps(actual)[:400]}"
