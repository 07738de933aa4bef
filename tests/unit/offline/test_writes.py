"""`apply`, `test` and `check` on rules that generate, change or delete."""

import json
from pathlib import Path

import pytest

from tests.support.offline import command, counts, write
from tests.support.writes import cel, classic, stored

TRIGGER = stored("ConfigMap", "team/trigger")
MADE = stored("Secret", "team/made", {"a": "b"})
TARGET = stored("Secret", "team/target")
GENERATES = {"apiVersion": "v1", "kind": "Secret", "namespace": "team", "name": "made"}
GENERATING = classic({"generate": GENERATES | {"data": {"data": {"a": "b"}}}})
CHANGING = classic({"mutate": {"targets": [{"kind": "Secret"}], "patchStrategicMerge": {"data": {"a": "b"}}}})
DELETING = cel("DeletingPolicy", {"schedule": "0 * * * *"})


def test_apply_prints_what_would_be_written():
    write("r.yaml", TRIGGER)
    done = command("apply", write("p.yaml", GENERATING), "-r", "r.yaml")
    assert "# p/r generates Secret/team/made for ConfigMap/team/trigger" in done.out
    assert (done.status, "  a: b" in done.out, done.last_line) == (0, True, counts(passed=1))
    done = command("apply", write("p.yaml", CHANGING), "-r", "r.yaml", "--target-resource", write("t.yaml", TARGET))
    assert "# p/r changes Secret/team/target" in done.out
    assert "to 1 resource" in done.out
    assert "# p deletes ConfigMap/team/trigger" in command("apply", write("p.yaml", DELETING), "-r", "r.yaml").out


def test_generated_objects_go_to_files_and_never_to_kubectl():
    arguments = "apply", write("p.yaml", GENERATING), "-r", write("r.yaml", TRIGGER)
    assert command(*arguments, "--stdin").documents == [TRIGGER]
    command(*arguments, "-o", "out")
    assert sorted(each.name for each in Path("out").iterdir()) == ["made-generated.yaml", "trigger-mutated.yaml"]


def run_test(policy, row, *expected, **fields):
    write("expected.yaml", *expected)
    row = {"policy": "p", "rule": "r", "resources": ["trigger"], "result": "pass"} | row
    files = {"policies": [str(write("p.yaml", policy))], "resources": [str(write("r.yaml", TRIGGER))]}
    write(
        "kyverno-test.yaml",
        {"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "results": [row], **files, **fields},
    )
    return command("test", ".")


@pytest.mark.parametrize(
    ("result", "expected", "reason"),
    [
        ("pass", [MADE], "Ok"),
        ("pass", [stored("Secret", "team/made", {"a": "b"}, labels={"generate.kyverno.io/rule-name": "r"})], "Ok"),
        ("pass", [MADE | {"data": {"a": "c"}}], "Resource diff"),
        ("pass", [MADE, TARGET], "Not generated"),
        ("pass", [TARGET], "does not hold Secret/team/made"),
        ("fail", [MADE | {"data": {"a": "c"}}], "Want fail, got pass"),
    ],
)
def test_generated_objects_are_compared_both_ways(result, expected, reason):
    done = run_test(GENERATING, {"generatedResource": "expected.yaml", "result": result}, *expected)
    assert (done.status, reason in done.out) == (int(reason != "Ok"), True)


def test_a_clone_with_no_source_does_not_pass():
    cloning = classic({"generate": GENERATES | {"clone": {"namespace": "shared", "name": "a"}}})
    row = {"generatedResource": "expected.yaml"}
    assert "Want pass, got skip" in run_test(cloning, row, MADE).out
    write("source.yaml", stored("Secret", "shared/a", {"a": "b"}))
    assert run_test(cloning, row | {"cloneSourceResource": "source.yaml"}, MADE).status == 0


@pytest.mark.parametrize(("value", "status"), [("b", 0), ("c", 1)])
@pytest.mark.parametrize("name", ["team/target", "trigger"])
def test_changed_targets_are_compared(name, value, status):
    row, targets = {"resources": [name], "patchedResources": "expected.yaml"}, [str(write("t.yaml", TARGET))]
    assert run_test(CHANGING, row, TARGET | {"data": {"a": value}}, targetResources=targets).status == status


@pytest.mark.parametrize(("result", "status"), [("pass", 0), ("fail", 1), ("skip", 1)])
def test_a_deletion_is_a_pass(result, status):
    assert run_test(DELETING, {"result": result}).status == status


@pytest.mark.parametrize(
    ("kind", "operations", "namespace", "topics"),
    [
        ("Pod", ["CREATE"], "", []),
        ("Pod", ["DELETE"], "", ["best-effort"]),
        ("Pod/exec", [], "", ["best-effort"]),
        ("Pod", [], "team", ["tenant-writes"]),
    ],
)
def test_check_says_what_may_not_happen(kind, operations, namespace, topics):
    match = {"resources": {"kinds": [kind], "operations": operations}}
    policy = classic({"match": match, "generate": GENERATES | {"name": "{{ request.userInfo.username }}"}}, namespace)
    (row,) = json.loads(command("check", write("p.yaml", policy), "-o", "json").out)
    assert (row["status"], [each["topic"] for each in row["warnings"]]) == ("runs unchanged", topics)
