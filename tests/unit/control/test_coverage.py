import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.control.settings import ClusterSettings
from proxy.control.webhooks.coverage import beyond
from proxy.control.webhooks.coverer import Coverer
from proxy.control.webhooks.layout import read_coverage
from proxy.control.webhooks.render import Webhooks, left_out_namespaces
from proxy.engine.policy_set import PolicySet
from proxy.kube.discovery import Resource
from proxy.kube.installation import Installation
from proxy.model.lookup import Reply
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.model.scope import Runtime
from proxy.policy.options import CompileOptions
from proxy.values.kubernetes.virtual_resources import VIRTUAL_RESOURCES
from tests.support.engine import Engine, load
from tests.support.reviews import deployment, pod, policy, review
from tests.support.webhook_calls import Attempt, calls_for

STORED = ("create", "delete", "get", "list", "patch", "update", "watch")
RESOURCES = [
    Resource("", "v1", "pods", "Pod", True, STORED, ("ephemeralcontainers", "exec", "log", "resize", "status")),
    Resource("", "v1", "events", "Event", True, STORED, ()),
    Resource("", "v1", "namespaces", "Namespace", False, STORED, ()),
    Resource("", "v1", "bindings", "Binding", True, ("create",), ()),
    Resource("apps", "v1", "deployments", "Deployment", True, STORED, ("scale",)),
    Resource("apps", "v1", "replicasets", "ReplicaSet", True, STORED, ()),
    Resource("authentication.k8s.io", "v1", "tokenreviews", "TokenReview", False, ("create",), ()),
    Resource("kyverno.io", "v1", "clusterpolicies", "ClusterPolicy", False, STORED, ("status",)),
    Resource("shop.example", "v1", "gadgets", "Gadget", True, STORED, ()),
    Resource("shop.example", "v2", "gadgets", "Gadget", True, STORED, ()),
    Resource("shop.example", "v3", "gadgets", "Gadget", True, STORED, ()),
]
INSTALLATION = Installation("guard", "guard-system")
POD = {"pods", "pods/ephemeralcontainers", "pods/resize", "pods/status"}


def denying(kinds, name="rules", namespace="", **resources):
    match = {"any": [{"resources": {"kinds": kinds, **resources}}]}
    return policy(name, namespace=namespace, match=match, validate={"deny": {}})


def compiled(*documents):
    return load(*documents).policies


def rules_of(*documents):
    return [rule for each in compiled(*documents) for rule in each.rules]


def coverage(*documents, resources=RESOURCES):
    return Coverer(resources, left_out_namespaces(INSTALLATION)).of_rules(rules_of(*documents))


def hooks(covered, rules=(), shadow=False):
    webhooks = Webhooks(INSTALLATION, ClusterSettings(), shadow, CompileOptions().rule_timeout)
    return webhooks.render(Phase.VALIDATE, covered, b"ca", rules)


@pytest.mark.parametrize(
    ("kind", "resources"),
    [
        ("Pod", {*POD, "deployments"}),
        ("*", {*POD, "deployments", "namespaces", "gadgets"}),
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
    assert {entry.write.resource for entry in coverage(denying([kind])).everywhere} == resources


def test_only_the_operations_that_are_named_and_possible():
    def operations(document):
        return {entry.write.operation for entry in coverage(document).everywhere}

    assert operations(denying(["Gadget"])) == {"CREATE", "UPDATE", "DELETE"}
    assert operations(denying(["Gadget"], operations=["DELETE"])) == {"DELETE"}
    assert operations(denying(["Pod/exec"])) == {"CONNECT"}


def test_only_namespaces_that_can_exist_and_are_not_left_out():
    names = ["shop", "kube-system", "guard-system", "Not A Name"]
    wanted = coverage(denying(["Gadget"], namespaces=names))
    assert [list(groups.values()) for groups in wanted.listed.values()] == [[{"shop"}]] and not wanted.everywhere
    assert coverage(denying(["Gadget"], namespaces=["kube-system"])) == coverage()


KINDS = ["*", "*/*", "Pod", "Pod/*", "Gadget", "v1/Gadget", "v2/Gadget", "Namespace", "apps/*/*", "Token*", "Dep*"]
POLICIES = st.lists(
    st.tuples(st.lists(st.sampled_from(KINDS), min_size=1, max_size=2), st.sampled_from(["", "a", "b"])), max_size=4
).map(lambda drawn: [denying(kinds, f"p{index}", namespace) for index, (kinds, namespace) in enumerate(drawn)])


@given(POLICIES)
def test_a_request_that_a_rule_takes_is_sent_once_in_each_version(documents):
    policies, wanted = PolicySet(compiled(*documents)), coverage(*documents)
    rendered = hooks(wanted)
    assert not beyond(wanted, read_coverage(rendered))
    for resource in RESOURCES:
        for namespace in ("a", "b", "c") if resource.namespaced else ("",):
            sent = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"namespace": namespace}}
            request = Request(review(sent, plural=resource.plural)["request"])
            made = Attempt(resource.group, resource.version, resource.plural, "CREATE", namespace)
            calls = [call.version for call in calls_for(rendered, made)]
            assert len(calls) == len(set(calls))
            if resource.plural in {"clusterpolicies", *(each.plural for each in VIRTUAL_RESOURCES)}:
                assert not calls
            else:
                for step in policies.plan(Phase.VALIDATE, request):
                    assert any(step.rule.match.covers(request.shape._replace(version=each)) for each in calls)


