"""Every file that `apply` or `impact` is given is used or named, and nothing that is refused reaches kubectl."""

import json
from pathlib import Path

import pytest

from tests.support.audit_events import event, lines
from tests.support.offline import command, counts, exception, needs_team, pod, policy, rule, sets_label, write

TEAMS = policy("teams", needs_team())


@pytest.fixture(autouse=True)
def _files():
    write("p.yaml", TEAMS)
    write("good.yaml", pod("good", team="a"))
    write("bad.yaml", pod("bad"))
    write("more/bad.yaml", pod("bad"))


@pytest.mark.parametrize(
    "words",
    [
        "p.yaml -r good.yaml bad.yaml",
        "p.yaml -r good.yaml more",
        "-r good.yaml bad.yaml p.yaml",
        "-r good.yaml p.yaml bad.yaml",
        "p.yaml --resource good.yaml bad.yaml --remove-color",
    ],
)
def test_every_path_of_a_glob_is_judged(words):
    done = command("apply", *words.split())
    assert (done.status, done.last_line) == (1, counts(passed=1, fail=1))


def test_policies_may_still_come_last():
    write("folder/p.yaml", TEAMS, pod("beside-the-policy"))
    write("e.yaml", exception("teams", "needs-team", "bad"))
    assert command("apply", "-r", "bad.yaml", "folder").last_line == counts(fail=1)
    assert command("apply", "-r", "bad.yaml", "p.yaml", "e.yaml").last_line == counts(skip=1)


@pytest.mark.parametrize(
    "documents", [[policy("other", needs_team()), pod("bad")], [exception("teams", "needs-team", "bad")]]
)
def test_a_policy_among_the_manifests_of_a_glob_is_an_error(documents):
    done = command("apply", "p.yaml", "-r", "bad.yaml", write("mixed.yaml", *documents))
    assert done.status == 1
    assert "mixed.yaml follows -r and holds" in done.err


def test_every_context_file_of_a_glob_is_read():
    for name in ("first", "second"):
        write(f"{name}.yaml", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"t": "a"}})
    context = [{"name": "teams", "configMap": {"name": "second", "namespace": "default"}}]
    looks_up = rule(
        "r", context=context, validate={"pattern": {"metadata": {"labels": {"team": "{{ teams.data.t }}"}}}}
    )
    write("p.yaml", policy("p", looks_up))
    done = command("apply", "p.yaml", "-r", "good.yaml", "--context-file", "first.yaml", "second.yaml")
    assert done.last_line == counts(passed=1)


def test_a_manifest_in_the_place_of_a_policy_is_named():
    assert "bad.yaml holds no policy" in command("apply", "p.yaml", "./bad.yaml", "-r", "good.yaml").err


@pytest.mark.parametrize("flag", ["-f", "-u"])
def test_a_second_file_does_not_replace_the_first(flag):
    done = command("apply", "p.yaml", "-r", "good.yaml", flag, write("a.yaml", {}), flag, write("b.yaml", {}))
    assert done.status == 2
    assert "it takes one file, and was given two" in done.err


@pytest.mark.parametrize("flags", [["-i"], ["-o", "-"]])
def test_a_refused_object_is_not_printed_for_kubectl(flags):
    done = command("apply", "p.yaml", "-r", "bad.yaml,good.yaml", *flags)
    assert (done.status, done.documents) == (1, [pod("good", "default", team="a")])
    assert "Pod/default/bad is left out" in done.err


def test_an_object_that_only_fails_an_audit_is_printed():
    write("p.yaml", policy("teams", needs_team(), validationFailureAction="Audit"))
    assert command("apply", "p.yaml", "-r", "bad.yaml", "-i").documents == [pod("bad", "default")]


def test_a_refusal_by_an_unscored_policy_still_fails_the_pipe():
    write("p.yaml", policy("teams", needs_team(), annotations={"policies.kyverno.io/scored": "false"}))
    done = command("apply", "p.yaml", "-r", "bad.yaml", "-i")
    assert (done.status, done.out) == (1, "")


