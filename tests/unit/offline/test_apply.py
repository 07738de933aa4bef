import io
import json
import re
import sys
from pathlib import Path

import pytest

from proxy.cli.output import terminal
from proxy.documents.files import dump_yaml, read_documents
from tests.support.offline import (
    FakeTerminal,
    command,
    counts,
    exception,
    needs_team,
    pod,
    policy,
    rule,
    says,
    sets_label,
    write,
)

TEAMS = policy("teams", needs_team())
ADDS_TEAM = policy("z-adds", sets_label("add", **{"+(team)": "none"}))


def apply(policies, resources, *flags, **options):
    return command("apply", write("p.yaml", *policies), "-r", write("r.yaml", *resources), *flags, **options)


def read(path):
    return [document.value for document in read_documents(path)]


def test_failures_are_listed_and_counted():
    done = apply([TEAMS], [pod("good", team="a"), pod("bad")])
    assert (done.status, done.last_line) == (1, counts(passed=1, fail=1))
    assert (
        "policy teams -> resource default/Pod/bad failed: r.yaml:12\n1 - needs-team validation error: a team"
        in done.out
    )
    assert apply([TEAMS], [pod("good", team="a")]).status == 0


def test_validation_sees_the_mutated_object():
    done = apply([TEAMS, ADDS_TEAM], [pod("a"), pod("b", team="own")])
    assert (done.status, done.last_line) == (0, counts(passed=3, skip=1))
    assert "team: none" in done.out
    assert "team: own" not in done.out


def test_mutations_run_in_the_order_of_the_webhook():
    policies = [policy("b", sets_label("set", by="b")), policy("a", sets_label("set", by="a"))]
    assert apply(policies, [pod("a")], "-i").documents == [pod("a", "default", by="b")]


@pytest.mark.parametrize(
    ("flags", "status", "line"),
    [
        ((), 1, counts(fail=1)),
        (("--audit-warn",), 0, counts(warn=1)),
        (("--audit-warn", "--warn-exit-code", "3"), 3, counts(warn=1)),
    ],
)
def test_audit_failures(flags, status, line):
    done = apply([policy("teams", needs_team(), validationFailureAction="Audit")], [pod("bad")], *flags)
    assert (done.status, done.last_line) == (status, line)


def test_what_counts_as_a_warning():
    assert apply([TEAMS], [pod("bad")], "--audit-warn").last_line == counts(fail=1)
    unscored = policy("teams", needs_team(), annotations={"policies.kyverno.io/scored": "false"})
    assert apply([unscored], [pod("bad")]).last_line == counts(warn=1)
    unmatched = policy("teams", needs_team(kind="Service"))
    assert apply([unmatched], [pod("bad")], "--warn-no-pass", "--warn-exit-code", "4").status == 4


def test_system_namespaces_are_not_left_out():
    assert apply([TEAMS], [pod("bad", "kube-system")]).last_line == counts(fail=1)


def test_exceptions():
    excuse = exception("teams", "needs-team", "bad")
    assert apply([TEAMS], [pod("bad")], "-e", write("e.yaml", excuse)).last_line == counts(skip=1)
    assert apply([TEAMS], [pod("bad"), excuse], "--exceptions-with-resources").last_line == counts(skip=1)
    assert apply([TEAMS], [pod("bad"), excuse]).last_line == counts(fail=1)


