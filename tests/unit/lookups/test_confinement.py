"""What a policy may read, judged by the bytes that reach a mock API server."""

import asyncio
import json
import re
from typing import get_args

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from proxy.documents.fields import Fault
from proxy.model.lookup import (
    ApiCall,
    CustomSchemaRead,
    GlobalRead,
    Lookup,
    NamespaceRead,
    RegistryRead,
    ResourceOfKind,
    RolesRead,
    ServiceCall,
)
from proxy.model.request import Request
from tests.support import reviews
from tests.support.engine import load
from tests.support.lookup_rig import deny_when, kubeconfig_of, reading, recording_server, rig_for

VALUE = "{{ request.object.spec.value }}"
OWN = "/api/v1/namespaces/own"
REVIEW = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


def pod(value="", namespace="own"):
    return reviews.pod(namespace=namespace, value=value)


def api(path, **fields):
    return {"apiCall": {"urlPath": path, **fields}}


def answer(target):
    if target in ("/api", "/apis"):
        return 200, {"kind": "APIGroupDiscoveryList"}
    return (404, {}) if "absent" in target else (200, {"items": [], "metadata": {"labels": {"team": "a"}}})


@pytest.fixture(scope="module")
def mock():
    with recording_server(answer) as server:
        yield server


@pytest.fixture
async def rig(mock, tmp_path):
    mock.seen.clear()
    async with rig_for(kubeconfig_of(mock, tmp_path), allow_egress=(mock.url,), no_watch_cache=True) as rig:
        yield rig


def targets(mock):
    return [line.split()[1].decode() for line, _, _ in mock.seen]


def read_as_the_api_server(line):
    """Namespace, resource, name and query of a request line. Shares no code with the product or with urllib."""
    method, target, protocol = line.split(b" ")
    assert (method, protocol) == (b"GET", b"HTTP/1.1\r\n")
    assert re.fullmatch(rb"([!-\"$&-~]|%[0-9A-Fa-f]{2})*", target), target

    def unescape(data):
        return re.sub(rb"%(..)", lambda found: bytes([int(found[1], 16)]), data).decode()

    path, _, query = target.partition(b"?")
    assert b";" not in query
    segments = unescape(path).split("/")[1:]
    assert not {"", ".", ".."} & set(segments)
    rest = segments[{"api": 2, "apis": 3}[segments[0]] :]
    assert rest[0] == "namespaces" and len(rest) in (3, 4) and rest[2] not in ("status", "finalize"), segments
    pairs = [
        tuple(unescape(side.replace(b"+", b" ")) for side in pair.split(b"=")) for pair in query.split(b"&") if pair
    ]
    return {
        "apiVersion": "/".join(segments[1 : -len(rest)]),
        "namespace": rest[1],
        "resource": rest[2],
        "name": "".join(rest[3:]),
        "query": [pair for pair in pairs if pair != ("limit", "100")],
    }


TRICKS = [
    "..",
    ".",
    "/",
    "%2e",
    "%2f",
    "%252e",
    "%",
    "%2",
    "%zz",
    "?",
    "#",
    "&",
    "=",
    ";",
    "+",
    " ",
    "\\",
    "\t",
    "\r\n",
]
WORDS = ["own", "other", "secrets", "namespaces", "status", "watch", "v1", "apps/v1", "a", "\0", "{{", "．", "／", "é"]
hostile_text = st.lists(st.sampled_from(TRICKS + WORDS), min_size=1, max_size=4).map("".join) | st.text(max_size=12)
PLACES = {
    "name": (f"{OWN}/configmaps/{VALUE}", {}),
    "namespace": (f"/api/v1/namespaces/{VALUE}/configmaps/x", {"name": "x"}),
    "resource": (f"{OWN}/{VALUE}", {}),
    "apiVersion": (f"/apis/{VALUE}/namespaces/own/configmaps", {}),
    "query": (f"{OWN}/configmaps?labelSelector={VALUE}", {}),
}


