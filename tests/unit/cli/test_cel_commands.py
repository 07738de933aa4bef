import json

import pytest

from tests.support.cel import mutating, named, rule_for, validating
from tests.support.engine import problems_of
from tests.support.offline import command, counts, write
from tests.support.reviews import config_map, pod, review


def test_cel_prints_json(tmp_path):
    path = write(tmp_path / "pod.yaml", pod())
    assert command("cel", "-c", "-i", path, "object.spec.containers.map(c, c.name)", "1 + 1").out == '["app"]\n2\n'
    assert command("cel", "-u", "jsonpatch.escapeKey('a/b')", "quantity('2000m')").out == "a~1b\n2\n"
    path = write(tmp_path / "review.yaml", review(pod(), "DELETE"))
    assert json.loads(command("cel", "-i", path, "[request.operation, oldObject.kind]").out) == ["DELETE", "Pod"]


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("1 + nope", "column 5: undeclared reference to 'nope'\n    1 + nope\n        ^\n"),
        ("1 / 0", "division by zero\n"),
        ("http.Get('https://a.example')", "'http' is not supported: this command makes no lookups"),
    ],
)
def test_cel_explains_an_error(expression, error):
    done = command("cel", expression)
    assert (done.status, done.out) == (1, "")
    assert error in done.err


def test_cel_warns_of_what_no_policy_may_say():
    done = command("cel", "nope || true")
    assert (done.status, done.out) == (0, "true\n")
    assert "would be refused" in done.err


def apply(folder, documents, *resources, flags=()):
    return command("apply", write(folder / "p.yaml", *documents), "-r", write(folder / "r.yaml", *resources), *flags)


def test_explain(tmp_path):
    document = validating(
        "variables.n > 1", variables=named(n="size(object.spec.containers)"), matchConditions=named(a="true")
    )
    out = apply(tmp_path, [document], pod(), config_map(), flags=["--explain"]).out
    for line in ["matchConditions[0]: true is true", "variables.n is 1", "validations[0]: variables.n > 1 is false"]:
        assert line in out


def test_a_json_payload(tmp_path):
    document = validating("object.user != 'root'", evaluation={"mode": "JSON"})
    del document["spec"]["matchConstraints"]
    policies = write(tmp_path / "p.yaml", document, validating("false", name="for-pods"))
    for user, expected in (("root", counts(fail=1)), ("app", counts(passed=1))):
        (tmp_path / "in.json").write_text(json.dumps({"user": user}))
        assert command("apply", policies, "--json", tmp_path / "in.json").last_line == expected


def test_the_numbers_of_a_payload_are_doubles(tmp_path):
    policies = write(tmp_path / "p.yaml", validating("object.sizes[0] / 2.0 == 1.5", evaluation={"mode": "JSON"}))
    (tmp_path / "in.json").write_text(json.dumps({"sizes": [3]}))
    assert command("apply", policies, "--json", tmp_path / "in.json").last_line == counts(passed=1)


def native(document):
    kind = document["kind"].replace("Policy", "AdmissionPolicy")
    return {**document, "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}


def binding(name="binding", **spec):
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": name},
        "spec": {"policyName": "rules", "validationActions": ["Deny"], **spec},
    }


def test_an_admission_policy_runs_through_its_bindings(tmp_path):
    policy = native(
        validating("object.metadata.name == params.data.name", paramKind={"apiVersion": "v1", "kind": "ConfigMap"})
    )
    bound = binding(
        paramRef={"name": "settings"}, matchResources={"excludeResourceRules": [rule_for("pods", resourceNames=["c"])]}
    )
    flags = ["--parameter-resource", write(tmp_path / "params.yaml", config_map(data={"name": "a"}))]
    assert apply(tmp_path, [policy, bound], pod("a"), pod("b"), pod("c"), flags=flags).last_line == counts(1, 1)


def test_an_admission_policy_without_a_binding(tmp_path):
    assert apply(tmp_path, [native(validating("object.nope"))], pod()).last_line == counts(fail=1)
    assert "hostname: h" in apply(tmp_path, [native(mutating("Object{spec: {'hostname': 'h'}}"))], pod()).out


def test_an_admission_policy_fails_with_its_audit_annotation(tmp_path):
    document = native(validating("true", auditAnnotations=[{"key": "a", "valueExpression": "object.nope"}]))
    assert apply(tmp_path, [document], pod()).last_line == counts(fail=1)


def test_a_binding_needs_its_policy(tmp_path):
    done = command("check", write(tmp_path / "p.yaml", binding()))
    assert done.status == 1
    assert 'no policy named "rules" was given' in done.out


def test_the_webhook_leaves_admission_policies_to_the_api_server():
    assert "only for apply, test and check" in problems_of(native(validating("true")))[0]
