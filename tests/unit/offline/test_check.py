import json

import pytest

from tests.support.offline import command, needs_team, pod, policy, rule, says, write

CALLS = [{"name": "reply", "apiCall": {"service": {"url": "https://{{ request.object.spec.host }}/"}}}]


def statuses(*arguments):
    done = command("check", *arguments, "-o", "json")
    return done.status, {each["rule"] or each["name"]: each["status"] for each in json.loads(done.out)}


def test_sound_policies_among_other_files():
    write("all/p.yaml", {**policy("p", needs_team()), "status": {"ready": True}}, pod("a"))
    write("all/values.yaml", "- a\n")
    done = command("check", "all")
    assert done.status == 0
    assert done.out.splitlines()[1].split() == ["ClusterPolicy", "p", "needs-team", "runs", "unchanged"]


@pytest.mark.parametrize(
    "body",
    [
        {"verifyImages": [{"imageReferences": ["*"], "attestors": [{"entries": [{"keys": {"kms": "gcpkms://a"}}]}]}]},
        {"verifyImages": [{"imageReferences": ["*"], "key": "hashivault://a"}]},
        {"validate": {"manifests": {"attestors": []}}},
        {"validate": {"assert": {"object": {}}}},
    ],
)
def test_what_we_do_not_run_is_named_by_rule(body):
    write("p.yaml", policy("p", needs_team(), rule("other", **body)))
    assert statuses("p.yaml") == (1, {"needs-team": "runs unchanged", "other": "not supported"})


def test_the_setting_that_a_rule_needs():
    write("p.yaml", policy("p", says("{{ reply }}", context=CALLS)))
    done = command("check", "p.yaml")
    assert done.status == 1
    assert "needs --allow-egress" in done.out
    assert statuses("p.yaml", "--allow-egress", "https://example.com") == (0, {"says": "runs unchanged"})


def test_a_namespaced_policy_that_reads_elsewhere_is_unsafe():
    reads = says("{{ cm }}", context=[{"name": "cm", "configMap": {"name": "a", "namespace": "other"}}])
    write("p.yaml", {**policy("p", reads), "kind": "Policy", "metadata": {"name": "p", "namespace": "own"}})
    assert statuses("p.yaml") == (1, {"says": "unsafe"})


def test_every_fault_is_listed_with_its_place():
    write("all/a.yaml", "a: [\n")
    write("all/b.yaml", {**policy("b", needs_team()), "kind": "ClusterPolcy"})
    write("all/c.yaml", policy("c", needs_team()))
    assert statuses("all") == (1, {"all/a.yaml": "invalid", "b": "invalid", "needs-team": "runs unchanged"})
    assert 'all/b.yaml:2: invalid: kind: unknown kind "ClusterPolcy"; did you mean' in command("check", "all").out


def test_no_policy_is_an_error():
    assert command("check", write("r.yaml", pod("a"))) == (1, "", "Error: there is no policy in r.yaml\n")
