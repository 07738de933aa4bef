"""A repeated key is refused wherever it would silently change what we enforce."""

import asyncio
import json
from pathlib import Path

import pytest

from proxy.documents.files import DEFAULT_LIMITS, InputError, parse_documents
from proxy.sources.files import PolicyFiles
from tests.support.engine import problems_of
from tests.support.expressions import query
from tests.support.offline import command, needs_team, pod, policy, rule, write

CASE = Path(__file__).parents[2] / "conformance" / "refused" / "repeated-key-drops-rules"
POLICY = "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\n"
POD = "apiVersion: v1\nkind: Pod\n"


def read(text):
    return [document.value for document in parse_documents(text.encode(), "file")]


def listed(*items, head="apiVersion: v1\nkind: List\n"):
    return f"{head}items:\n" + "".join("- " + item.replace("\n", "\n  ").rstrip(" ") for item in items)


@pytest.mark.parametrize(
    "arguments",
    [("check", CASE / "policy.yaml"), ("test", CASE), ("apply", CASE / "policy.yaml", "-r", CASE / "resources.yaml")],
    ids=lambda arguments: arguments[0],
)
def test_commands_name_the_key_and_both_lines(arguments):
    done = command(*arguments)
    assert done.status != 0
    assert 'the key "rules" is repeated (lines 8 and 21)' in done.out + done.err


def test_serve_does_not_start_with_such_a_file():
    class Store:
        async def replace(self, *_, **__):
            return []

    with pytest.raises(InputError, match=r'policy\.yaml:21: the key "rules" is repeated'):
        asyncio.run(PolicyFiles([CASE / "policy.yaml"], Store(), DEFAULT_LIMITS).load())


@pytest.mark.parametrize(
    ("text", "key", "first", "second"),
    [
        (POLICY + "spec:\n  rules:\n  - match: {}\n    name: a\n    match: {}\n", "match", 5, 7),
        (POLICY + "spec: {on: 1,\n 'true': 2}\n", "true", 3, 4),
        (POLICY + "a: &x {b: 1}\nspec:\n  c: 1\n  <<: *x\n  c: 2\n", "c", 5, 7),
        ("apiVersion: policies.kyverno.io/v1\nkind: PolicyException\nspec: 1\nspec: 2\n", "spec", 3, 4),
        ("apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingAdmissionPolicy\na: 1\na: 2\n", "a", 3, 4),
        ("apiVersion: cli.kyverno.io/v1alpha1\nkind: Test\nresults: []\nresults: []\n", "results", 3, 4),
        ("policies: [a]\nshadow: false\npolicies: [b]\n", "policies", 1, 3),
        (POLICY + POD, "apiVersion", 1, 3),
        (listed(POD + "a: 1\na: 2\n", POLICY + "a: 1\na: 2\n"), "a", 10, 11),
        (listed(POLICY + "a: 1\na: 2\n", head="kind: List\n") + "apiVersion: v1\n", "a", 5, 6),
        (listed(POD + POD), "apiVersion", 4, 6),
        (listed(POD) + "items: []\n", "items", 3, 6),
        ('{"a": 1}\n{"apiVersion": "kyverno.io/v1", "kind": "Policy",\n"a": "\\": {",\n"\\u0061"\n: 2}', "a", 3, 4),
        (
            '{"kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod", "a": 1, "a": 2},\n{"b": 1,\n"b": 2}]}',
            "b",
            2,
            3,
        ),
    ],
)
def test_refused(text, key, first, second):
    with pytest.raises(
        InputError, match=rf'^file:{second}: the key "{key}" is repeated \(lines {first} and {second}\)'
    ):
        read(text)


def test_a_key_may_override_one_that_is_merged_in_or_recur_in_another_map():
    (found,) = read(POLICY + "a: &x {b: 1, c: {b: 1}}\nspec: {<<: *x, b: 2}\nlist: [{b: 1}, {b: 2}]\nb: 3\n")
    assert found["spec"] == {"b": 2, "c": {"b": 1}}


@pytest.mark.parametrize(
    "text",
    [
        POD + "spec: {a: 1}\nspec: {b: 1, b: 2}\n",
        listed(POD + "spec: {kind: 1, kind: 2}\nspec: {b: 2}\n"),
        '{"apiVersion": "v1", "kind": "Pod", "spec": {"a": 1}, "spec": {"b": 2}}',
    ],
)
def test_an_object_to_judge_keeps_the_last_value_as_kubectl_sends_it(text):
    assert read(text) == [{"apiVersion": "v1", "kind": "Pod", "spec": {"b": 2}}]


def test_a_json_patch_that_lacks_a_dash_loses_no_operation():
    patch = "- op: remove\n  path: /a\n  op: remove\n  path: /b\n"
    (problem,) = problems_of(policy("p", rule("r", mutate={"patchesJson6902": patch})))
    assert 'the key "op" is repeated (lines 1 and 3)' in problem


def test_data_that_a_rule_parses_keeps_the_last_value():
    assert query("parse_yaml(@)", "a: 1\na: 2") == {"a": 2}


def test_a_values_file_cannot_repeat_a_field_in_another_letter_case(tmp_path):
    values = write(tmp_path / "values.yaml", json.dumps({"globalValues": {"a": 1}, "globalvalues": {"b": 1}}))
    files = write(tmp_path / "policy.yaml", policy("p", needs_team())), write(tmp_path / "pod.yaml", pod("a", team="b"))
    done = command("apply", files[0], "-r", files[1], "-f", values)
    assert '"globalvalues" repeats "globalValues"' in done.err


def test_apply_names_a_value_that_an_object_loses(tmp_path):
    resource = tmp_path / "pod.yaml"
    resource.write_text("apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  labels: {x: y}\n  labels: {team: b}\n")
    done = command("apply", write(tmp_path / "policy.yaml", policy("p", needs_team())), "-r", resource)
    assert done.status == 0
    assert f'Warning: {resource}:6: the key "labels" is repeated (lines 5 and 6)' in done.err