@pytest.fixture(scope="module")
def blocking_rig(mock, tmp_path_factory):
    """Hypothesis calls a plain function many times, so one loop serves them all."""
    with asyncio.Runner() as runner:
        opened = rig_for(kubeconfig_of(mock, tmp_path_factory.mktemp("mock")), no_watch_cache=True)
        yield runner.run(opened.__aenter__()), runner.run
        runner.run(opened.__aexit__(None, None, None))


@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=200)
@given(value=hostile_text)
@example(value="own")
@example(value="apps/v1")
@example(value="secrets")
@example(value="a=b&watch=1")
@example(value="a+b;c#%zz")
@example(value="../../other/secrets")
def test_any_value_is_refused_or_arrives_as_the_part_it_fills(mock, blocking_rig, place, value):
    rig, run = blocking_rig
    path, fixed = PLACES[place]
    rig.use(reading(api(path), namespace="own"))
    mock.seen.clear()
    decision = run(rig.decide(pod(value)))
    if not mock.seen:
        assert not decision.allowed
        assert (place, value) not in (("name", "own"), ("namespace", "own"), ("apiVersion", "apps/v1"))
        assert place != "query" or not value.isprintable()
        return
    ((line, _, _),) = mock.seen
    expected = {"apiVersion": "v1", "namespace": "own", "resource": "configmaps", "name": "", "query": [], **fixed}
    expected[place] = [("labelSelector", value)] if place == "query" else value
    assert read_as_the_api_server(line) == expected
    assert expected["namespace"] == "own" and expected["resource"] != "secrets"


@settings(max_examples=400)
@given(start=st.sampled_from(["", f"{OWN}/", f"{OWN}/configmaps/", f"{OWN}/configmaps?a="]), rest=hostile_text)
@example(start=f"{OWN}/configmaps/", rest="%2e%2e/%2e%2e/other/secrets?a=%zz")
@example(start=f"{OWN}/", rest="%73ecrets")
def test_any_written_path_is_refused_or_arrives_as_authorized(mock, blocking_rig, start, rest):
    rig, run = blocking_rig
    findings = rig.use(reading(api(start + rest), namespace="own"), sound=False)
    mock.seen.clear()
    run(rig.decide(pod()))
    assert not (findings and mock.seen)
    for line, _, _ in mock.seen:
        found = read_as_the_api_server(line)
        assert found["namespace"] == "own" and found["resource"] != "secrets"
        assert "watch" not in dict(found["query"])


async def api_call_case(rig, mock):
    for entry in (
        api(f"/api/v1/namespaces/{VALUE}/pods", default=[]),
        {"configMap": {"name": "x", "namespace": VALUE}},
    ):
        rig.use(reading(entry, namespace="own"))
        assert "was refused" in (await rig.decide(pod("other"))).message
    for call in ("Get('v1', 'pods', object.spec.value, 'x')", "List('v1', 'pods', object.spec.value)"):
        rig.use(cel_policy(f"resource.{call} != null || true"))
        for value in ("other", "", "own/../other"):
            assert "was refused" in (await rig.decide(pod(value))).message
    assert not mock.seen


def cel_policy(expression):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    spec = {
        "validationActions": ["Deny"],
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": expression}],
    }
    kind = {"apiVersion": "policies.kyverno.io/v1", "kind": "NamespacedValidatingPolicy"}
    return {**kind, "metadata": {"name": "cel", "namespace": "own"}, "spec": spec}


async def service_call_case(rig, mock):
    assert rig.use(reading({"apiCall": {"service": {"url": f"{mock.url}/other"}}}, namespace="own"), sound=False)
    assert not (await rig.decide(pod())).allowed
    assert rig.use(cel_policy(f"http.Get('{mock.url}/other') != null"), sound=False)
    assert not (await rig.decide(pod())).allowed
    assert not mock.seen


async def global_read_case(rig, mock):
    source = {"kubernetesResource": {"version": "v1", "resource": "configmaps", "namespace": "other"}}
    entry = {
        "apiVersion": "kyverno.io/v2alpha1",
        "kind": "GlobalContextEntry",
        "metadata": {"name": "g"},
        "spec": source,
    }
    assert rig.use(entry, reading({"globalReference": {"name": "g"}}, namespace="own"), sound=False)
    assert not (await rig.decide(pod())).allowed
    assert rig.use(entry, cel_policy("globalContext.Get('g', '') != null"), sound=False)
    assert not (await rig.decide(pod())).allowed
    assert not mock.seen


