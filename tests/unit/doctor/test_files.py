import json

import pytest

from proxy.cli.main import main
from proxy.values.kubernetes.virtual_resources import VIRTUAL_RESOURCES
from tests.support.pki import Authority
from tests.support.proxy import write_documents
from tests.support.webhook_objects import configuration, hook, rule, service

VIRTUAL = "AdmissionWebhookMatchesVirtualResource"
PODS = rule(["pods"], [""])
REVIEWS = rule(["subjectaccessreviews"], ["authorization.k8s.io"])
NAME_LABEL = "kubernetes.io/metadata.name"


def not_in(key, *values):
    return {"matchExpressions": [{"key": key, "operator": "NotIn", "values": list(values)}]}


def when(expression):
    return [{"name": "condition", "expression": expression}]


def deployment(**labels):
    template = {"metadata": {"labels": {"app": "checker", **labels}}, "spec": {"serviceAccountName": "checker"}}
    metadata = {"name": "checker", "namespace": "tools"}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": template}}


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


@pytest.fixture
def run(tmp_path, capsys):
    def call(documents, *flags):
        write_documents(tmp_path / "hooks.yaml", documents)
        return main(["doctor", str(tmp_path / "hooks.yaml"), *flags]), capsys.readouterr()

    return call


@pytest.fixture
def doctor(run):
    """The findings for one webhook, as (type, reason, message). The exit status must agree with them."""

    def call(webhook, *others, kind="Validating", services=None):
        services = [service()] if services is None else services
        status, output = run([configuration(webhook, kind=kind), *services, *others], "-o", "json")
        conditions = json.loads(output.out)
        assert {each["status"] for each in conditions if each["type"] == "Degraded"} == {str(bool(status))}
        return [(each["type"], each["reason"], each["message"]) for each in conditions if each["status"] == "True"]

    return call


@pytest.mark.parametrize("kind", ["Validating", "Mutating"])
def test_a_virtual_resource_and_a_missing_service(doctor, kind):
    matches = "matches a virtual resource subjectaccessreviews.authorization.k8s.io/v1"
    assert doctor(hook(REVIEWS, service="gone"), kind=kind) == [
        ("Degraded", VIRTUAL, f"{kind} webhook check.example.com {matches}"),
        ("Degraded", "WebhookServiceNotFound", "check.example.com: unable to find service gone.tools"),
    ]


def test_failing_open_excuses_the_service_and_not_the_virtual_resource(doctor):
    found = doctor(hook(REVIEWS, service="gone", failurePolicy="Ignore"))
    assert [each[:2] for each in found] == [("Degraded", VIRTUAL), ("Warning", "WebhookServiceNotFound")]


@pytest.mark.parametrize(
    ("matching", "count"),
    [
        (rule(["*"], ["*"], ["*"], ["*"]), len(VIRTUAL_RESOURCES)),
        (rule(["*/*"], ["*"], scope="Cluster"), len(VIRTUAL_RESOURCES)),
        (rule(["*"], ["authorization.k8s.io"], scope="Namespaced"), 4),
        (rule(["tokenreviews/*", "selfsubjectreviews"], ["authentication.k8s.io"]), 2),
        (rule(["bindings"], [""]), 1),
        (rule(["pods/binding", "*/status"], ["*"]), 0),
        (rule(["bindings"], ["example.com"]), 0),
        (rule(["bindings"], [""], ["v2"]), 0),
        (rule(["*"], ["*"], operations=["DELETE"]), 0),
    ],
)
def test_which_rules_match_virtual_resources(doctor, matching, count):
    assert [reason for _, reason, _ in doctor(hook(matching, failurePolicy="Ignore"))] == [VIRTUAL] * count


@pytest.mark.parametrize(
    ("expression", "excused"),
    [
        ("request.resource.group != 'authorization.k8s.io'", True),
        ("object.spec.user == 'x' && request.kind.kind != 'SubjectAccessReview'", True),
        ("request.userInfo.username == 'x'", False),
        ("has(object.metadata.labels)", False),
        ("authorizer.group('').resource('pods').check('get').allowed()", False),
        ("not CEL (", False),
    ],
)
def test_only_a_condition_that_is_always_false_excuses_a_rule(doctor, expression, excused):
    assert len(doctor(hook(REVIEWS, matchConditions=when(expression)))) == (not excused)


def test_files_without_services_say_nothing_of_them(doctor):
    assert [each[:2] for each in doctor(hook(), services=[])] == [("Note", "WebhookServiceNotChecked")]


