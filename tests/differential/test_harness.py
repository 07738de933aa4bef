"""The comparison must report a fault that is put into our engine on purpose, and nothing without one."""

import json

import pytest

from proxy.rules.conditions import compiler as compiled_conditions
from proxy.rules.patch.merge import compiler as merge_compiler
from proxy.rules.patch.merge import lists as merge_lists
from proxy.rules.patch.merge import values as merge
from proxy.values.json import MISSING
from tests.differential import conditions, mutation, patterns, validation_runs
from tests.differential.report import Report
from tests.support.engine import Engine

KYVERNO_SAID = {}


@pytest.fixture(autouse=True)
def small_and_remembered(monkeypatch):
    """Kyverno runs once for each input, whatever is done to our side."""

    def remembered(run):
        def ask(*inputs):
            if (key := json.dumps(inputs)) not in KYVERNO_SAID:
                KYVERNO_SAID[key] = run(*inputs)
            return KYVERNO_SAID[key]

        return ask

    monkeypatch.setattr(mutation, "kyverno_results", remembered(mutation.kyverno_results))
    monkeypatch.setattr(validation_runs, "_kyverno", remembered(validation_runs._kyverno))
    monkeypatch.setattr(conditions, "OPERATORS", ["Equals", "DurationLessThan"])


def faults_in(part):
    return part.compare(1, {mutation: 160, conditions: 500, patterns: 900}[part]).faults


def wrap_merge(monkeypatch, name, change):
    real = getattr(merge, name)
    for module in (each for each in (merge, merge_lists) if hasattr(each, name)):
        monkeypatch.setattr(module, name, lambda *arguments: change(real(*arguments), *arguments))


def without_empty_maps(value):
    if isinstance(value, dict):
        return {key: without_empty_maps(child) for key, child in value.items() if child != {}}
    return list(map(without_empty_maps, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("part", [mutation, conditions, patterns], ids=lambda part: part.__name__)
def test_the_engine_as_it_is_has_no_fault(part):
    assert faults_in(part) == []


def test_merged_lists_that_are_reversed_are_reported(monkeypatch):
    wrap_merge(monkeypatch, "merge_items", lambda merged, *_: merged[::-1])
    assert any("are in the order" in fault for fault in faults_in(mutation))


def test_a_merge_that_deletes_empty_maps_is_reported(monkeypatch):
    real = merge_compiler.patch_function

    def deleting(*parts):
        patch = real(*parts)
        return lambda resource, scope: without_empty_maps(patch(resource, scope))

    monkeypatch.setattr(merge_compiler, "patch_function", deleting)
    assert any("emptyDir" in fault.splitlines()[-1] for fault in faults_in(mutation))


def test_a_lost_empty_map_is_reported_though_kyverno_loses_it_too(monkeypatch):
    wrap_merge(monkeypatch, "merge_value", lambda merged, patch, *_: MISSING if patch == {} else merged)
    mutate = {"patchStrategicMerge": {"spec": {"volumes": [{"name": "new", "emptyDir": {}}]}}}
    resource = mutation.reviews.pod(name="c-0", namespace="default")
    monkeypatch.setattr(mutation, "make_case", lambda *_: mutation.Case("c", mutate, [resource]))
    report = mutation.compare(1, 1)
    assert report.agreed == 1 and "is lost" in report.faults[0]


@pytest.mark.parametrize(
    ("operator", "is_wrong_for"),
    [
        ("Equals", lambda key, value: type(key) is type(value) is str and key[:1].isdigit() and value[:1].isalpha()),
        ("DurationLessThan", lambda key, value: float in (type(key), type(value))),
    ],
)
def test_a_wrong_verdict_on_operands_that_have_an_excuse_is_reported(monkeypatch, operator, is_wrong_for):
    real = compiled_conditions.COMPARISONS[operator]
    monkeypatch.setitem(
        compiled_conditions.COMPARISONS,
        operator,
        lambda key, value, scope: real(key, value, scope) != is_wrong_for(key, value),
    )
    assert any(f" {operator} " in fault for fault in faults_in(conditions))


def test_a_pattern_that_fails_where_it_should_skip_is_reported(monkeypatch):
    real = Engine.status
    monkeypatch.setattr(Engine, "status", lambda *given: "fail" if real(*given) == "skip" else real(*given))
    assert any("'skip'" in fault for fault in faults_in(patterns))


def test_an_error_of_kyvernos_is_excused_only_where_an_anchored_key_is_absent():
    pattern = {"(a)": 1, "=(b)": 1, "c": 1}
    assert patterns.known(pattern, {"c": 2}, "fail", "error")
    assert not patterns.known(pattern, {"a": 1, "c": 2}, "fail", "error")


def test_an_excuse_that_covers_too_much_is_reported():
    report = Report()
    for _ in range(100):
        report.record("case", "pass", "fail", lambda: "a bug")
    assert "past its cap" in report.faults[0]
