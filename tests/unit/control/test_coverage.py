import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.control.coverage import Coverer, beyond
from proxy.control.installation import Installation
from proxy.control.settings import ClusterSettings
from proxy.control.virtual_resources import VIRTUAL_RESOURCES
from proxy.control.webhooks import Webhooks, left_out_namespaces, read_coverage
from proxy.engine.policy_set import PolicySet
from proxy.kube.discovery import Resource
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from proxy.values.documents import Document
from tests.support.reviews import policy, review

STORED = ("create", "delete", "get", "list", "patch", "update", "watch")
RESOURCES = [
    Resource("", "v1", "pods", "Pod", True, STORED, ("ephemeralcontainers", "exec", "log", "status")),
    Resource("", "v1", "events", "Event", True, STORED, ()),
    Resource("", "v1", "namespaces", "Namespace", False, STORED, ()),
    Resource("", "v1", "bindings", "Binding", True, ("create",), ()),
    Resource("apps", "v1", "deployments", "Deployment", True, STORED, ("scale",)),
    Resource("apps", "v1", "replicasets", "ReplicaSet", True, STORED, ()),
    Resource("authentication.k8s.io", "v1", "tokenreviews", "TokenReview", False, ("create",), ()),
    Resource("kyverno.io", "v1", "clusterpolicies", "ClusterPolicy", False, STORED, ("status",)),
    Resource("shop.example", "v1", "gadgets", "Gadget", True, STORED, ()),
    Resource("shop.example", "v2", "gadgets", "Gadget", True, STORED, ()),
]
INSTALLATION = Installation("guard", "guard-system")


def denying(kinds, name="rules", namespace="", **resources):
    match = {"any": [{"resources": {"kinds": kinds, **resources}}]}
    return policy(name, namespace=namespace, match=match, validate={"deny": {}})


def compiled(*documents):
    return Loader(CompileOptions()).load(Document(each, "test") for each in documents).policies


def coverage(*documents):
    rules = [rule for each in compiled(*documents) for rule in each.rules]
    return Coverer(RESOURCES, left_out_namespaces(INSTALLATION)).of_rules(rules)


def hooks(covered):
    return Webhooks(INSTALLATION, ClusterSettings(), shadow=False).render(Phase.VALIDATE, covered, b"ca")


@pytest.mark.parametrize(
    ("kind", "resources"),
    [
        ("Pod", {"pods", "pods/ephemeralcontainers", "deployments"}),
        ("*", {"pods", "pods/ephemeralcontainers", "deployments", "namespaces", "gadgets"}),
        ("Pod/exec", {"pods/exec"}),
        ("Deployment/scale", {"deployments/scale"}),
        ("Event", {"events"}),
        ("ClusterPolicy", {"clusterpolicies"}),
        ("ClusterPolicy/status", set()),
        ("shop.example/v1/gadgets", {"gadgets"}),
        ("Binding", set()),
        ("Tokenreview", set()),
        ("SubjectAccessReview", set()),
        ("NetworkPolicy", {"networkpolicies"}),
        ("Gateway", {"gateways"}),
        ("Bad Kind", set()),
    ],
)
def test_the_resources_for_a_kind(kind, resources):
    assert {entry.resource for entry in coverage(denying([kind]))} == resources


def test_only_the_operations_that_are_named_and_possible():
    assert {entry.operation for entry in coverage(denying(["Gadget"]))} == {"CREATE", "UPDATE", "DELETE"}
    assert {entry.operation for entry in coverage(denying(["Gadget"], operations=["DELETE"]))} == {"DELETE"}
    assert {entry.operation for entry in coverage(denying(["Pod/exec"]))} == {"CONNECT"}


def test_only_namespaces_that_can_exist_and_are_not_left_out():
    names = ["shop", "kube-system", "guard-system", "Not A Name"]
    assert {reach.namespaces for reach in coverage(denying(["Gadget"], namespaces=names)).values()} == {
        frozenset({"shop"})
    }
    assert not coverage(denying(["Gadget"], namespaces=["kube-system"]))


KINDS = ["*", "*/*", "Pod", "Pod/*", "Gadget", "v1/Gadget", "v2/Gadget", "Namespace", "apps/*/*", "Token*", "Dep*"]
POLICIES = st.lists(
    st.tuples(st.lists(st.sampled_from(KINDS), min_size=1, max_size=2), st.sampled_from(["", "a", "b"])), max_size=4
).map(lambda drawn: [denying(kinds, f"p{index}", namespace) for index, (kinds, namespace) in enumerate(drawn)])


@given(POLICIES)
def test_a_request_that_a_rule_takes_is_sent_to_exactly_one_webhook(documents):
    policies, wanted = PolicySet(compiled(*documents)), coverage(*documents)
    rendered = hooks(wanted)
    assert not beyond(wanted, read_coverage(rendered))
    direct = [read_coverage([hook]) for hook in rendered if ".to-" not in hook["name"]]
    for resource in RESOURCES:
        for namespace in ("a", "b", "c") if resource.namespaced else ("",):
            sent = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"namespace": namespace}}
            request = Request(review(sent, plural=resource.plural)["request"])
            calls = sum(
                (entry.resource, entry.operation) == (resource.plural, "CREATE")
                and reach.includes(resource.version, namespace)
                for hook in direct
                for entry, reach in hook.items()
            )
            if resource.plural in {"clusterpolicies", *(each.plural for each in VIRTUAL_RESOURCES)}:
                assert calls == 0
            else:
                assert calls == 1 if policies.plan(Phase.VALIDATE, request) else calls <= 1
