"""Egress, confinement and redaction through each CEL function that fetches."""

import base64
import hashlib
import json
import time

import pytest

from proxy.lookups.resolver import Lookups
from proxy.lookups.services.client import ServiceClient
from proxy.lookups.settings import LookupSettings
from proxy.model.rule import Phase
from proxy.review.driver import Driver
from tests.support import forbidden
from tests.support.cel import exception, mutating, named, saying, validating
from tests.support.engine import Engine, problems_of
from tests.support.kube_objects import config_map, grant, secret
from tests.support.lookup_rig import Rig, kubeconfig_of, recording_server, rig_for
from tests.support.pki import Authority
from tests.support.proxy import Proxy
from tests.support.reviews import message_of, patch_of, pod, policy
from tests.support.services import PaperNetwork, Service

MARKER = "zq7marker"
VALUE = "object.spec.value"
HTTP = ["http.Get({})", "http.Post({}, {{'a': 1}})"]
REVIEW = "resource.Post('authorization.k8s.io/v1', 'subjectaccessreviews', {})"


def absorbing(call, **options):
    """A policy that admits everything if CEL's error rules can swallow what the call does."""
    return validating(f"[1].exists(x, {call} != null) || true", **options)


def global_entry(url):
    spec = {"apiCall": {"service": {"url": url}}}
    return {"apiVersion": "kyverno.io/v2", "kind": "GlobalContextEntry", "metadata": {"name": "entry"}, "spec": spec}


@pytest.fixture
async def on_paper():
    """A rig whose every name and address is made up. It allows all that an operator can allow."""
    network = PaperNetwork(
        names={"inner.example.com": ["169.254.169.254"], "mixed.example.com": ["203.0.113.7", "::1"]}
    )
    allow = (*forbidden.PLAIN_ORIGINS, "http://*.example.com")
    services = ServiceClient(network.guard(*allow))
    lookups = Lookups(LookupSettings(), None, services, "")
    yield Rig(lookups, None, {"allow_egress": allow}), network
    await lookups.close()
    await services.close()


@pytest.mark.parametrize("call", HTTP)
async def test_no_forbidden_address_is_dialled(on_paper, call):
    rig, network = on_paper
    hosts = [*forbidden.HOSTS, *forbidden.LOOPBACK_HOSTS, "inner.example.com", "mixed.example.com", "unlisted.test"]
    for url, values in ((VALUE, [f"http://{host}/" for host in hosts]), (f"'http://' + {VALUE} + '/'", hosts)):
        rig.use(absorbing(call.format(url)))
        for value in values:
            assert "was refused" in (await rig.decide(pod(value=value))).message, value
    assert network.dialled == []
    await rig.decide(pod(value="fine.example.com"))
    assert network.dialled == [(["203.0.113.7"], 80)]


@pytest.mark.parametrize("call", HTTP)
def test_a_forbidden_literal_is_refused_at_load(call):
    for host in [*forbidden.HOSTS, *forbidden.LOOPBACK_HOSTS]:
        assert problems_of(absorbing(call.format(json.dumps(f"http://{host}/", ensure_ascii=False)))), host
    assert not problems_of(absorbing(call.format("'https://' + variables.host"), variables=named(host="'a.example'")))


async def test_global_context_keeps_to_the_guard(on_paper):
    rig, network = on_paper
    rig.use(absorbing("globalContext.Get('entry')"), global_entry("http://inner.example.com/"))
    assert "was refused" in (await rig.decide(pod())).message
    assert network.dialled == []


@pytest.mark.parametrize("call", HTTP)
@pytest.mark.parametrize("url", [VALUE, f"'https://a.example/' + {VALUE}"])
def test_a_computed_url_needs_allow_egress(call, url):
    assert "needs --allow-egress" in problems_of(absorbing(call.format(url)))[0]
    assert not problems_of(absorbing(call.format(url)), allow_egress=("https://a.example",))


@pytest.mark.parametrize(
    "url", [f"variables.base + '/users/' + {VALUE}", f"'%s/users/%s'.format([variables.base, {VALUE}])"]
)
async def test_a_value_fills_only_its_part_of_a_url(url):
    with Service() as service:
        async with rig_for(allow_egress=(service.url,)) as rig:
            variables = named(base=repr(service.url), url=url)
            rig.use(absorbing(f"http.Post(variables.url, [1], {{'X-Name': {VALUE}}})", variables=variables))
            assert (await rig.decide(pod(value="a/b?c=d"))).allowed
            for value in ("..", "a\r\nHost: b"):
                assert "was refused" in (await rig.decide(pod(value=value))).message
        ((method, target, headers, body),) = service.requests
        assert (method, target, headers["X-Name"], body) == ("POST", "/users/a%2Fb%3Fc%3Dd", "a/b?c=d", b"[1]")