async def namespace_read_case(rig, mock):
    """The namespace is the request's, whatever the object says, and other namespaces' requests do not match."""
    selecting = {"any": [{"resources": {"kinds": ["*"], "namespaceSelector": {"matchLabels": {"team": "a"}}}}]}
    rig.use(reviews.policy(namespace="own", match=selecting, validate={"deny": {}}))
    assert (await rig.decide(pod(namespace="other"))).allowed
    assert (await rig.decide({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "own"}})).allowed
    assert not (await rig.decide(pod())).allowed
    assert targets(mock) == [OWN]


async def roles_read_case(rig, mock):
    """A policy learns the requester's roles in its own namespace, and nothing else that the bindings hold."""

    def binding(user, namespace):
        subjects = [{"kind": "User", "name": user}]
        return {"metadata": {"namespace": namespace}, "roleRef": {"kind": "Role", "name": user}, "subjects": subjects}

    rig.use(reviews.policy(namespace="own", validate={"message": "{{ request.roles }}", "deny": {}}))
    mock.answer = lambda _: (
        200,
        {"items": [binding("dev", "own"), binding("dev", "other"), binding("stranger", "own")]},
    )
    try:
        message = (await rig.decide(pod())).message
    finally:
        mock.answer = answer
    assert "own:dev" in message and "other:dev" not in message and "stranger" not in message


async def resource_of_kind_case(rig, mock):
    """Only discovery is read, whatever the kind is called."""
    request = Request(reviews.review(pod())["request"])
    assert (await rig.lookups.load(ResourceOfKind("v1/namespaces/other", "secrets"), request, False)).failure
    assert targets(mock) == ["/api", "/apis"]


async def custom_schema_read_case(rig, mock):
    """Only one definition is read, whatever the resource is called."""
    request = Request(reviews.review(pod())["request"])
    await rig.lookups.load(CustomSchemaRead("x", "v1", "../namespaces/other"), request, False)
    assert targets(mock) == ["/apis/apiextensions.k8s.io/v1/customresourcedefinitions/..%2Fnamespaces%2Fother.x"]


async def registry_read_case(rig, mock):
    """A registry's login is the one way from an image to the cluster's data."""
    lookup = {"reference": "registry.invalid/app:1", "imageRegistryCredentials": {"secrets": ["other/login"]}}
    [finding] = load(reading({"imageRegistry": lookup}, namespace="own")).findings
    assert finding.problem.fault is Fault.UNSAFE
    assert rig.use(reading({"imageRegistry": lookup}, namespace="own"), sound=False)
    assert not (await rig.decide(pod())).allowed
    assert not mock.seen


CROSS_NAMESPACE_CASES = {
    RegistryRead: registry_read_case,
    CustomSchemaRead: custom_schema_read_case,
    ApiCall: api_call_case,
    ServiceCall: service_call_case,
    GlobalRead: global_read_case,
    NamespaceRead: namespace_read_case,
    RolesRead: roles_read_case,
    ResourceOfKind: resource_of_kind_case,
}


@pytest.mark.parametrize("kind", get_args(Lookup), ids=lambda kind: kind.__name__)
async def test_no_kind_of_lookup_crosses_namespaces(rig, mock, kind):
    assert kind in CROSS_NAMESPACE_CASES, "a new kind of lookup needs a case here"
    await CROSS_NAMESPACE_CASES[kind](rig, mock)


@pytest.mark.parametrize(
    "entry",
    [
        *map(api, ["/api/v1/pods", "/api/v1/nodes", OWN, "/version", "/api/v1/namespaces/other/pods"]),
        *map(api, [f"{OWN}/secrets", f"{OWN}/secrets/{VALUE}", f"{OWN}/pods/a/log", f"{OWN}/pods?watch=true"]),
        api("/apis/authorization.k8s.io/v1/namespaces/own/localsubjectaccessreviews", method="POST"),
        {"configMap": {"name": "x", "namespace": "other"}},
        {"configMap": {"name": "../secrets/x"}},
    ],
    ids=json.dumps,
)
def test_a_namespaced_policy_is_refused_at_load(entry):
    assert [finding.problem.fault for finding in load(reading(entry, namespace="own")).findings] == [Fault.UNSAFE]


