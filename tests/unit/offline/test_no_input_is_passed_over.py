"""Every file that `apply` is given is used or named, and nothing that is refused reaches kubectl."""

import pytest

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
