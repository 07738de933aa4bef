import pytest

from proxy.model.lookup import NamespaceRead, Reply
from proxy.model.scope import Runtime
from tests.support.engine import Engine, problems_of, thing
from tests.support.reviews import deployment, pod, policy


class Cluster(Runtime):
    def peek(self, lookup, scope):
        if isinstance(lookup, NamespaceRead):
            return Reply({"metadata": {"labels": {"stage": lookup.namespace}}})
        return Reply({"roles": ["default:editor"], "clusterRoles": ["viewer"]})


def matches(match, resource=None, *arguments, exclude=None, namespace="", **request):
    rule = policy(match=match, exclude=exclude, namespace=namespace, validate={"deny": {}})
    return bool(Engine(rule, host=Cluster()).results(resource or pod(), *arguments, **request))


def kinds(*names, **more):
    return {"resources": {"kinds": list(names), **more}}


def of_kind(api_version, kind, name="one"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}


CERTIFICATE = of_kind("cert-manager.io/v1", "Certificate")


@pytest.mark.parametrize(
    ("kind", "verdict"),
    [
        *((kind, True) for kind in ("Certificate", "v1/Certificate", "cert-manager.io/v1/Certificate", "*", "Cert*")),
        *((kind, True) for kind in ("cert-manager.io/*/*", "cert-manager.io/v1/certificates", "*/Certificate")),
        *((kind, True) for kind in ("*.io/v1/Certificate", "*/v1/Certificate", "*/*")),
        *((kind, False) for kind in ("certificate", "v2/Certificate", "other.io/v1/Certificate", "Certificate/status")),
    ],
)
def test_spellings_of_a_kind(kind, verdict):
    assert matches(kinds(kind), CERTIFICATE) is verdict


@pytest.mark.parametrize(
    ("kind", "plural", "subresource", "sent", "verdict"),
    [
        ("Pod/exec", "pods", "exec", "PodExecOptions", True),
        ("Pod.exec", "pods", "exec", "PodExecOptions", True),
        ("v1/Pod/*", "pods", "exec", "PodExecOptions", True),
        ("*/scale", "deployments", "scale", "Scale", True),
        ("NetworkPolicy/x", "networkpolicies", "x", "Other", True),
        ("Pod", "pods", "ephemeralcontainers", "Pod", True),
        ("Pod", "pods", "status", "Pod", False),
        ("*", "pods", "status", "Pod", False),
        ("Node/exec", "pods", "exec", "PodExecOptions", False),
    ],
)
def test_subresources(kind, plural, subresource, sent, verdict):
    assert matches(kinds(kind), of_kind("v1", sent), plural=plural, subResource=subresource) is verdict


@pytest.mark.parametrize("resource", [of_kind("v1", "Event"), of_kind("v1", "Node"), of_kind("apps/v1", "ReplicaSet")])
def test_busy_kinds_match_only_by_name(resource):
    assert not matches(kinds("*"), resource)
    assert not matches(kinds("Pod"), resource)
    assert matches(kinds(resource["kind"]), resource)


@pytest.mark.parametrize(
    ("holds", "fails"),
    [
        ({"names": ["x", "w?b"]}, {"names": ["x"]}),
        ({"name": "w*"}, {"name": "x*"}),
        ({"namespaces": ["def*"]}, {"namespaces": ["prod"]}),
        ({"operations": ["CREATE"]}, {"operations": ["UPDATE"]}),
        ({"annotations": {"a/*": "?"}}, {"annotations": {"a/b": "2"}}),
        ({"selector": {"matchLabels": {"app": "w*"}}}, {"selector": {"matchLabels": {"app": "db"}}}),
        (
            {"namespaceSelector": {"matchLabels": {"stage": "default"}}},
            {"namespaceSelector": {"matchLabels": {"a": "b"}}},
        ),
    ],
)
def test_resource_filters(holds, fails):
    resource = thing(name="web", labels={"app": "web"}, annotations={"a/b": "1"})
    assert matches(kinds("Thing", **holds), resource)
    assert not matches(kinds("Thing", **fails), resource)
    assert matches({"any": [kinds("Thing", **fails), kinds("Thing", **holds)]}, resource)
    assert not matches({"all": [kinds("Thing", **fails), kinds("Thing", **holds)]}, resource)
    assert not matches(kinds("Thing"), resource, exclude={"any": [{"resources": fails}, {"resources": holds}]})
    assert matches(kinds("Thing"), resource, exclude={"all": [{"resources": fails}, {"resources": holds}]})


@pytest.mark.parametrize(
    ("who", "verdict"),
    [
        ({"subjects": [{"kind": "ServiceAccount", "namespace": "ci", "name": "*"}]}, True),
        ({"subjects": [{"kind": "User", "name": "builders"}]}, False),
        ({"subjects": [{"kind": "Group", "name": "build*"}]}, True),
        ({"roles": ["default:editor"]}, True),
        ({"clusterRoles": ["admin"]}, False),
    ],
)
def test_requesters(who, verdict):
    assert matches({**kinds("Pod"), **who}, user="system:serviceaccount:ci:bot", groups=["builders"]) is verdict