@pytest.mark.parametrize(
    "entry",
    [
        api(f"{OWN}/configmaps", method="POST"),
        api(f"{OWN}/serviceaccounts/default/token", method="POST"),
        api(f"{OWN}/services/web/proxy"),
        api(f"{OWN}/pods/web/exec?command=id"),
        api(VALUE),
    ],
    ids=json.dumps,
)
def test_no_policy_writes_or_connects(entry):
    assert [finding.problem.fault for finding in load(reading(entry)).findings] == [Fault.UNSAFE]


async def test_a_post_is_checked_again_on_its_final_path(rig, mock):
    data = [{"key": "spec", "value": {"user": "{{ request.userInfo.username }}"}}]
    rig.use(reading(api(f"/apis/authorization.k8s.io/v1/{VALUE}", method="POST", data=data)))
    assert "was refused" in (await rig.decide(pod("things"))).message
    assert (await rig.decide(pod("subjectaccessreviews"))).allowed
    assert [(line.split()[:2], json.loads(body)) for line, _, body in mock.seen] == [
        ([b"POST", REVIEW.encode()], {"spec": {"user": "dev"}})
    ]


@pytest.mark.parametrize(
    ("entry", "sound"),
    [
        (api(f"{OWN}/secrets/x"), True),
        (api(OWN), True),
        (api("/version"), True),
        ({"configMap": {"name": "x"}}, True),
        (api("/api/v1/pods"), False),
        (api("/api/v1/namespaces"), False),
        (api("/api/v1/namespaces/other"), False),
        (api(REVIEW, method="POST"), False),
    ],
    ids=json.dumps,
)
def test_a_sidecar_confines_cluster_policies_too(entry, sound):
    assert (not load(reading(entry), sidecar_namespace="own").findings) == sound


async def test_default_stands_in_for_a_failure_and_bypasses_the_filter(rig):
    entry = api(f"{OWN}/configmaps/{VALUE}", default="fallback", jmesPath="metadata.labels.team")
    rig.use(reviews.policy(context=[{"name": "x", **entry}], validate=deny_when("{{ x }}", "Equals", "fallback")))
    assert [(await rig.decide(pod(name))).allowed for name in ("present", "absent", "")] == [True, False, False]


async def test_default_does_not_excuse_another_entry(rig):
    first = {"name": "first", **api(f"{OWN}/configmaps/absent")}
    rig.use(reading(api(f"{OWN}/configmaps/{{{{ first.name }}}}", default="x"), before=[first]))
    assert 'lookup "first" failed (not found)' in (await rig.decide(pod())).message


async def test_a_config_map_defaults_to_the_policys_namespace(rig, mock):
    for namespace in ("own", ""):
        rig.use(reading({"configMap": {"name": "x"}}, namespace=namespace))
        assert (await rig.decide(pod())).allowed
    assert targets(mock) == [f"{OWN}/configmaps/x", "/api/v1/namespaces/default/configmaps/x"]


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("reveal", "fuond", 'did you mean "found"'),
        ("cache", "other=1s", '"other" names no lookup'),
        ("cache", "found", "not an entry and an age"),
        ("cache", "found=-1s", "not an entry and an age"),
    ],
)
def test_an_annotation_must_name_a_lookup(name, value, complaint):
    (finding,) = load(reading(api("/version"), annotations={f"admission-proxy/{name}": value})).findings
    assert complaint.lower() in str(finding).lower()


async def test_without_a_cluster_a_lookup_fails_cleanly():
    async with rig_for() as rig:
        rig.use(reading(api(f"{OWN}/configmaps")))
        assert 'lookup "found" failed (unavailable)' in (await rig.decide(pod())).message
