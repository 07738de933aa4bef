"""Mistakes with which a policy loads and guards nothing, and the near things that are no mistake."""

import json

import pytest
import yaml

from proxy.offline.sidecar_reach import DEFAULT_RULES
from proxy.policy.lint.notebook import MOST_WARNINGS
from tests.support.cel import mutating, named, validating
from tests.support.engine import Engine
from tests.support.offline import command, needs_team, policy, rule, write
from tests.support.reviews import pod
from tests.tools.programs import ROOT

FETCHED = [{"name": "limits", "configMap": {"name": "limits", "namespace": "default"}}]
WIDGETS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties: {size: {type: integer}, extra: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def rows(*arguments):
    return json.loads(command("check", *arguments, "-o", "json").out)


def warnings(*documents):
    found = rows(write("p.yaml", *documents))
    assert {row["status"] for row in found} == {"runs unchanged"}, found
    return "\n".join(warning["message"] for row in found for warning in row["warnings"])


def pattern(tree, kind="Pod"):
    return policy("p", rule("r", kind, validate={"pattern": tree}))


def deny(key, operator="Equals", value="x", kind="Pod", message="", operations=("CREATE", "UPDATE"), **more):
    conditions = {"all": [{"key": key, "operator": operator, "value": value}]}
    denying = rule("r", kind, validate={"message": message, "deny": {"conditions": conditions}}, **more)
    denying["match"]["any"][0]["resources"]["operations"] = list(operations)
    return policy("p", denying)


def merge(tree):
    return policy("p", rule("r", mutate={"patchStrategicMerge": tree}))


def patch(path, value="x"):
    return policy("p", rule("r", mutate={"patchesJson6902": json.dumps([{"op": "add", "path": path, "value": value}])}))


def loop(listed, **body):
    return policy("p", rule("r", validate={"foreach": [{"list": listed, **body}]}))


def cel_for(groups, versions, resources, expression="true", operations=("CREATE",)):
    selected = {"apiGroups": groups, "apiVersions": versions, "resources": resources, "operations": list(operations)}
    document = validating(expression)
    document["spec"]["matchConstraints"] = {"resourceRules": [selected]}
    return document


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("kind-as-resource", 8, 'did you mean "deployments"?'),
        ("misspelt-field", 16, 'Deployment.spec has no field "replica"; did you mean "replicas"?'),
        ("misspelt-kind", 10, 'no kind "Deploymnet" in Kubernetes 1.34; did you mean "Deployment"?'),
        ("misspelt-patch-path", 9, 'no field "templat"; did you mean "template"?'),
        ("path-without-braces", 17, "write it inside {{ }}"),
        ("removed-group", 10, 'Deployment is in the group "apps", not in the group "extensions"'),
        ("unclosed-braces", 17, "has no closing }}"),
        ("unescaped-slash", 9, 'write a "/" inside a key as "~1"'),
        ("wrong-group-in-cel", 8, 'deployments is in the group "apps", not in the core group'),
    ],
)
def test_a_mistake_is_named_with_its_line_and_fails_only_under_strict(name, line, words):
    file = ROOT / f"tests/conformance/mistakes/{name}.yaml"
    done = command("check", file, "-q")
    first, *_ = done.out.splitlines()
    assert first.startswith(f"{file}:{line}: warning: ") and words in first
    assert done.last_line.endswith(". 1 warning")
    assert (done.status, command("check", file, "--strict").status) == (0, 1)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (pattern({"a": 1}, "Pods"), 'did you mean "Pod"?'),
        (pattern({"a": 1}, "PVC"), 'did you mean "PersistentVolumeClaim"?'),
        (pattern({"a": 1}, "Pod/exce"), 'no subresource "exce"; did you mean "exec"?'),
        (pattern({"a": 1}, "apps/v1beta1/Deployment"), 'no version "v1beta1" in Kubernetes 1.34, only apps/v1'),
        (pattern({"a": 1}, "network.k8s.io/v1/Ingress"), 'Ingress is in the group "networking.k8s.io"'),
        (pattern({"a": 1}, "apps/v1/Thing"), 'no kind "Thing" in the group "apps"'),
        (pattern({"spec": {"=(containers)": []}}, "Deployment"), "one at Deployment.spec.template.spec.containers"),
        (pattern({"spec": {"containers": {"image": "a"}}}), 'is a list, so it has no field "image"; its items have'),
        (pattern({"spec": {"securityContext": [{"a": 1}]}}), "Pod.spec.securityContext is a map, not a list"),
        (pattern({"spec": {"type": "!nodeport"}}, "Service"), 'never "nodeport"; did you mean "NodePort"?'),
        (pattern({"metadata": {"namespace": "!default"}}, "Namespace"), "since the kind is cluster-scoped"),
        (deny("{{ request.object.metadata.namespace }}", kind="ClusterRole"), "since the kind is cluster-scoped"),
        (cel_for([""], ["v1"], ["nodes"], "object.metadata.namespace != 'a'"), "since the kind is cluster-scoped"),
        (deny("{{ request.object.spec.containers[].imgae }}"), 'containers[] has no field "imgae"'),
        (deny("{{ request.object.spec.containers[?nme == 'a'] }}"), 'no field "nme"'),
        (deny("{{ request.object.metadata.labels.acme.team || '' }}"), "in double quotes"),
        (deny("{{ request.userInfo.user }}"), 'did you mean "username"?'),
        (deny("{{ request.operation || 'BACKGROUND' }}", "AnyIn", ["CREATE", "PATCH"]), 'never "PATCH"; it is one of'),
        (deny("{{ images.containers.*.registy }}"), 'did you mean "registry"?'),
        (deny("{ request.object.spec.hostPID }"), "two braces on each side"),
        (deny("spec.hostPID"), "write it inside {{ }}"),
        (deny("{{ request.name }}", "In", ["a"]), "will be removed soon. Use AnyIn or AllIn"),
        (deny("{{ limits.date.most }}", context=FETCHED), 'did you mean "data"?'),
        (
            deny("{{ request.name }}", message="{{ limits.data.most }}", context=FETCHED),
            "admission-proxy/reveal: limits",
        ),
        (deny("{{ a }}", context=[{"name": "a", "apiCall": {"urlPath": "/apis/apps/v1/deployment"}}]), '"deployments"'),
        (loop("request.object.spec.containers", pattern={"=(imag)": "a"}), 'did you mean "image"?'),
        (loop("request.object.spec.container", pattern={"image": "a"}), 'did you mean "containers"?'),
        (merge({"spec": {"+(hostPID)": "false"}}), "is a boolean, and the API server refuses a string"),
        (patch("/spec/containers/image"), "is a list"),
        (patch("/spec/tolerations/-", {"keys": "a"}), 'did you mean "key"?'),
        (validating("object.spec.containers.all(c, !has(c.securitycontext))"), 'did you mean "securityContext"?'),
        (
            validating("variables.all.all(c, c.?imge.hasValue())", variables=named(all="object.spec.containers + []")),
            "imge",
        ),
        (validating("object.spec.hostPID != 'true'"), "is a boolean, so it never equals a CEL string"),
        (validating("request.operation in ['create']"), 'did you mean "CREATE"?'),
        (validating({"expression": "true", "message": "{{ object.metadata.name }}"}), "use messageExpression"),
        (cel_for(["apps"], ["apps/v1"], ["deployments"]), "its group belongs in apiGroups"),
        (cel_for([""], ["v1"], ["pods"], "object.metadata.name == 'a'", ["DELETE"]), "null in every DELETE"),
        (mutating("Object{spec: Object.spec{hostPid: false}}"), 'did you mean "hostPID"?'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(document, words):
    found = warnings(document)
    assert found and words in found


@pytest.mark.parametrize(
    "document",
    [
        *(pattern({"spec": {"x": 1}}, kind) for kind in ("Rule", "Release", "XDeployment", "IAMServiceAccount", "*")),
        *(pattern({"spec": {"x": 1}}, kind) for kind in ("serving.knative.dev/v1/Service", "Pod/exec", "Pod*")),
        pattern({"x": 1}, "authorization.openshift.io/v1/ClusterRole"),
        pattern({"spec": {"replicas": "<3"}}, "Deployment/scale"),
        pattern({"metadata": {"name": "a"}, "subjects": [{"namespace": "a"}]}, "ClusterRoleBinding"),
        cel_for([""], ["v1"], ["nodes", "pods"], "has(object.metadata.namespace)"),
        pattern({"metadata": {"labels": {"request.name": "?*", "a/*": "b"}}}, "pods"),
        pattern({"spec": {"type": "!NodePort & !Load*"}}, "Service"),
        deny("{{ request.operation || 'BACKGROUND' }}", "AnyIn", ["BACKGROUND", "DELETE"]),
        deny('{{ request.object.metadata.labels."{{ request.name }}" }}'),
        deny("{{ request.object.spec.{{ request.name }}.anything }}"),
        deny("{{ request.name }}", value="\\{{ request.object.nothing }}", message="request.object.spec must be set"),
        deny("{{ limits.data.most }}", context=FETCHED),
        merge(
            {
                "metadata": {"labels": {"count": 3}},
                "spec": {"(hostPID)": "false", "containers": [{"$patch": "replace"}]},
            }
        ),
        patch("/metadata/labels/acme.io~1owner"),
        patch("/spec/containers/{{ request.name }}/image"),
        validating("object.metadata.labels.all(key, key.size() > 1) && 'app' in object.metadata.labels"),
        validating("object.spec.?volumes.orValue([{'other': 1}]).all(v, has(v.other))"),
        cel_for(["", "apps"], ["v1"], ["pods", "deployments"], "has(object.spec.template) || has(object.spec.volumes)"),
        cel_for(["example.com"], ["v1"], ["deployments"], "has(object.spec.anything)"),
    ],
    ids=lambda _: "",
)
def test_what_can_be_right_gets_no_warning(document):
    assert warnings(document) == ""


HOST_PID = {"key": "{{ request.object.spec.hostPID }}", "value": True}
NOT_DELETE = {"key": "{{ request.operation }}", "operator": "NotEquals", "value": "DELETE"}
ASKS_HOST_PID = {
    "context": [{"name": "shares", "variable": {"jmesPath": "request.object.spec.hostPID", "default": False}}],
    "preconditions": [{"key": "{{ shares }}", "operator": "Equals", "value": True}],
}


@pytest.mark.parametrize(
    ("fields", "action", "refuses", "warns"),
    [
        (HOST_PID, "Enforce", True, True),
        (HOST_PID, "Audit", False, False),
        (HOST_PID | {"operations": ["CREATE", "UPDATE"]}, "Enforce", False, False),
        (HOST_PID | {"preconditions": [NOT_DELETE]}, "Enforce", False, False),
        (HOST_PID | ASKS_HOST_PID, "Enforce", False, False),
        (HOST_PID | {"operations": ["CREATE", "DELETE"]}, "Enforce", True, False),
        (HOST_PID | {"message": "It may not be made or deleted."}, "Enforce", True, False),
        ({"key": "{{ request.object.metadata.name }}", "value": "*"}, "Enforce", True, False),
        ({"key": "{{ request.oldObject.spec.hostPID }}", "value": True}, "Enforce", True, False),
    ],
)
def test_a_deny_on_content_is_named_if_it_refuses_a_delete_by_accident(fields, action, refuses, warns):
    document = deny(**{"operations": (), **fields})
    document["spec"]["validationFailureAction"] = action
    assert any(each.denies for each in Engine(document).results(pod(hostPID=True), "DELETE")) is refuses
    assert ("also refuses the DELETE" in warnings(document)) is warns


def test_the_bundled_policies_pass_under_strict():
    assert command("check", ROOT / "config/policies", "--strict").status == 0


def test_a_revealed_entry_is_shown_and_so_is_what_comes_from_it():
    context = [*FETCHED, {"name": "most", "variable": {"jmesPath": "limits.data.most"}}]
    document = deny("{{ request.name }}", message="at most {{ most }}", context=context)
    assert '"limits" prints as [redacted]' in warnings(document)
    document["metadata"]["annotations"] = {"admission-proxy/reveal": "limits"}
    assert warnings(document) == ""


def test_a_crd_among_the_files_gives_the_fields_of_its_kind():
    assert warnings(pattern({"spec": {"sise": 1}}, "Widget")) == ""
    assert 'did you mean "size"?' in warnings(pattern({"spec": {"sise": 1}}, "Widget"), WIDGETS)
    assert 'did you mean "Widget"?' in warnings(pattern({"spec": {"size": 1}}, "Wdiget"), WIDGETS)
    assert warnings(pattern({"metadata": {"name": "a"}, "spec": {"extra": {"any": 1}}}, "Widget"), WIDGETS) == ""


def test_a_document_gets_only_so_many_warnings():
    assert len(warnings(pattern({f"field{number}": 1 for number in range(5000)})).splitlines()) == MOST_WARNINGS


def test_two_policies_of_one_name_are_each_checked_and_the_clash_is_a_finding():
    write("repo/a/p.yaml", policy("p", needs_team("first")))
    write("repo/b/p.yaml", policy("p", needs_team("second", "Pdo"), rule("third", validate={"patern": {}})))
    found = [(row["where"].partition(":")[0], row["rule"], row["status"], len(row["warnings"])) for row in rows("repo")]
    assert found == [
        ("repo/a/p.yaml", "first", "runs unchanged", 0),
        ("repo/b/p.yaml", "third", "invalid", 0),
        ("repo/b/p.yaml", "second", "runs unchanged", 1),
        ("repo/b/p.yaml", "", "invalid", 0),
    ]


def test_for_a_sidecar_confinement_and_reach_are_checked():
    elsewhere = needs_team("elsewhere")
    elsewhere["match"]["any"][0]["resources"]["namespaces"] = ["other"]
    kinds = {"pods": "Pod", "wildcard": "*", "nodes": "Node", "widgets": "Widget", "leases": "Lease"}
    rules = [*(needs_team(name, kind) for name, kind in kinds.items()), elsewhere]
    write("repo/p.yaml", policy("p", *rules, {**needs_team("reads"), "context": FETCHED}))

    def unsound(*flags):
        return {row["rule"]: row["setting"] or row["status"] for row in rows("repo", *flags) if row["message"]}

    never = {"nodes": "not supported", "elsewhere": "not supported", "reads": "unsafe"}
    assert unsound() == {}
    assert unsound("--namespace", "shop") == never | {"widgets": "sidecar.rules", "leases": "sidecar.rules"}
    sent = {"apiGroups": ["", "example.com"], "operations": ["CREATE"], "resources": ["pods", "widgets"]}
    write("repo/values.yaml", {"sidecar": {"rules": [sent]}})
    assert unsound("--namespace", "shop") == never | {"leases": "sidecar.rules"}
    assert "spec.rules[4]: the sidecar's webhook" in command("check", "-q", "-n", "shop", "repo").out


def test_the_rules_assumed_for_a_sidecar_are_the_charts():
    assert yaml.safe_load((ROOT / "k8s/chart/values.yaml").read_text())["sidecar"]["rules"] == list(DEFAULT_RULES)