def test_a_name_falls_back_to_generate_name_and_a_delete_to_the_old_object():
    assert matches(kinds("Thing", names=["web-*"]), thing(name="", generateName="web-"))
    assert matches(kinds("Thing", selector={"matchLabels": {"a": "b"}}), thing(labels={"a": "b"}), "DELETE")


def test_a_namespace_is_selected_by_its_name_but_never_by_a_namespaced_policy():
    namespace = of_kind("v1", "Namespace", "team")
    assert matches(kinds("Namespace", namespaces=["team"]), namespace)
    assert not matches(kinds("*"), namespace, namespace="team")
    assert not matches(kinds("*"), pod(), namespace="team")
    assert matches(kinds("*"), pod(namespace="team"), namespace="team")


def test_a_namespace_that_cannot_be_read_is_an_error_and_not_a_mismatch():
    rule = policy(match=kinds("Thing", namespaceSelector={"matchLabels": {"a": "b"}}), validate={"deny": {}})
    assert Engine(rule).status(thing()) == "error"


NO_HOST = {"message": "{{ request.object.spec.hostPID }}", "pattern": {"spec": {"=(hostPID)": False}}}


def test_autogen_moves_patterns_and_variables_to_the_template():
    engine = Engine(policy(validate=NO_HOST))
    workload = deployment(pod(hostPID=True))
    cron = {**of_kind("batch/v1", "CronJob"), "spec": {"jobTemplate": {"spec": workload["spec"]}}}
    ending = "validation error: true. rule autogen-check failed at path /spec/template/spec/hostPID/"
    assert engine.outcome(workload).message == ending
    assert engine.statuses(cron) == {"autogen-cronjob-check": "fail"}


@pytest.mark.parametrize(
    "options",
    [
        {"match": kinds("Pod", names=["*"])},
        {"match": kinds("Pod", "Service")},
        {"match": kinds("v1/Pod")},
        {"match": {"any": [kinds("Pod"), kinds("Pod/exec", "Pod/attach")]}},
        {"annotations": {"pod-policies.kyverno.io/autogen-controllers": ""}},
        {"exclude": {"resources": {"selector": {"matchLabels": {"a": "b"}}}}},
        {"annotations": {"pod-policies.kyverno.io/autogen-controllers": "none"}},
        {"annotations": {"pod-policies.kyverno.io/autogen-controllers": "Job,CronJob"}},
    ],
)
def test_what_turns_autogen_off(options):
    assert Engine(policy(validate=NO_HOST, **options)).results(deployment(pod(hostPID=True))) == []


def test_autogen_cuts_names():
    document = policy(validate=NO_HOST)
    document["spec"]["rules"][0]["name"] = "n" * 60
    assert list(Engine(document).statuses(deployment(pod()))) == ["autogen-" + "n" * 55]


def test_a_mistake_in_match_does_not_end_enforcement():
    document = policy(match=kinds("Pod", namespace=["prod"]), validate=NO_HOST)
    assert 'did you mean "namespaces"' in problems_of(document)[0]
    assert not Engine(document, broken=True).decide(pod()).allowed


def test_a_version_need_not_be_alpha_or_beta():
    assert matches(kinds("v1api20200601/Thing"), of_kind("example.test/v1api20200601", "Thing"))


def test_the_core_group_may_be_written_as_nothing():
    assert matches(kinds("/v1/Pod"))
    assert not matches(kinds("/v1/Pod"), of_kind("example.test/v1", "Pod"))


@pytest.mark.parametrize("section", ["match", "exclude"])
def test_a_variable_in_a_selection_is_refused(section):
    document = policy(validate=NO_HOST, **{section: kinds("Pod", namespaces=["{{ request.namespace }}"])})
    assert problems_of(document) == [f"spec.rules[0].{section}: variables are not expanded here; use preconditions"]


def test_autogen_moves_absolute_references():
    pattern = {"spec": {"hostname": "web", "subdomain": "$(/spec/hostname)"}}
    engine = Engine(policy(validate={"pattern": pattern}))
    statuses = [engine.status(deployment(pod(hostname="web", subdomain=name))) for name in ("web", "db")]
    assert statuses == ["pass", "fail"]


def test_the_empty_sections_of_a_dump_change_nothing():
    blanks = {"exclude": {"resources": {}}, "generate": {"clone": {}, "cloneList": {}}, "mutate": {}}
    engine = Engine(policy(validate=NO_HOST, **blanks))
    assert engine.status(pod(hostPID=True)) == engine.status(deployment(pod(hostPID=True))) == "fail"