async def test_a_client_trusts_its_ca_bundle():
    authority = Authority()
    with Service(authority=authority) as service:
        async with rig_for(allow_egress=(service.url,)) as rig:
            rig.use(validating(f"http.Get('{service.url}').ok"))
            assert not (await rig.decide(pod())).allowed
            client = named(client=f"http.Client({json.dumps(authority.pem.decode())})")
            rig.use(validating(f"variables.client.Get('{service.url}').ok", variables=client))
            assert (await rig.decide(pod())).allowed


@pytest.mark.parametrize(
    "call",
    [
        "resource.Get('v1', 'configmaps', 'other', 'a')",
        "resource.Get('v1', 'secrets', 'a')",
        "resource.List('v1', 'secrets')",
        "resource.List('v1', 'nodes', '')",
        REVIEW.format("{}"),
        "http.Get('https://a.example')",
        "http.Post('https://a.example', {})",
        "globalContext.Get('entry')",
        "dyn(http).Get('https://a.example')",
    ],
)
def test_a_tenant_is_refused_at_load(call):
    assert problems_of(absorbing(call, namespace="tenant"))
    assert problems_of(exception(f"{call} != null", namespace="tenant"))


async def test_a_tenant_is_refused_on_the_final_values(cluster, namespace):
    other = cluster.new_namespace()
    for each in (namespace, other):
        cluster.apply(config_map(each, "target"))
        cluster.apply(secret(each, "target", "text"))
    climbs = [f"../../{other}/configmaps/target", "%2e%2e", "..", "target/status"]
    attempts = {
        f"resource.Get('v1', 'configmaps', {VALUE})": climbs,
        f"resource.Get('v1', 'configmaps', {VALUE}, 'target')": [other, "", f"{namespace}/../{other}"],
        f"resource.Get('v1', {VALUE}, 'target')": ["secrets", "Secrets", "configmaps/../secrets", "pods/exec", ""],
        f"resource.Get({VALUE}, 'configmaps', 'target')": [f"v1/namespaces/{other}", "../api/v1", ""],
        f"resource.Get(resource.ToGVR('v1', {VALUE}), 'target')": ["Secret"],
        f"resource.List('v1', {VALUE})": ["secrets"],
        f"resource.List('v1', 'configmaps', string({VALUE}))": [other, ""],
        f"resource.List('v1', 'configmaps', {{'a': {VALUE}}})": ["b,c!=d", "b&watch=true"],
    }
    async with rig_for(cluster.kubeconfig) as rig:
        for call, values in attempts.items():
            rig.use(absorbing(call, namespace=namespace))
            for value in values:
                assert "was refused" in (await rig.decide(pod(namespace=namespace, value=value))).message, (call, value)
        own = f"resource.List('v1', 'configmaps').items[0].data == resource.Get('v1', 'configmaps', {VALUE}).data"
        rig.use(validating(own, namespace=namespace))
        assert (await rig.decide(pod(namespace=namespace, value="target"))).allowed
        assert "not found" in (await rig.decide(pod(namespace=namespace, value=""))).message


async def test_evaluation_never_writes(cluster, namespace):
    call = f"resource.Post('v1', {VALUE}, '{namespace}', {{'metadata': {{'name': 'made'}}}})"
    assert "only for access and token reviews" in problems_of(absorbing(call.replace(VALUE, "'configmaps'")))[0]
    async with rig_for(cluster.kubeconfig) as rig:
        rig.use(absorbing(call.replace("'v1'", "object.apiVersion")))
        assert "was refused" in (await rig.decide(pod(value="configmaps"))).message
        assert rig.client.calls == 0


async def test_labels_and_access_reviews_on_a_real_api_server(cluster, namespace):
    cluster.apply(config_map(namespace, "a", labels={"team": "a"}))
    cluster.apply(config_map(namespace, "b"))
    grant(cluster, namespace, "reader", {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]})
    pods = f"authorizer.serviceAccount('{namespace}', 'reader').group('').resource('pods').namespace('{namespace}')"
    asks = [
        f"{pods}.check('get').allowed()",
        f"!{pods}.check('delete').allowed()",
        "authorizer.path('/version').check('get').allowed()",
    ]
    asks.append("!authorizer.requestResource.check('create').allowed()")
    review = "{'spec': {'user': 'a', 'groups': ['system:masters'], 'resourceAttributes': {'verb': 'get'}}}"
    async with rig_for(cluster.kubeconfig) as rig:
        rig.use(
            validating(
                f"resource.List('v1', 'configmaps', '{namespace}', {{'team': 'a'}}).items.size() == 1",
                f"{REVIEW.format(review)}.status.allowed",
            ),
            policy(validate={"cel": {"expressions": [{"expression": each} for each in asks]}}),
        )
        decision = await rig.decide(pod())
        assert decision.allowed, decision.message


