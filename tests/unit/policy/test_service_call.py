"""Service calls from a policy's text to the bytes that the service gets."""

import json
from contextlib import asynccontextmanager
from time import monotonic
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from proxy.documents.fields import Fault
from proxy.egress.rules.url import UrlRefused
from proxy.lookups.resolver import Lookups, LookupSettings
from proxy.lookups.services.client import ServiceClient
from proxy.model.lookup import Reply, ServiceCall
from proxy.model.result import Status
from proxy.model.rule import Phase
from proxy.model.scope import Runtime
from proxy.policy.lookups.service_url import UrlTemplate
from proxy.review.driver import Driver
from tests.support import forbidden
from tests.support.engine import Engine, load
from tests.support.reviews import config_map, policy
from tests.support.services import PaperNetwork, Service

VALUE = "{{ request.object.data.value }}"
DENY_UNLESS_OK = {"deny": {"conditions": [{"key": "{{ reply.ok }}", "operator": "NotEquals", "value": True}]}}


def api_call(url, *, headers=None, **fields):
    headers = [{"key": key, "value": value} for key, value in (headers or {}).items()]
    return {"service": {"url": url, "headers": headers}, **fields}


def calling(url, *, before=(), options=None, **fields):
    context = [*before, {"name": "reply", "apiCall": api_call(url, **fields)}]
    return policy(kinds=["ConfigMap"], context=context, validate=DENY_UNLESS_OK, **(options or {}))


def in_foreach(url):
    loop = {"list": "[`1`]", "context": [{"name": "reply", "apiCall": api_call(url)}], **DENY_UNLESS_OK}
    return [policy(kinds=["ConfigMap"], validate={"foreach": [loop]})]


def in_mutation(url):
    patch = {"patchStrategicMerge": {"data": {"seen": "{{ to_string(reply.ok) }}"}}}
    context = [{"name": "reply", "apiCall": api_call(url)}]
    return [policy(kinds=["ConfigMap"], annotations={"admission-proxy/reveal": "reply"}, context=context, mutate=patch)]


def in_global_entry(url):
    entry = {"apiVersion": "kyverno.io/v2", "kind": "GlobalContextEntry", "metadata": {"name": "shared"}}
    context = [{"name": "reply", "globalReference": {"name": "shared"}}]
    return [
        {**entry, "spec": {"apiCall": api_call(url)}},
        policy(kinds=["ConfigMap"], context=context, validate=DENY_UNLESS_OK),
    ]


def in_cel(call):
    def documents(url):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
        expression = call.format("object.data.value" if url == VALUE else json.dumps(url))
        spec = {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": f"{expression}.ok == true"}],
        }
        kind = {"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy"}
        return [{**kind, "metadata": {"name": "cel"}, "spec": {**spec, "validationActions": ["Deny"]}}]

    return documents


FEATURES = {
    "get": lambda url: [calling(url)],
    "post": lambda url: [calling(url, method="POST", data=[{"key": "a", "value": 1}])],
    "default": lambda url: [calling(url, default={"ok": True})],
    "foreach": in_foreach,
    "mutation": in_mutation,
    "global entry": in_global_entry,
    "cel get": in_cel("http.Get({})"),
    "cel post": in_cel("http.Post({}, {{'a': 1}})"),
}


@asynccontextmanager
async def running(network, documents, *allow):
    """Gives a function from a ConfigMap's `value` to the outcome of the only rule."""
    engine = Engine(*documents, allow_egress=allow)
    services = ServiceClient(network.guard(*allow))
    lookups = Lookups(LookupSettings(), None, services)
    lookups.set_global_entries(engine.bundle.global_entries)
    driver = Driver(lookups)

    async def status(value=""):
        request, deadline = engine.request(config_map(data={"value": value})), monotonic() + 30
        results, _ = await driver.mutate(engine.policies.plan(Phase.MUTATE, request), request, deadline)
        results = [*results, *await driver.validate(engine.policies.plan(Phase.VALIDATE, request), request, deadline)]
        return results[0].outcome.status if results else Status.PASS

    try:
        yield status
    finally:
        await lookups.close()
        await services.close()


