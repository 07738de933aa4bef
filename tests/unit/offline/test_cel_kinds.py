"""The inputs that only the CEL kinds read."""

import json

from tests.support.offline import command, counts, pod, write

PODS = {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["pods"]}]}
TEAMS = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "teams"}, "data": {"allowed": "blue"}}


def document(api_version, kind, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "p"}, "spec": spec}


def validating(expression, **spec):
    return document("policies.kyverno.io/v1", "ValidatingPolicy", validations=[{"expression": expression}], **spec)


def run_test(policies, results, **files):
    write("p.yaml", *policies)
    write("r.yaml", pod("blue", team="blue"), pod("red", "shop", team="red"))
    rows = [{"policy": "p", "resources": [name], "result": result} for name, result in results.items()]
    write("kyverno-test.yaml", {"policies": ["p.yaml"], "resources": ["r.yaml"], "results": rows, **files})
    done = command("test", ".")
    assert done.last_line == f"Test Summary: {len(rows)} tests passed and 0 tests failed", done.out


def test_an_admission_policy_with_its_binding_and_parameters():
    group = "admissionregistration.k8s.io/v1"
    checks = document(
        group,
        "ValidatingAdmissionPolicy",
        matchConstraints=PODS,
        paramKind={"apiVersion": "v1", "kind": "ConfigMap"},
        validations=[{"expression": "object.metadata.labels.team == params.data.allowed"}],
    )
    reference = {"name": "teams", "namespace": "default", "parameterNotFoundAction": "Deny"}
    binding = document(
        group, "ValidatingAdmissionPolicyBinding", policyName="p", validationActions=["Deny"], paramRef=reference
    )
    write("params.yaml", TEAMS)
    run_test([checks, binding], {"blue": "pass", "red": "fail"}, paramResources=["params.yaml"])
    done = command("apply", "p.yaml", "-r", "r.yaml", "--parameter-resource", "params.yaml")
    assert done.last_line == counts(passed=1, fail=1)


def test_cluster_resources_with_a_definition():
    names = {"group": "example.com", "scope": "Cluster", "names": {"kind": "Mouse", "plural": "mice"}}
    write("crd.yaml", document("apiextensions.k8s.io/v1", "CustomResourceDefinition", **names))
    mouse = {"apiVersion": "example.com/v1", "kind": "Mouse", "metadata": {"name": "blue"}}
    write("c.yaml", document("cli.kyverno.io/v1alpha1", "ClusterResource", crds=["crd.yaml"], resources=[mouse]))
    expression = "resource.List('example.com/v1', 'mice', '').items.exists(m, m.metadata.name == object.metadata.name)"
    run_test(
        [validating(expression, matchConstraints=PODS)], {"blue": "pass", "red": "fail"}, clusterResources=["c.yaml"]
    )


def test_the_namespace_object():
    checks = validating("'tier' in namespaceObject.metadata.labels", matchConstraints=PODS)
    values = {"namespaceSelector": [{"name": "shop", "labels": {"tier": "a"}}]}
    run_test([checks], {"blue": "fail", "red": "pass"}, values=values)


def test_json_payloads():
    write("payload.json", json.dumps({"user": "root"}))
    checks = validating("object.user != 'root'", evaluation={"mode": "JSON"})
    run_test([checks], {"payload.json": "fail"}, jsonPayload="payload.json")
    write("other.json", json.dumps({"user": "app"}))
    done = command("apply", "p.yaml", "--json", "payload.json", "--json", "other.json")
    assert done.last_line == counts(passed=1, fail=1)