def fetching_calls(url):
    return [
        "resource.Get('v1', 'configmaps', 'default', 'a').data",
        "resource.List('v1', 'configmaps', 'default').items[0].data",
        f"{REVIEW.format('{}')}.data",
        f"http.Get('{url}').data",
        f"http.Post('{url}', {{}}).data",
        "globalContext.Get('entry').data",
    ]


MESSAGES = [
    "'it is ' + variables.found.key",
    "'it is %s'.format([variables.found])",
    "base64.encode(bytes(variables.found.key)) + sha256(variables.found.key)",
    "variables.found.map(k, k).join(',')",
    "variables.derived",
    "cel.bind(x, variables.found.key, x.upperAscii().split('Q')[1])",
]
FAILURES = ["int(variables.found.key) > 0", "{}[variables.derived]", "'a'.matches(variables.found.key + '(')"]
ITEM = {"metadata": {"name": "a", "namespace": "default"}, "data": {"key": MARKER, MARKER: "in a key"}}
REPLIES = [(200, {**ITEM, "items": [ITEM]}), (500, {"kind": "Status", "message": MARKER}), (200, MARKER.encode())]


@pytest.mark.parametrize("reply", REPLIES)
async def test_nothing_fetched_is_shown(reply, tmp_path):
    with recording_server(lambda _: reply) as server, recording_server(lambda _: reply) as api:
        policies = [global_entry(server.url)]
        for call in fetching_calls(server.url):
            variables = named(found=call, derived="variables.found.key + '!'")
            for text in [*MESSAGES, f"{call}.key"]:
                notes = [{"key": "note", "valueExpression": text}]
                policies.append(saying(text, name=f"p{len(policies)}", variables=variables, auditAnnotations=notes))
            for failure in FAILURES:
                # The second use of a variable carries the same marks as the first.
                policies.append(
                    validating("has(variables.found.key)", failure, name=f"p{len(policies)}", variables=variables)
                )
                cel = {"variables": variables, "expressions": [{"expression": failure}]}
                policies.append(policy(f"p{len(policies)}", validate={"cel": cel}))
        async with rig_for(kubeconfig_of(api, tmp_path), allow_egress=(server.url,)) as rig:
            engine = Engine(*policies, allow_egress=(server.url,), rule_timeout=60)
            rig.lookups.set_global_entries(engine.bundle.global_entries)
            request = engine.request(pod())
            steps = engine.policies.plan(Phase.VALIDATE, request)
            results = await Driver(rig.lookups).validate(steps, request, time.monotonic() + 60)
    # An outcome is all that the answer, the log, events and reports are made from.
    shown = repr([result.outcome for result in results])
    assert len(results) == len(policies) - 1
    assert shown.count("'it is [redacted]'") == (24 if reply is REPLIES[0] else 0)
    for trace in (MARKER[2:], base64.b64encode(MARKER.encode()).decode(), hashlib.sha256(MARKER.encode()).hexdigest()):
        assert trace.lower() not in shown.lower()


def test_reveal_patches_and_secrets(cluster, namespace):
    cluster.apply(config_map(namespace, "a", {"key": "public"}))
    cluster.apply(secret(namespace, "a", MARKER))
    with Service(lambda call: call.reply({"key": "served"})) as service:
        variables = named(
            plain=f"resource.Get('v1', 'configmaps', '{namespace}', 'a').data.key",
            hidden=f"string(base64.decode(resource.Get('v1', 'secrets', '{namespace}', 'a').data.key))",
            served=f"http.Get('{service.url}').key",
        )

        def options(reveal=""):
            return {"variables": variables, "annotations": {"admission-proxy/reveal": reveal}}

        with Proxy(f"--kubeconfig={cluster.kubeconfig}", f"--allow-egress={service.url}", policies=[]) as proxy:

            def answer(document, path="/validate"):
                proxy.set_policies([document])
                return proxy.review(pod(), path)

            all_three = "variables.plain + ' ' + variables.served + ' ' + variables.hidden"
            assert "public served [redacted]" in message_of(answer(saying(all_three, **options("plain,served,hidden"))))

            for name, value, needs_reveal in (
                ("plain", "public", False),
                ("served", "served", True),
                ("hidden", MARKER, True),
            ):
                change = f"Object{{spec: Object.spec{{hostname: variables.{name}}}}}"
                assert answer(mutating(change, **options()), "/mutate")["allowed"] != needs_reveal
                assert patch_of(answer(mutating(change, **options(name)), "/mutate"))[0]["value"] == value

            service.requests.clear()
            for leak in (
                f"http.Post('{service.url}', variables.hidden)",
                f"[variables.hidden].map(x, http.Get('{service.url}', {{'X-Key': x}}))",
                f"resource.Get('v1', 'configmaps', '{namespace}', variables.hidden)",
            ):
                assert "data from a Secret" in message_of(answer(absorbing(leak, **options())))
            assert service.requests == []
            sends = f"http.Post('{service.url}', variables.plain).key != ''"
            assert answer(validating("variables.hidden != ''", sends, **options()))["allowed"]
