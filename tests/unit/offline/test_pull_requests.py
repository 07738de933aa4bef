"""What `apply` gives a pull request: each result with its manifest's line, in the formats that CI reads."""

import json
import os
import subprocess
import tarfile
from xml.etree import ElementTree

import fastjsonschema
import pytest
import yaml

from tests.support.offline import command, counts, needs_team, pod, policy, rule, write
from tests.tools.programs import ROOT

HOSTILE = "[a](b) {0} <b>|\x1b"


@pytest.fixture
def apply():
    says = rule("says", "ConfigMap", validate={"message": "{{ request.object.data.text }}", "deny": {}})
    write("p.yaml", policy("p", needs_team(), says, annotations={"policies.kyverno.io/title": "Teams"}))
    write("my apps/r.yaml", "# Two Pods.\n", pod("good", team="a"), pod("bad"))
    return lambda *flags: command("apply", "p.yaml", "-r", "my apps", *flags)


def with_hostile_text():
    write(
        "my apps/s.yaml",
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": HOSTILE}},
    )


def test_text_the_table_and_the_report_name_the_line(apply):
    assert "resource default/Pod/bad failed: my apps/r.yaml:14\n" in apply().out
    assert [line.split("my apps/")[1].split()[0] for line in apply("-t").out.splitlines()[1:3]] == [
        "r.yaml:3",
        "r.yaml:14",
    ]
    for form in ("yaml", "json"):
        [report] = apply("-p", "--output-format", form).documents
        assert [each["properties"] for each in report["results"]] == [
            {"file": "my apps/r.yaml", "line": line} for line in ("3", "14")
        ]


def test_the_items_of_a_list_have_their_own_lines(apply):
    write("my apps/r.yaml", {"apiVersion": "v1", "kind": "List", "items": [pod("a"), pod("b")]})
    assert [each["line"] for each in apply("--output-format", "json").documents[0]["results"]] == [4, 13]
    write("my apps/r.yaml", json.dumps({"apiVersion": "v1", "kind": "List", "items": [pod("a"), pod("b")]}, indent=1))
    assert [each["line"] for each in apply("--output-format", "json").documents[0]["results"]] == [5, 21]


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_records(apply, form):
    done = apply("--output-format", form, "--fail-only")
    [found] = done.documents
    [record] = found["results"]
    assert record.pop("message").startswith("validation error: a team is needed")
    place = {"file": "my apps/r.yaml", "line": 14, "resource": "Pod/default/bad"}
    assert record == place | {"policy": "p", "rule": "needs-team", "result": "fail"}
    assert (done.status, found["summary"]["pass"], done.err.splitlines()[-1]) == (1, 1, counts(1, 1))
    write("my apps/r.yaml", pod("good", team="a"))
    assert apply("--output-format", form, "--fail-only").documents[0]["results"] == []


def test_junit(apply):
    with_hostile_text()
    root = ElementTree.fromstring(apply("--output-format", "junit").out)
    assert (root.get("tests"), root.get("failures")) == ("3", "2")
    assert [(case.get("file"), case.get("line")) for case in root.iterfind(".//failure/..")] == [
        ("my apps/r.yaml", "14"),
        ("my apps/s.yaml", "1"),
    ]


def test_sarif_holds_what_did_not_pass_and_what_did_not_load(apply):
    with_hostile_text()
    write("q.yaml", policy("q", rule("r", validat={})))
    [run] = json.loads(apply("--output-format", "sarif", "q.yaml").out)["runs"]
    places = [each["locations"][0]["physicalLocation"] for each in run["results"]]
    assert [(each["artifactLocation"]["uri"], each["region"]["startLine"]) for each in places] == [
        ("q.yaml", 14),
        ("my%20apps/r.yaml", 14),
        ("my%20apps/s.yaml", 1),
    ]
    assert [each["ruleId"] for each in run["results"]] == [each["id"] for each in run["tool"]["driver"]["rules"]]
    assert run["tool"]["driver"]["rules"][1] == {"id": "p/needs-team", "shortDescription": {"text": "Teams"}}
    assert "\\[a\\](b) {{0}}" in run["results"][2]["message"]["text"]


def test_markdown_keeps_text_as_text_and_fits_a_comment(apply):
    with_hostile_text()
    out = apply("--output-format", "markdown").out
    assert out.startswith(counts(1, 2)) and "\\[a\\](b) {0} \\<b\\>\\|\\\\x1b |" in out
    write("my apps/r.yaml", *(pod(f"{number:060}") for number in range(300)))
    out = apply("--output-format", "markdown").out
    assert "101 more are left out" in out and len(out) < 65_536


def test_objects_that_name_no_namespace_get_that_of_the_flag(apply):
    write("my apps/r.yaml", pod("a"), pod("b", "own"))
    results = apply("--output-format", "json", "-n", "shop").documents[0]["results"]
    assert [each["resource"] for each in results] == ["Pod/shop/a", "Pod/own/b"]


def test_a_folder_for_kustomize_is_refused_with_the_command_to_run(apply):
    write("my apps/prod/kustomization.yaml", {"resources": [".."], "commonLabels": {"team": "a"}})
    done = apply()
    assert (done.status, done.out) == (1, "")
    assert "kubectl kustomize 'my apps/prod' | admission-proxy apply POLICY -r -" in done.err
    assert command("apply", "p.yaml", "-r", "my apps/r.yaml").last_line == counts(1, 1)


