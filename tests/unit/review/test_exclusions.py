import pytest

from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.review.exclusions import Exclusions, ExclusionSettings, ObjectFilter
from proxy.review.routing import Delivery, Jurisdiction, choose_steps
from tests.support.engine import Engine
from tests.support.reviews import policy


def request(resource="pods", kind="Pod", namespace="shop", name="web", user="ann", groups=(), group=""):
    plural, _, subresource = resource.partition("/")
    raw = {
        "uid": "1",
        "operation": "CREATE",
        "kind": {"group": group, "version": "v1", "kind": kind},
        "resource": {"group": group, "version": "v1", "resource": plural},
        "subResource": subresource,
        "namespace": namespace,
        "name": name,
        "userInfo": {key: value for key, value in {"username": user, "groups": list(groups)}.items() if value},
        "object": {"metadata": {"generateName": "web"}},
    }
    return Request({key: value for key, value in raw.items() if value})


EXEC = request("pods/exec", "PodExecOptions")
ROLE = request("clusterroles", "ClusterRole", "", "cni:node", group="rbac.authorization.k8s.io")
CASES = [
    ({"exclude_namespace": ("sho?",)}, request(), True),
    ({"exclude_namespace": ("s*",)}, request("namespaces", "Namespace", name="shop"), True),
    ({"exclude_namespace": ("s*",)}, request(namespace="bank"), False),
    ({"exclude_namespace": ("*",)}, ROLE, False),
    ({"exclude_user": ("ann",)}, request(), True),
    ({"exclude_user": ("a.n*x",)}, request(user="annx"), False),
    ({"exclude_user": ("*'\" || true\\*",)}, request(), False),
    ({"exclude_user": ("*'\" || true\\*",)}, request(user="é'\" || true\\"), True),
    ({"exclude_user": ("*",)}, request(user=""), False),
    ({"exclude_group": ("team:*",)}, request(groups=["x", "team:a"]), True),
    ({"exclude_group": ("team:*",)}, request(), False),
    ({"exclude_group": ("team:*",), "exclude_user": ("!ann",)}, request(groups=["team:a"]), False),
    ({"resource_filter": ("[Pod,*,we*]",)}, request(), True),
    ({"resource_filter": ("[Pod,*,we*]",)}, request(name=""), False),
    ({"resource_filter": ("[Pod,*,*]",)}, request(name=""), True),
    ({"resource_filter": ("[Pod,*,*]",)}, EXEC, False),
    ({"resource_filter": ("[*,shop,*]",)}, EXEC, False),
    ({"resource_filter": ("[Pod/*, shop, *]",)}, EXEC, True),
    ({"resource_filter": ("[Pod/exec,*,*]",)}, request(), False),
    ({"resource_filter": ("[apps/v1/Pod,*,*]",)}, request(), False),
    ({"resource_filter": ("[ClusterRole,*,cni:*]",)}, ROLE, True),
    ({"resource_filter": ("[ClusterRole,,cni:*]",)}, ROLE, True),
    ({"resource_filter": ("[*/*,sh*,*]",)}, ROLE, False),
    ({"resource_filter": ("[*/*,*,*]",)}, ROLE, True),
]


@pytest.mark.parametrize(("settings", "given", "excluded"), CASES)
def test_what_is_excluded(settings, given, excluded):
    assert Exclusions.of(ExclusionSettings(**settings)).covers(given) is excluded


@pytest.mark.parametrize(
    "text", ["Pod,*,*", "[Pod]", "[Pod,*]", "[,*,*]", "[Pod,*, ]", "[Pod,*,*][Job,*,*]", "[Pod,A,*]"]
)
def test_a_filter_that_would_match_nothing_is_refused(text):
    with pytest.raises(ValueError, match="is not one"):
        ObjectFilter.parse(text)


def steps(kind, given, exclusions=None):
    engine = Engine(policy(match={"any": [{"resources": {"kinds": [kind]}}]}, validate={"deny": {}}))
    return choose_steps(engine.snapshot, Jurisdiction(exclusions=exclusions), Delivery(Phase.VALIDATE), given)


def test_no_rule_runs_for_an_excluded_request():
    assert Exclusions.of(ExclusionSettings(policy_selector="a=b")) is None
    exclusions = Exclusions.of(ExclusionSettings(resource_filter=("[*/*,shop,*]",)))
    assert exclusions.namespaces == {"shop"}
    assert not steps("Pod", request(), exclusions)
    assert steps("Pod", request(namespace="bank"), exclusions)


@pytest.mark.parametrize(
    ("given", "wildcard", "named"),
    [
        (request("pods/binding", "Binding"), "*/*", "Pod/binding"),
        (request("pods/binding", "Binding"), "Pod/*", "Pod/binding"),
        (request("apiservices", "APIService", "", group="apiregistration.k8s.io"), "*", "APIService"),
    ],
)
def test_wildcards_leave_out_what_kyverno_filters_by_default(given, wildcard, named):
    assert not steps(wildcard, given)
    assert steps(named, given)