def test_a_service_must_have_the_port(doctor):
    message = "check.example.com: service checker.tools has no port 8443"
    assert doctor(hook(port=8443)) == [("Degraded", "WebhookServiceNotReady", message)]
    assert doctor(hook(port=8443), services=[service(type="ExternalName", externalName="a.example")]) == []


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ([365], []),
        ([-1, 365], []),
        ([5], [("Warning", "WebhookCABundleExpiring")]),
        ([-1], [("Degraded", "WebhookCABundleExpired")]),
        ([], [("Degraded", "WebhookCABundleInvalid")]),
    ],
)
def test_the_ca_bundle(doctor, days, expected):
    bundle = b"".join(Authority(days=each).pem for each in days) or b"\n"
    assert [each[:2] for each in doctor(hook(ca=bundle))] == expected


@pytest.mark.parametrize(
    ("fields", "others", "expected"),
    [
        ({}, [], {"Degraded"}),
        ({"failurePolicy": "Ignore"}, [], set()),
        ({"rules": [PODS | {"operations": ["DELETE"]}]}, [], set()),
        ({"rules": [PODS | {"scope": "Cluster"}]}, [], set()),
        ({"namespaceSelector": not_in(NAME_LABEL, "tools")}, [], set()),
        ({"namespaceSelector": not_in("skip", "yes")}, [], {"Warning"}),
        ({"namespaceSelector": not_in("skip", "yes")}, [namespace("tools")], {"Degraded"}),
        ({"namespaceSelector": not_in("skip", "yes")}, [namespace("tools", skip="yes")], set()),
        ({"objectSelector": not_in("app", "checker")}, [], set()),
        ({"objectSelector": not_in("skip", "yes")}, [], {"Warning"}),
        ({"objectSelector": not_in("skip", "yes")}, [deployment()], {"Degraded"}),
        ({"objectSelector": not_in("skip", "yes")}, [deployment(skip="yes")], set()),
        ({"matchConditions": when("object.spec.serviceAccountName != 'checker'")}, [], {"Warning"}),
        ({"matchConditions": when("object.spec.serviceAccountName != 'checker'")}, [deployment()], set()),
        ({"matchConditions": when("!('system:nodes' in request.userInfo.groups)")}, [], {"Degraded"}),
    ],
)
def test_a_webhook_on_its_own_pods(doctor, fields, others, expected):
    found = doctor(hook(PODS, **fields), *others)
    assert {severity for severity, reason, _ in found if reason == "WebhookMatchesOwnPods"} == expected


@pytest.mark.parametrize(
    ("fields", "matches"),
    [
        ({}, True),
        ({"namespaceSelector": not_in("skip", "yes")}, True),
        ({"failurePolicy": "Ignore"}, False),
        ({"rules": [rule()]}, False),
        ({"namespaceSelector": not_in(NAME_LABEL, "kube-system")}, False),
        ({"namespaceSelector": {"matchLabels": {"inject": "yes"}}}, False),
        ({"objectSelector": {"matchLabels": {"inject": "yes"}}}, False),
        ({"matchConditions": when("request.namespace != 'kube-system'")}, False),
    ],
)
def test_a_webhook_on_kube_system(doctor, fields, matches):
    message = "Validating webhook check.example.com fails closed and matches pods in kube-system"
    found = doctor(hook(PODS, url="https://hooks.example", **fields))
    assert found == [("Degraded", "WebhookMatchesKubeSystem", message)] * matches


def test_names_cannot_forge_a_line_of_the_report(run):
    status, output = run([configuration(hook(name="a\n\x1b[2Jb", service="gone"), name="x\ny"), service()])
    assert status == 1
    assert output.out.splitlines() == [
        r"ValidatingWebhookConfiguration/x\ny",
        r"  Degraded WebhookServiceNotFound: a\n\x1b[2Jb: unable to find service gone.tools",
        "",
        "1 webhook audited: 1 fault, 0 warnings, 0 checks not made",
    ]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (service(), "the files hold no ValidatingWebhookConfiguration"),
        ("webhooks: [", "hooks.yaml:"),
        (configuration("text"), "hooks.yaml:1: webhooks[0]: expected a map"),
        (configuration(hook(clientConfig={})), "exactly one of service and url"),
        (configuration(hook(clientConfig={"url": "https://a.example", "caBundle": "é!"})), "not base64"),
        (configuration(hook(port=0)), "0 is not a port"),
        (configuration(hook(failurePolicy="fail")), "failurePolicy"),
        (configuration(hook(objectSelector={"matchExpressions": [{"key": "a", "operator": "Is"}]})), "operator"),
    ],
)
def test_bad_input_is_named(run, document, cause):
    status, output = run([document])
    assert (status, output.out) == (1, "")
    assert cause in output.err


def test_it_needs_files_or_a_cluster(capsys, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert main(["doctor"]) == 1
    assert "--kubeconfig" in capsys.readouterr().err
