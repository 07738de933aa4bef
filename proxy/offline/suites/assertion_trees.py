"""The `checks` of a test file: assertion trees over resources, policies and rule results."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.lang.jmespath.compiler import compile_query
from proxy.lang.jmespath.errors import ExpressionError, MissingKey
from proxy.model.errors import Abort, EvaluationError
from proxy.model.result import Result
from proxy.model.rule import Phase
from proxy.model.scope import Scope, StandaloneScope
from proxy.offline.evaluator import Evaluation
from proxy.offline.suites.expectations import OK, Judgement
from proxy.review.report import result_message
from proxy.values.go.format import go_json
from proxy.values.json import MISSING, Json, type_name

# Gives each way in which a value is not as asserted. The text is the path to the value.
Assertion = Callable[[Json, str, Scope], Iterator[str]]

_KEY: Final = re.compile(r"(?P<each>~\w*\.)?(?P<body>.*?)(?P<binding>\s*->\s*\w+)?", re.DOTALL)
_RULE_TYPES: Final = {
    Phase.MUTATE: "Mutation",
    Phase.VALIDATE: "Validation",
    Phase.GENERATE: "Generation",
    Phase.MUTATE_EXISTING: "Mutation",
    Phase.DELETE: "Deletion",
}


class AssertionCheck:
    def __init__(self, field: Field) -> None:
        field.only("match", "assert", "error")
        match = field["match"].only("resource", "policy", "rule")
        if not (field["assert"] or field["error"]):
            raise field.error("a check needs assert or error")
        self._filters = {name: _compile(match[name]) for name in match.mapping() if match[name]}
        self._holds = _compile(field["assert"]) if field["assert"].value else None
        self._fails = _compile(field["error"]) if field["error"].value else None

    def run(self, evaluations: Sequence[Evaluation]) -> Iterator[tuple[Evaluation, Result, Judgement]]:
        for evaluation in evaluations:
            for result in evaluation.results:
                try:
                    yield from ((evaluation, result, each) for each in self._judge(evaluation, result))
                except (EvaluationError, Abort) as error:
                    yield evaluation, result, Judgement(False, "Check error", str(error))

    def _judge(self, evaluation: Evaluation, result: Result) -> Iterator[Judgement]:
        rule, outcome = result.rule, result.outcome
        scope = StandaloneScope(rule.timeout)
        seen = {"resource": evaluation.subject.value, "policy": rule.policy.document, "rule": {"name": rule.name}}
        if any(any(matches(seen[name], "", scope)) for name, matches in self._filters.items()):
            return
        response = {
            "name": rule.name,
            "ruleType": _RULE_TYPES[rule.phase],
            "status": outcome.status.value,
            "message": result_message(result),
        }
        if self._holds:
            faults = "; ".join(self._holds(response, "", scope))
            yield Judgement(not faults, faults or OK, outcome.message)
        if self._fails:
            failed = any(self._fails(response, "", scope))
            yield Judgement(failed, OK if failed else "The assertion held, but was expected to fail", outcome.message)


def _compile(field: Field) -> Assertion:
    if type(field.value) is dict:
        parts = [_entry(key, field[key]) for key in field.value]
        return lambda value, path, scope: (fault for part in parts for fault in part(value, path, scope))
    if type(field.value) is list:
        return _items([_compile(item) for item in field])
    expression = _expression(field.value, field) if type(field.value) is str else None
    literal = _unescaped(field.value) if type(field.value) is str else field.value

    def equals(value: Json, path: str, scope: Scope) -> Iterator[str]:
        wanted = expression(value, scope) if expression else literal
        if go_json(value) != go_json(wanted):
            yield f"{path.removeprefix('.')}: want {go_json(wanted)}, got {go_json(value)}"

    return equals


def _items(items: list[Assertion]) -> Assertion:
    def check(value: Json, path: str, scope: Scope) -> Iterator[str]:
        if type(value) is not list or len(value) != len(items):
            yield f"{path.removeprefix('.')}: want a list of {len(items)}, got {go_json(value)}"
            return
        for index, item in enumerate(items):
            yield from item(value[index], f"{path}[{index}]", scope)

    return check


def _entry(key: str, field: Field) -> Assertion:
    parts = _KEY.fullmatch(key)
    assert parts is not None
    if parts["binding"]:
        raise field.error("bindings are not supported", Fault.UNSUPPORTED)
    expression, name, inner = _expression(parts["body"], field), _unescaped(parts["body"]), _compile(field)

    def check(value: Json, path: str, scope: Scope) -> Iterator[str]:
        path = f"{path}.{key}"
        found = expression(value, scope) if expression else value.get(name, MISSING) if type(value) is dict else MISSING
        if found is MISSING:
            yield f"{path.removeprefix('.')}: there is no such field"
        elif not parts["each"]:
            yield from inner(found, path, scope)
        elif type(found) in (list, dict):
            for step, item in found.items() if type(found) is dict else enumerate(found):
                yield from inner(item, f"{path}[{step}]", scope)
        else:
            yield f"{path.removeprefix('.')}: want a list or a map, got {type_name(found)}"

    return check


def _expression(text: str, field: Field) -> Callable[[Json, Scope], Json] | None:
    if not (text.startswith("(") and text.endswith(")")):
        return None
    try:
        query = compile_query(text[1:-1])
    except ExpressionError as error:
        raise field.error(str(error)) from None

    def project(value: Json, scope: Scope) -> Json:
        try:
            return query(value, scope)
        except MissingKey:
            return None

    return project


def _unescaped(text: str) -> str:
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] == "\\" else text