@pytest.fixture
def network():
    with Service() as service:
        yield PaperNetwork(service)


@pytest.mark.parametrize("feature", FEATURES)
def test_a_forbidden_host_that_is_written_out_is_refused_at_load(feature):
    for host in forbidden.HOSTS:
        findings = load(*FEATURES[feature](f"http://{host}/"), allow_egress=tuple(forbidden.PLAIN_ORIGINS)).findings
        assert [finding.problem.fault for finding in findings] == [Fault.UNSAFE], host


@pytest.mark.parametrize("feature", FEATURES)
async def test_a_name_that_resolves_to_a_forbidden_address_is_not_dialled(network, feature):
    async with running(network, FEATURES[feature]("http://api.example/")) as status:
        for address in forbidden.ADDRESSES + forbidden.LOOPBACK_ADDRESSES:
            network.names["api.example"] = [address]
            assert await status() is Status.ERROR, address
        assert network.dialled == []
        network.names["api.example"] = ["10.0.0.1"]
        assert await status() is Status.PASS


@pytest.mark.parametrize("feature", [name for name in FEATURES if name != "global entry"])
async def test_a_forbidden_host_in_a_variable_is_not_dialled(network, feature):
    async with running(network, FEATURES[feature](VALUE), "http://api.example", *forbidden.PLAIN_ORIGINS) as status:
        for host in [*forbidden.HOSTS, *forbidden.LOOPBACK_HOSTS, "10.0.0.1", "other.example"]:
            assert await status(f"http://{host}/") is Status.ERROR, host
        assert network.dialled == network.resolved == []
        assert await status("http://api.example/") is Status.PASS


@pytest.mark.parametrize(
    "url",
    [f"http://{VALUE}/", f"{VALUE}://a.example/", f"http://a.example:{VALUE}/", f"http://a.example{VALUE}", VALUE],
)
def test_a_variable_in_the_origin_needs_the_setting(url):
    [finding] = load(calling(url)).findings
    assert (finding.problem.fault, finding.problem.setting) == (Fault.NEEDS_SETTING, "--allow-egress")
    assert finding.problem.field.endswith("apiCall.service.url")
    assert load(calling(url), allow_egress=("http://a.example",)).findings == []


async def test_a_variable_host_can_become_only_a_listed_origin(network):
    async with running(network, [calling(f"http://{VALUE}/check")], "http://*.a.example") as status:
        for host in ["a.example", "b.example", "b.example/.a.example", "b.example#.a.example", "b.example?.a.example"]:
            assert await status(host) is Status.ERROR, host
        for host in ["x.a.example/admin", "x.a.example?", "x.a.example:81", "x.a.example@b.example", ""]:
            assert await status(host) is Status.ERROR, host
        assert network.dialled == []
        assert await status("x.a.example") is Status.PASS
    assert [request.target for request in network.service.requests] == ["/check"]