def test_nothing_is_printed_past_a_policy_that_did_not_load():
    write("p.yaml", {**TEAMS, "kind": "ClusterPolcy"}, policy("adds", sets_label("add", a="b")))
    done = command("apply", "p.yaml", "-r", "bad.yaml", "-i")
    assert (done.status, done.out) == (1, "")


@pytest.mark.parametrize(
    "words",
    [
        "p.yaml --audit-log 1.log 2.json",
        "--audit-log 1.log 2.json p.yaml",
        "p.yaml --audit-log 1.log empty.log 2.json",
    ],
)
def test_impact_reads_every_log_of_a_glob(words):
    Path("1.log").write_bytes(lines(event("create", pod("first", "shop"))))
    Path("2.json").write_bytes(lines(event("create", pod("second", "shop"))) + b'{"cut off')
    Path("empty.log").touch()
    assert command("impact", "--enforce", *words.split()).last_line.startswith("newly refused: 2,")


def test_the_paths_of_a_glob_keep_their_place_among_those_of_other_flags():
    write("last.yaml", pod("last"))
    done = command("apply", "p.yaml", "-r", "good.yaml", "bad.yaml", "-r", "last.yaml")
    assert done.out.index("Pod/bad") < done.out.index("Pod/last")


@pytest.mark.parametrize(
    ("words", "totals"),
    [
        ("lenient.yaml --baseline lenient.yaml strict.yaml -r bad.yaml", "newly refused: 0, newly admitted: 1,"),
        ("--baseline lenient.yaml strict.yaml -r bad.yaml lenient.yaml", "newly refused: 0, newly admitted: 1,"),
        ("-r bad.yaml --baseline lenient.yaml strict.yaml", "newly refused: 1, newly admitted: 0,"),
    ],
)
def test_a_glob_of_baseline_policies_is_not_taken_for_new_ones(words, totals):
    write("strict.yaml", policy("teams", needs_team(), validationFailureAction="Enforce"))
    write("lenient.yaml", policy("other", rule("r", "Service", validate={"deny": {}})))
    assert command("impact", *words.split()).last_line.startswith(totals)


def test_globs_of_old_and_new_policies_in_one_row_are_an_error():
    done = command("impact", "-r", "bad.yaml", "--baseline", "p.yaml", "more", "good.yaml")
    assert (done.status, "not clear where the baseline ends" in done.err) == (1, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("check policies", "array.json:1: invalid: this is an array of policies"),
        ("apply policies -r good.yaml", "this is an array of policies"),
        ("apply p.yaml -r more", "array.json:1: expected a Kubernetes object, found a list"),
    ],
)
def test_an_array_of_objects_in_a_folder_is_an_error(words, cause):
    write("policies/p.yaml", TEAMS)
    Path("policies/array.json").write_text(json.dumps([policy("other", needs_team())]))
    Path("more/array.json").write_text(json.dumps([pod("bad")]))
    done = command(*words.split())
    assert (done.status, cause in done.out + done.err) == (1, True)


def test_a_json_patch_beside_the_manifests_is_passed_over():
    Path("more/patch.json").write_text(json.dumps([{"op": "add", "path": "/items/-", "value": pod("bad")}]))
    assert command("apply", "p.yaml", "-r", "more").last_line == counts(fail=1)


def test_a_charts_template_gets_the_command_that_renders_it():
    write("more/my chart/Chart.yaml", {"apiVersion": "v2", "name": "web"})
    write("more/my chart/templates/pod.yaml").write_text("metadata:\n  name: {{ .Release.Name }}\n")
    assert "helm template 'more/my chart' | admission-proxy apply" in command("apply", "p.yaml", "-r", "more").err


def test_a_broken_link_is_named_as_one():
    Path("more/link.yaml").symlink_to("gone.yaml")
    assert "link.yaml: no such file or directory where this link points" in command("check", "more").err


def test_a_format_in_the_place_of_an_output_folder_is_named():
    assert "use --output-format sarif" in command("apply", "p.yaml", "-r", "good.yaml", "-o", "sarif").err