def test_a_tenants_rule_on_one_version_does_not_hide_a_third_from_a_rule_on_two():
    wanted = coverage(denying(["v1/Gadget", "v2/Gadget"]), denying(["v1/Gadget"], "tenant", "a"))
    for namespace in ("a", "b"):
        calls = calls_for(hooks(wanted), Attempt("shop.example", "v3", "gadgets", "CREATE", namespace))
        assert "v1" in {call.version for call in calls}


def test_a_version_that_is_not_served_is_out_of_reach_and_a_misspelt_kind_is_named():
    coverer = Coverer(RESOURCES, frozenset())
    (old,), (misspelt,) = rules_of(denying(["apps/v1beta1/Deployment"])), rules_of(denying(["Gadget", "Gagdet"]))
    assert coverer.is_out_of_reach(old) and not coverer.is_out_of_reach(misspelt)
    assert (coverer.not_served(old), coverer.not_served(misspelt)) == ({"apps/v1beta1/Deployment"}, {"Gagdet"})


@pytest.mark.parametrize(
    ("options", "shadow", "seconds"),
    [
        ({"spec": {"webhookTimeoutSeconds": 25}}, False, 25),
        ({"spec": {"webhookTimeoutSeconds": 3}}, False, 10),
        ({"annotations": {"admission-proxy/timeout": "5m"}}, False, 30),
        ({"spec": {"webhookTimeoutSeconds": 25, "failurePolicy": "Ignore"}}, False, 10),
        ({"spec": {"webhookTimeoutSeconds": 25}, "namespace": "a"}, False, 10),
        ({"spec": {"webhookTimeoutSeconds": 25}}, True, 2),
    ],
)
def test_a_cluster_scoped_policy_raises_the_timeout_of_its_own_webhook(options, shadow, seconds):
    documents = denying(["Pod"]), policy("slow", validate={"deny": {}}, **options)
    rendered = {hook["name"]: hook for hook in hooks(coverage(*documents), rules_of(*documents), shadow)}
    assert rendered["validate.fail.admission-proxy"]["timeoutSeconds"] == seconds


NAME_LABEL = "kubernetes.io/metadata.name"
LABELS = {"a": {"stage": "live"}, "b": {"stage": "test", "spared": ""}, "c": {}}


def term(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def sparing(name, *excluded, kinds=("Pod",), **resources):
    document = denying(list(kinds), name, **resources)
    document["spec"]["rules"][0]["exclude"] = {"any": list(excluded)}
    return document


def outside(*names, **more):
    return {"resources": {"namespaces": list(names), **more}}


def selecting_in_cel(selector):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    spec = {
        "validationActions": ["Deny"],
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "validations": [{"expression": "false"}],
    }
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "ValidatingPolicy",
        "metadata": {"name": "cel"},
        "spec": spec,
    }


LIVE = {"matchLabels": {"stage": "live"}}


