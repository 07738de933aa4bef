import json
from xml.etree import ElementTree

import pytest

from tests.support.offline import command, exception, needs_team, pod, policy, rule, says, sets_label, write

SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "service"}}
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web"},
    "spec": {"template": pod("t")},
}
RESOURCES = [pod("good", team="a"), pod("bad"), pod("twin", "one", team="a"), pod("twin", "two"), SERVICE, DEPLOYMENT]
TEAMS = policy("teams", needs_team())


def suite(rows, *flags, policies=(TEAMS,), resources=RESOURCES, **more):
    write("p.yaml", *policies)
    write("r.yaml", *resources)
    head = {"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "policies": ["../p.yaml"]}
    write(".kyverno-test/kyverno-test.yaml", {**head, "resources": ["../r.yaml"], "results": rows, **more})
    return command("test", ".", *flags)


def row(resource, result, **more):
    return {"policy": "teams", "rule": "needs-team", "kind": "Pod", "resources": [resource], "result": result, **more}


def summary(passed, failed):
    return f"Test Summary: {passed} tests passed and {failed} tests failed"


@pytest.mark.parametrize(
    "expected",
    [
        row("good", "pass"),
        row("default/bad", "fail"),
        row("one/twin", "pass"),
        row("service", "skip", kind="Service"),
        row("web", "fail", kind="Deployment"),
        row("web", "fail", kind="apps/v1/Deployment"),
        row("web", "fail", kind="Deployment", rule="autogen-needs-team"),
        {"policy": "teams", "rule": "needs-team", "resource": "twin", "namespace": "two", "status": "fail"},
        {"Policy": "teams", "rule": "needs-team", "Resources": ["good"], "result": "pass"},
        {"policy": "teams", "resourceSpecs": [{"version": "v1", "namespace": "two", "name": "twin"}], "result": "fail"},
        {"policy": "teams", "rule": "needs-team", "kind": "Deployment", "result": "fail"},
    ],
)
def test_rows_that_hold(expected):
    done = suite([expected])
    assert (done.status, done.last_line) == (0, summary(1, 0))


@pytest.mark.parametrize(
    ("expected", "reason"),
    [
        (row("good", "fail"), "Want fail, got pass"),
        (row("bad", "pass"), "Want pass, got fail: validation error: a team is needed"),
        (row("bad", "skip"), "Want skip, got fail"),
        (row("bad", "warn"), "Want warn, got fail"),
        (row("twin", "pass"), "Want pass, got fail"),
        (row("twin", "fail"), "Want fail, got pass"),
        (row("service", "pass", kind="Service"), "Want pass, got no result"),
        (row("service", "fail", kind="Service"), "Want fail, got no result"),
        (row("god", "skip"), 'no resource "god"; did you mean "good"?'),
        (row("other/good", "skip"), "but there is Pod/default/good"),
        (row("good", "skip", kind="Pdo"), "but there is Pod/default/good"),
        (row("good", "skip", policy="team"), 'no policy "team"; did you mean "teams"?'),
        (row("good", "skip", rule="need-team"), 'no rule "need-team"; did you mean "needs-team"?'),
    ],
)
def test_rows_that_do_not_hold(expected, reason):
    done = suite([expected])
    assert (done.status, done.last_line) == (1, summary(0, 1))
    assert reason in done.out
    assert "FAIL .kyverno-test/kyverno-test.yaml:12: " in done.out


def test_a_switch_may_be_given_a_value():
    assert "Pod/good" not in suite([row("good", "pass")], "--fail-only=true").out
    assert "Pod/good" in suite([row("good", "pass")], "--fail-only=false").out


def test_an_error_is_not_a_failure():
    broken = policy("teams", rule("needs-team", validate={"pattern": {"kind": "{{ request.object.absent }}"}}))
    assert suite([row("good", "fail"), row("good", "error")], policies=[broken]).last_line == summary(1, 1)


def test_a_rule_that_did_not_load_satisfies_nothing():
    policies = [policy("teams", needs_team(), rule("copy", validate={"assert": {"object": {}}}))]
    done = suite([row("good", "pass"), row("good", "skip", rule="copy")], policies=policies)
    assert done.last_line == summary(1, 1)
    assert "Not supported: " in done.out


def test_exceptions_values_and_user():
    write(".kyverno-test/e.yaml", exception("teams", "needs-team", "bad"))
    assert suite([row("bad", "skip")], exceptions=["e.yaml"]).status == 0
    values = {"globalValues": {"request.object.metadata.labels.team": "given"}}
    assert suite([row("bad", "pass")], values=values).status == 0
    write(".kyverno-test/v.yaml", values)
    assert suite([row("bad", "pass")], variables="v.yaml").status == 0
    write(".kyverno-test/u.yaml", {"clusterRoles": ["admin"]})
    not_admins = policy("teams", {**needs_team(), "exclude": {"any": [{"clusterRoles": ["admin"]}]}})
    assert suite([row("bad", "skip")], policies=[not_admins], userinfo="u.yaml").status == 0
    assert suite([row("bad", "fail")], policies=[not_admins]).status == 0


@pytest.mark.parametrize(
    ("patched", "result", "holds"),
    [
        (pod("bad", on="true"), "pass", True),
        ({**pod("bad", "default", on="true"), "status": {"phase": None}}, "pass", True),
        (pod("bad", on="true"), "fail", False),
        (pod("bad", on="true"), "skip", False),
        (pod("bad", on=True), "pass", False),
        (pod("bad", on="other"), "fail", True),
        (pod("other", on="true"), "pass", False),
    ],
)
@pytest.mark.parametrize("field", ["patchedResources", "patchedResource"])
def test_patched_resources(patched, result, holds, field):
    write(".kyverno-test/out.yaml", pod("first"), patched)
    policies = [policy("teams", sets_label("needs-team", on="true"))]
    assert suite([row("bad", result, **{field: "out.yaml"})], policies=policies).status == (not holds)


@pytest.mark.parametrize(
    ("stated", "holds"),
    [
        ({"ingress": [{}], "from": {"podSelector": {}}, "tolerations": [], "resources": {}}, True),
        ({"ingress": [], "from": {"podSelector": {}}}, False),
        ({"ingress": [{}]}, False),
    ],
)
def test_an_empty_value_counts_where_it_has_a_meaning(stated, holds):
    write(".kyverno-test/out.yaml", {**pod("a", on="y"), "spec": stated})
    resources = [{**pod("a"), "spec": {"ingress": [{}], "from": {"podSelector": {}}}}]
    policies = [policy("teams", sets_label("needs-team", on="y"))]
    done = suite([row("a", "pass", patchedResources="out.yaml")], policies=policies, resources=resources)
    assert done.status == (not holds)


def test_a_check_sees_the_message_of_a_pass():
    match = {"resource": {"metadata": {"name": "good"}}}
    assert (
        suite([], checks=[{"match": match, "assert": {"message": "validation rule 'needs-team' passed."}}]).status == 0
    )


def test_a_skip_is_compared_with_its_patched_file():
    policies = [policy("teams", sets_label("needs-team", team="a"))]
    rows = [row("good", "skip", patchedResources="out.yaml")]
    write(".kyverno-test/out.yaml", pod("good", team="a"))
    assert suite(rows, policies=policies).status == 0
    write(".kyverno-test/out.yaml", pod("other"))
    assert "does not hold Pod/default/good" in suite(rows, policies=policies).out


def test_a_patched_file_does_not_excuse_a_validation_that_passed():
    write(".kyverno-test/out.yaml", pod("good", team="other"), pod("bad"))
    assert "Want fail, got pass" in suite([row("good", "fail", patchedResources="out.yaml")]).out
    assert suite([row("bad", "fail", patchedResources="out.yaml")]).status == 0


def test_an_unscored_failure_is_only_a_warning():
    unscored = [policy("teams", needs_team(), annotations={"policies.kyverno.io/scored": "false"})]
    assert suite([row("bad", "warn")], policies=unscored).status == 0
    assert "Want fail, got warn" in suite([row("bad", "fail")], policies=unscored).out


def test_every_resource_of_one_name_is_tested():
    assert "Want pass, got fail" in suite([row("a", "pass")], resources=[pod("a", team="a"), pod("a")]).out
    write(".kyverno-test/out.yaml", pod("a", x="1", on="y"), pod("a", on="y"))
    policies = [policy("teams", sets_label("needs-team", on="y"))]
    rows = [row("a", "pass", patchedResources="out.yaml")]
    assert suite(rows, policies=policies, resources=[pod("a"), pod("a", x="1")]).status == 0


def test_a_difference_in_order_alone_is_named():
    write(".kyverno-test/out.yaml", {**pod("a", on="y"), "spec": {"containers": [{"name": "b"}, {"name": "a"}]}})
    resources = [{**pod("a"), "spec": {"containers": [{"name": "a"}, {"name": "b"}]}}]
    policies = [policy("teams", sets_label("needs-team", on="y"))]
    done = suite([row("a", "pass", patchedResources="out.yaml")], policies=policies, resources=resources)
    assert (done.status, "only in the order of list items" in done.out) == (1, True)


def test_each_policy_sees_the_output_of_those_listed_before_it():
    write(".kyverno-test/z.yaml", pod("bad", z="1"))
    write(".kyverno-test/a.yaml", pod("bad", z="1", a="1"))
    policies = [policy(name, sets_label("needs-team", **{name: "1"})) for name in "za"]
    rows = [row("bad", "pass", policy=name, patchedResources=f"{name}.yaml") for name in "za"]
    assert suite(rows, policies=policies).last_line == summary(2, 0)


def test_a_difference_is_shown():
    write(".kyverno-test/out.yaml", pod("bad", tier="gold"))
    policies = [policy("teams", sets_label("needs-team", tier="tin"))]
    done = suite([row("bad", "pass", patchedResources="out.yaml")], policies=policies)
    assert "    -    tier: gold\n    +    tier: tin\n" in done.out


@pytest.mark.parametrize(
    ("check", "passed", "failed"),
    [
        ({"assert": {"status": "fail", "(contains(message, 'a team'))": True}}, 1, 0),
        ({"assert": {"status": "pass"}}, 0, 1),
        ({"assert": {"absent": "x"}}, 0, 1),
        ({"error": {"status": "pass"}, "assert": {"ruleType": "Validation"}}, 2, 0),
        ({"error": {"status": "fail"}}, 0, 1),
        ({"assert": {"(abs(message))": 1}}, 0, 1),
        ({"match": {"rule": {"name": "absent"}}, "assert": {"status": "pass"}}, 0, 1),
        ({"match": {"resource": {"spec": {"~.containers": {"image": "app:1"}}}}, "assert": {"status": "pass"}}, 2, 2),
        ({"match": {"resource": {"spec": {"containers": [{"name": "app"}]}}}, "error": {"status": "skip"}}, 4, 0),
    ],
)
def test_checks(check, passed, failed):
    match = {"resource": {"metadata": {"name": "bad"}}, "policy": {"kind": "ClusterPolicy"}}
    assert suite([], checks=[{"match": match, **check}]).last_line == summary(passed, failed)


def test_selector():
    rows = [row("good", "pass"), row("bad", "pass")]
    assert suite(rows, "-t", "policy=tea*, resource=good").last_line == summary(1, 0)
    assert suite(rows, "-t", "rule=absent").status == 1
    assert 'did you mean "policy"' in suite(rows, "-t", "polcy=a").err


def test_file_name_and_no_tests():
    done = suite([row("good", "pass")], "-f", "other.yaml")
    assert (done.status, done.err) == (1, "Error: there is no other.yaml below .\n")
    write(
        "other.yaml", {"name": "old", "policies": ["p.yaml"], "resources": ["r.yaml"], "results": [row("bad", "fail")]}
    )
    assert command("test", ".", "-f", "other.yaml").last_line == summary(1, 0)
    assert command("test", "other.yaml").last_line == summary(1, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a test needs results or checks"),
        ("a: [", "kyverno-test.yaml:2: not valid YAML"),
        ("name: a\nresuts: []", 'kyverno-test.yaml:2: resuts: unknown field "resuts"; did you mean "results"?'),
        ("results:\n- policy: a\n  result: passs", 'kyverno-test.yaml:3: results[0].result: "passs" is not one of'),
        ("results: [{policy: a, result: pass}]\npolicies: [../q.yaml]", "kyverno-test.yaml:2: policies[0]: "),
    ],
)
def test_a_broken_file_fails_and_the_others_run(text, message):
    write("broken/kyverno-test.yaml", text)
    done = suite([row("good", "pass")])
    assert (done.status, done.last_line) == (1, summary(1, 1))
    assert message in done.out


def test_output_for_programs_keeps_text_as_text():
    text = '<a b="c">]]>&|\x1b\x00'
    options = {
        "policies": [policy("teams", says("{{ request.object.metadata.labels.a }}"))],
        "resources": [pod("a", a=text)],
    }
    rows = [row("a", "pass", rule="says"), row("a", "fail", rule="says")]
    done = suite(rows, "-o", "junit", **options)
    root = ElementTree.fromstring(done.out)
    assert (root.get("tests"), root.get("failures"), done.status) == ("2", "1", 1)
    assert '<a b="c">]]>&|\\x1b\\x00' in root.find("testsuite/testcase/failure").text
    assert done.err.splitlines()[-1] == summary(1, 1)
    records = json.loads(suite(rows, "-o", "json", "--detailed-results", **options).out)
    assert [(each["RESULT"], each["MESSAGE"]) for each in records] == [("Fail", text), ("Pass", text)]
    assert suite(rows, "-o", "yaml", "--detailed-results", "--fail-only", **options).documents == [records[:1]]
    assert '\\<a b="c"\\>\\]\\]\\>\\&\\|' in suite(rows, "-o", "markdown", "--detailed-results", **options).out