def test_folders_lists_commas_and_standard_input(monkeypatch):
    write("all/policy.yml", TEAMS)
    write("all/values.yaml", {"replicas": 2})
    write("all/component.yaml", {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"})
    write("all/sub/pods.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": [pod("a"), pod("b")]}))
    write("c.yaml", pod("c"))
    piped = io.BufferedReader(io.BytesIO(dump_yaml(pod("d", team="a")).encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    assert command("apply", "all", "-r", "all,c.yaml", "-r", "-").last_line == counts(passed=1, fail=3)


def test_output_file_may_be_the_input():
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n"}}
    assert apply([ADDS_TEAM], [pod("a"), namespace], "-o", "r.yaml").status == 0
    assert read("r.yaml") == [pod("a", "default", team="none"), namespace]


def test_a_failed_run_leaves_the_output_alone():
    write("out.yaml", "kept: true\n")
    assert apply([ADDS_TEAM], [pod("a"), "a: [\n"], "-o", "out.yaml").status == 1
    assert read("out.yaml") == [{"kept": True}]
    assert sorted(path.name for path in Path().iterdir()) == ["out.yaml", "p.yaml", "r.yaml"]


def test_output_folder_loses_no_object_and_no_name_leaves_it():
    for _ in range(2):
        apply([ADDS_TEAM], [pod("a", "one"), pod("a", "two"), pod("../up")], "-o", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["..%2Fup-mutated.yaml", "a-mutated.yaml"]
    assert read("out/a-mutated.yaml") == [pod("a", "one", team="none"), pod("a", "two", team="none")]


@pytest.mark.parametrize("form", ["yaml", "json"])
@pytest.mark.parametrize("count", [0, 2])
def test_policy_report(form, count):
    severe = policy("teams", needs_team(), annotations={"policies.kyverno.io/severity": "high"})
    resources = [pod(f"bad{number}") for number in range(count)] or [{**pod("a"), "kind": "Other"}]
    done = apply([severe], resources, "-p", "--output-format", form)
    (report,) = [json.loads(done.out)] if form == "json" else done.documents
    assert report["kind"] == "ClusterPolicyReport"
    assert report["summary"] == {"pass": 0, "fail": count, "warn": 0, "error": 0, "skip": 0}
    assert [(each["result"], each["severity"], each["resources"][0]["name"]) for each in report["results"]] == [
        ("fail", "high", f"bad{number}") for number in range(count)
    ]
    assert done.err.splitlines()[-1] == counts(fail=count)


def test_table():
    lines = apply([TEAMS], [pod("good", team="a"), pod("bad")], "-t").out.splitlines()
    assert lines[1].split() == ["1", "teams", "needs-team", "Pod/default/good", "Pass", "r.yaml:1"]
    assert lines[2].index("Fail") == lines[0].index("RESULT")


@pytest.mark.parametrize("flags", [(), ("-t",), ("--explain",)])
def test_an_object_cannot_write_to_the_terminal(flags):
    forged = f"\x1b[2J\n{counts(passed=9)}"
    done = apply([policy("p", says("{{ request.object.metadata.labels.a }}"))], [pod(forged, a=forged)], *flags)
    assert "\x1b" not in done.out
    assert counts(passed=9) not in done.out.splitlines()


def test_colour_follows_the_terminal(monkeypatch):
    assert "\x1b[31m" in apply([TEAMS], [pod("bad")], stream=FakeTerminal).out
    assert "\x1b" not in apply([TEAMS], [pod("bad")], "--remove-color", stream=FakeTerminal).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in apply([TEAMS], [pod("bad")], stream=FakeTerminal).out


def test_progress_is_only_for_a_terminal(monkeypatch):
    monkeypatch.setattr(terminal, "_PROGRESS_AFTER", -1)
    shown = apply([TEAMS], [pod("a")], stream=FakeTerminal).err
    assert (shown.startswith("\r1 resources"), shown.endswith("\r\x1b[K")) == (True, True)
    assert apply([TEAMS], [pod("a")]).err == ""


def test_explain_covers_every_rule():
    condition = {"key": "{{ request.object.metadata.name }}", "operator": "Equals", "value": "other"}
    rules = needs_team(), needs_team("services", "Service"), says("no", preconditions={"all": [condition]})
    done = apply([policy("p", *rules)], [pod("bad")], "--explain")
    failed, unmatched, skipped = (done.out.split(f"  p/{name}: ")[1] for name in ("needs-team", "services", "says"))
    assert failed.startswith("fail (")
    assert " ms)" in failed
    assert unmatched.startswith("no result")
    assert "Service" in unmatched
    assert skipped.startswith("skip")
    assert re.search(r"compared .?bad.? Equals .?other", skipped)
    assert done.last_line == counts(fail=1, skip=1)


def test_a_broken_rule_is_one_error_and_the_others_run():
    done = apply([policy("p", needs_team(), rule("typo", validate={"patern": {}}))], [pod("a", team="a"), pod("b")])
    assert (done.status, done.last_line) == (1, counts(passed=1, fail=1, error=1))
    line = Path("p.yaml").read_text().splitlines().index("      patern: {}") + 1
    assert f"p.yaml:{line}: " in done.err
    assert 'did you mean "pattern"' in done.err


@pytest.mark.parametrize(
    ("policies", "resources", "flags", "message"),
    [
        ([pod("a")], [pod("a")], (), "there is no policy in p.yaml"),
        ([TEAMS], ["# nothing\n"], (), "there is no resource in r.yaml"),
        ([TEAMS], ["- a\n"], (), "r.yaml:1: expected a Kubernetes object, found a list"),
        ([TEAMS], ["apiVersion: v1\n"], (), "r.yaml:1: kind: this field is required"),
        ([TEAMS], ["apiVersion: v1\nkind: Pod\nmetadata: []\n"], (), "r.yaml:3: metadata: expected a map"),
        ([TEAMS], [pod("a")], ("-r", "https://example.com/a.yaml"), "URLs are not fetched"),
        ([TEAMS], [pod("a")], ("-f", "absent.yaml"), "absent.yaml: no such file"),
        ([TEAMS], [pod("a")], ("-f", "."), "is a directory"),
        ([TEAMS], [pod("a")], ("-o", "p.yaml/out"), "cannot write to p.yaml/out"),
        ([TEAMS], [pod("a")], ("-s", "request.operation=update"), 'did you mean "UPDATE"'),
        ([TEAMS], [pod("a")], ("-s", "novalue"), "expected NAME=VALUE"),
        ([TEAMS], [pod("a")], ("--cluster-wide-resources",), "needs --cluster"),
        ([TEAMS], [pod("a")], ("--cluster", "--kubeconfig", "absent"), "cannot read absent"),
    ],
)
def test_bad_input(policies, resources, flags, message):
    done = apply(policies, resources, *flags)
    assert done.status != 0
    assert message in done.err


def test_a_kind_in_the_wrong_case_is_pointed_out():
    done = apply([TEAMS], [{**pod("a"), "kind": "pod"}, {**pod("b"), "kind": "pod"}, pod("c")])
    assert done.err == 'Warning: rules for "Pod" do not match the kind "pod"\n'


def test_an_object_at_the_nesting_limit():
    def nested_pod(depth):
        return dump_yaml(pod("a")) + "deep: " + "{a: " * (depth - 1) + "1" + "}" * (depth - 1)

    done = apply([ADDS_TEAM, TEAMS], [nested_pod(200)], "-i")
    assert (done.status, done.documents[0]["metadata"]["labels"]) == (0, {"team": "none"})
    assert "max-depth" in apply([TEAMS], [nested_pod(201)]).err
    assert apply([ADDS_TEAM, TEAMS], [nested_pod(240)], "-i", "--max-depth", "240").status == 0