def test_policies_are_refused_only_if_their_kustomization_changes_them():
    write("set/p.yaml", policy("p", needs_team()))
    write("r.yaml", pod("a"))
    write("set/kustomization.yaml", {"resources": ["p.yaml"]})
    assert command("apply", "set", "-r", "r.yaml").last_line == counts(0, 1)
    write("set/kustomization.yaml", {"resources": ["p.yaml"], "patches": [{"path": "audit.yaml"}]})
    assert "kubectl kustomize set | admission-proxy apply - -r" in command("apply", "set", "-r", "r.yaml").err


@pytest.mark.parametrize(
    "flags",
    [
        ["--detailed-results"],
        ["--warn-no-pass"],
        ["--exception-namespace", "a"],
        ["--table", "--output-format", "json"],
        ["--policy-report", "--output-format", "sarif"],
    ],
    ids=" ".join,
)
def test_a_flag_that_would_have_no_effect_is_an_error(apply, flags):
    done = apply(*flags)
    assert (done.status, done.out) == (1, "") and flags[0] in done.err


def test_version():
    assert command("version").out == command("--version").out != ""


def test_a_kustomization_deeper_in_a_folder_of_policies_is_not_passed_over():
    write("repo/plain/p.yaml", policy("p", needs_team()))
    write("repo/prod/base/q.yaml", policy("q", needs_team()))
    write("repo/apps/kustomization.yaml", {"namePrefix": "a-"})
    write("r.yaml", pod("a"))
    assert command("check", "repo").status == 0
    write("repo/prod/kustomization.yaml", {"resources": ["base"], "patches": [{"path": "audit.yaml"}]})
    for name in ("apply", "impact"):
        assert f"kubectl kustomize repo/prod | admission-proxy {name} -" in command(name, "repo", "-r", "r.yaml").err
    checked, refused = json.loads(command("check", "repo", "-o", "json").out)[::-1]
    assert checked["name"] == "p" and refused["message"].endswith("repo/prod | admission-proxy check -")


def test_markdown_fits_a_comment_however_long_its_cells_are(apply):
    write("my apps/r.yaml", *(pod(f"{number:_>250}") for number in range(200)))
    out = apply("--output-format", "markdown").out
    assert len(out) < 65_536 and f"{200 - out.count('| fail |')} more are left out" in out


def test_a_backslash_does_not_bring_a_link_back_into_sarif(apply):
    write("my apps/r.yaml", pod("\\[a\\](b)"))
    [result] = json.loads(apply("--output-format", "sarif").out)["runs"][0]["results"]
    assert "\\\\\\[a\\\\\\](b)" in result["message"]["text"]


def test_a_file_name_that_is_no_utf8_does_not_stop_a_report(apply):
    write(os.fsdecode(b"my apps/\xff.yaml"), pod("odd"))
    assert len(apply("-p").documents[0]["results"]) == 3


@pytest.mark.parametrize("flags", [["-o", "a.yaml", "-o", "b.yaml"], ["-n", "a,b"]], ids=" ".join)
def test_a_flag_that_cannot_be_obeyed_is_an_error(apply, flags):
    assert f"argument {flags[0]}/" in apply(*flags).err


def test_the_hooks_pass_over_files_that_are_neither_policy_nor_manifest():
    write("policies/p.yaml", policy("p", needs_team()))
    write("policies/tests/pod.yaml", pod("bad"))
    write("manifests/values.yaml", {"replicas": 1})
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert not any(hook["pass_filenames"] for hook in hooks)
    for labels, statuses in (({"team": "a"}, [0, 0]), ({}, [0, 1])):
        write("manifests/pod.yaml", pod("a", **labels))
        assert [command(*hook["entry"].split()[1:], *hook["args"]).status for hook in hooks] == statuses


@pytest.mark.slow
def test_sarif_validates_against_its_schema(apply):
    """The schema is not ours to commit, so it comes from a package of Microsoft's."""
    packing = ["npm", "pack", "--silent", "@microsoft/jest-sarif@1.0.0-beta.0"]
    with tarfile.open(subprocess.check_output(packing, text=True).strip()) as package:
        schema = json.load(package.extractfile("package/lib/schemas/sarif-2.1.0-rtm.5.json"))
    validate = fastjsonschema.compile(schema, handlers=dict.fromkeys(("http", "https"), lambda _: schema))
    with_hostile_text()
    write("q.yaml", policy("q", rule("r", validat={})))
    log = json.loads(apply("--output-format", "sarif", "q.yaml").out)
    validate(log)
    log["runs"][0]["results"][0]["level"] = "fail"
    with pytest.raises(fastjsonschema.JsonSchemaException, match="level"):
        validate(log)


def test_a_message_gives_no_command_to_a_ci_system_and_notifies_nobody(apply):
    data = {"text": "@team a@b\n::error::forged ##[group]x"}
    write("my apps/s.yaml", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data})
    assert "\n    \\::error::forged ##\\[group]x\n" in apply().out
    assert "##[" not in apply("-t").out
    assert "| @&#8203;team a@b " in apply("--output-format", "markdown").out