@pytest.mark.parametrize(
    ("documents", "expressions"),
    [
        ([sparing("p", outside("a", "b", "x*"), kinds=["*"])], [term(NAME_LABEL, "NotIn", "a", "b")]),
        ([sparing("p", outside("a", "b")), sparing("q", outside("b", "c"))], [term(NAME_LABEL, "NotIn", "b")]),
        ([sparing("p", outside("a", "b")), denying(["Pod"], "tenant", "a")], [term(NAME_LABEL, "NotIn", "a", "b")]),
        ([sparing("p", outside("a", names=["web"]))], []),
        ([sparing("p", outside("a"), outside("b", nmes=["web"]))], []),
        ([sparing("p", {"resources": {"namespaceSelector": LIVE}})], [term("stage", "NotIn", "live")]),
        ([denying(["Pod"], namespaceSelector=LIVE), denying(["ClusterPolicy"], "q")], [term("stage", "In", "live")]),
        ([denying(["Pod"], namespaceSelector={"matchLabels": {"stage": "li*"}})], []),
        ([selecting_in_cel(LIVE)], [term("stage", "In", "live")]),
    ],
)
def test_the_namespace_selector_holds_what_every_rule_requires(documents, expressions):
    hook = next(hook for hook in hooks(coverage(*documents)) if hook["name"] == "validate.fail.admission-proxy")
    assert hook["namespaceSelector"]["matchExpressions"][1:] == expressions


@pytest.mark.parametrize("home", ["", "a"])
def test_a_look_alike_of_the_namespace_cannot_escape_by_its_own_labels(home):
    resources = [Resource("bus.example", "v1", "namespaces", "Hub", True, STORED, ())]
    wanted = coverage(denying(["Hub"], namespace=home, namespaceSelector=LIVE), resources=resources)
    (hook,) = (hook for hook in hooks(wanted) if hook["name"].startswith("validate."))
    assert hook["namespaceSelector"] == {} and read_coverage([hook]) == wanted


class Labelled(Runtime):
    def peek(self, lookup, scope):
        return Reply({"metadata": {"labels": labels_of(lookup.namespace)}})


def labels_of(namespace):
    return {NAME_LABEL: namespace, **LABELS[namespace]}


TERMS = [term("spared", "Exists"), term("spared", "DoesNotExist"), term("stage", "NotIn", "live", "test")]
TERMS += [term(NAME_LABEL, "In", "a", "b"), term(NAME_LABEL, "NotIn", "c")]
SELECTORS = st.sampled_from([LIVE, {"matchLabels": {"stage": "*"}}]) | st.fixed_dictionaries(
    {"matchExpressions": st.lists(st.sampled_from(TERMS), min_size=1, max_size=2)}
)
FILTERS = (
    st.fixed_dictionaries(
        {},
        optional={
            "kinds": st.sampled_from([["Pod"], ["Namespace"], ["*"]]),
            "namespaces": st.lists(st.sampled_from(["a", "b", "c", "?"]), min_size=1, max_size=2),
            "namespaceSelector": SELECTORS,
        },
    )
    .filter(bool)
    .map(lambda resources: {"resources": resources})
)
BLOCKS = FILTERS | st.builds(
    lambda word, filters: {word: filters}, st.sampled_from(["any", "all"]), st.lists(FILTERS, min_size=1, max_size=2)
)


@given(st.lists(st.tuples(BLOCKS, st.none() | BLOCKS, st.sampled_from(["", "", "b"])), min_size=1, max_size=2))
def test_no_namespace_selector_holds_back_a_request_that_a_rule_denies(drawn):
    documents = [
        policy(f"p{index}", namespace=home, match=match, exclude=exclude, validate={"deny": {}})
        for index, (match, exclude, home) in enumerate(drawn)
    ]
    engine, wanted = Engine(*documents, host=Labelled(), broken=True), coverage(*documents)
    rendered = hooks(wanted)
    assert not beyond(wanted, read_coverage(rendered))
    for name in LABELS:
        itself = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels_of(name)}}
        web = pod(namespace=name)
        for resource, each in (("pods", web), ("deployments", deployment(web)), ("namespaces", itself)):
            made = Attempt(each["apiVersion"].rpartition("/")[0], "v1", resource, "CREATE", name, LABELS[name])
            assert calls_for(rendered, made) or engine.decide(each).allowed