@pytest.mark.parametrize(
    ("document", "options", "fault", "words"),
    [
        (calling("http://127.0.0.1:8080/"), {}, Fault.NEEDS_SETTING, "loopback"),
        (calling("http://a.example/"), {"egress_strict": True}, Fault.NEEDS_SETTING, "does not list"),
        (calling("http://a.example/", options={"namespace": "team"}), {}, Fault.UNSAFE, "namespaced"),
        (calling(f"ftp://{VALUE}/"), {"allow_egress": ("http://a",)}, Fault.UNSAFE, "must begin"),
        (calling(f"http://a.example/?{VALUE}=1"), {}, Fault.UNSAFE, "not its name"),
        (calling(f"http://a.example/%2{VALUE}"), {}, Fault.UNSAFE, "escape"),
        (calling(f"http://a.example/#{VALUE}"), {}, Fault.UNSAFE, "fragment"),
        (calling("http://a.example/", headers={"host": "b"}), {}, Fault.UNSAFE, "header Host"),
        (calling("http://a.example/", headers={VALUE: "b"}), {}, Fault.UNSAFE, "not its key"),
        (calling("http://a.example/", method="DELETE"), {}, Fault.INVALID, "not one of"),
    ],
)
def test_refusals_at_load(document, options, fault, words):
    [finding] = load(document, **options).findings
    assert finding.problem.fault is fault
    assert words in finding.problem.message


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*"./\\?#&=;+@: \t\r\n\0aé", "..", "%2e", "%2f", "%"]), max_size=5).map("".join))
@example("registry.example/team/web:1.0")
def test_a_value_fills_only_its_own_part(value):
    try:
        url = UrlTemplate(["http://api.example/a/", None, "/b?x=", None, "&y=1"]).fill([value, value])
    except UrlRefused as error:
        assert "path segment" in str(error)
        return
    sent = urlsplit(str(url))
    assert (sent.netloc, sent.fragment) == ("api.example", "")
    assert [unquote(segment) for segment in sent.path.split("/")] == ["", "a", value, "b"]
    assert parse_qsl(sent.query) == [("x", value), ("y", "1")]
    assert value and not {".", ".."} & set(value.replace("\\", "/").split("/"))


def test_two_values_cannot_make_a_dot_segment_together():
    with pytest.raises(UrlRefused):
        UrlTemplate(["http://api.example/a/%2e", None, None]).fill(["", "."])


async def test_values_reach_the_service_as_text(network):
    value = 'a/b?c&d="{{ request.uid }}"'
    document = calling(
        f"http://api.example/v1/{VALUE}?q={VALUE}",
        method="POST",
        headers={"X-Value": f"is {VALUE}"},
        data=[{"key": "value", "value": VALUE}, {"key": "all", "value": {"data": "{{ request.object.data }}"}}],
    )
    async with running(network, [document]) as status:
        assert await status(value) is Status.PASS
        assert await status("a\r\nX-Other: b") is Status.ERROR
    [(_, target, headers, body)] = network.service.requests
    escaped = "a%2Fb%3Fc%26d%3D%22%7B%7B%20request.uid%20%7D%7D%22"
    assert (target, headers["X-Value"]) == (f"/v1/{escaped}?q={escaped}", f"is {value}")
    assert json.loads(body) == {"value": value, "all": {"data": {"value": value}}}


class SecretHost(Runtime):
    def __init__(self):
        self.calls = []

    def peek(self, lookup, scope):
        if not isinstance(lookup, ServiceCall):
            return Reply({"data": {"token": "dG9rZW4="}})
        self.calls.append(lookup)
        return Reply({"ok": True})


TOKEN = "{{ base64_decode(secret.data.token) }}"


@pytest.mark.parametrize(
    "fields",
    [
        {"url": f"http://api.example/{TOKEN}"},
        {"url": f"http://{TOKEN}.example/"},
        {"url": "http://api.example/", "headers": {"Authorization": f"Bearer {TOKEN}"}},
        {"url": "http://api.example/", "method": "POST", "data": [{"key": "a", "value": [TOKEN]}]},
    ],
)
def test_a_secret_enters_a_call_only_when_it_is_revealed(fields):
    secret = {"name": "secret", "apiCall": {"urlPath": "/api/v1/namespaces/default/secrets/token"}}
    for annotations, status in (({}, Status.ERROR), ({"admission-proxy/reveal": "secret"}, Status.PASS)):
        document, host = calling(before=[secret], options={"annotations": annotations}, **fields), SecretHost()
        assert Engine(document, host=host, allow_egress=("http://*.example",)).status(config_map()) is status
        assert ["token" in repr(call) for call in host.calls] == [True] * len(annotations)
