"""A marker goes into every source of fetched data and through every kind of rule. It must come out nowhere."""

import base64
import hashlib
import json
from itertools import cycle, product

import pytest

from tests.support import reviews
from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.kube_objects import config_map, secret
from tests.support.lookup_rig import deny_when, recording_server
from tests.support.offline import command, write
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

MARKER = "zqxmarker-vwkjsecret"
ENCODED = base64.b64encode(MARKER.encode()).decode()
TRACES = [*MARKER.split("-"), ENCODED[:12], hashlib.sha256(MARKER.encode()).hexdigest()[:12], "vwkjsecret"[::-1]]
TRACES.append(base64.b64encode(ENCODED.encode()).decode()[:12])
REVEAL = "admission-proxy/reveal"

REPLIES = {
    "/ok": (200, {"data": {"key": MARKER, MARKER: "in a key"}}),
    "/broken": ((500, MARKER), {"message": MARKER}),
    "/refused": ((403, MARKER), {"message": MARKER}),
    "/text": (200, f"{MARKER} is not JSON".encode()),
    "/braces": (200, {"data": {"key": "{{ request.object.metadata.name }}"}}),
}


def variable(name, **fields):
    return {"name": name, "variable": fields}


def saying(text, *context):
    return {"context": list(context), "validate": {"message": f"seen: {text}", "deny": {}}}


def failing(expression, *context):
    return {"context": list(context), "validate": deny_when(f"{{{{ {expression} }}}}", "Equals", "x")}


def looping(over, **body):
    return {"validate": {"message": "seen: {{ element }}", "foreach": [{"list": over, **body}]}}


KEY = "{{ found.data.key }}"
NAME_IS = {"metadata": {"name": KEY}}
# Each reads the entry `found`, whose `data` holds the marker as a value and as a key.
SINKS = {
    "message": saying(KEY),
    "whole": saying("{{ found }}"),
    "keys": saying("{{ keys(found.data) }}"),
    "base64": saying("{{ base64_encode(found.data.key) }} {{ sha256(found.data.key) }} {{ reverse(found.data.key) }}"),
    "split": saying("{{ split(found.data.key, '-')[1] }} {{ to_upper(found.data.key) }}"),
    "either": saying("{{ request.object.absent || found.data.key }}"),
    "nested": saying("{{ to_upper('{{ found.data.key }}') }}"),
    "variable": saying("{{ b }} {{ b }}", variable("a", jmesPath="found.data"), variable("b", value={"x": "{{ a }}"})),
    "variable-default": saying("{{ a }}", variable("a", jmesPath="request.object.absent", default=KEY)),
    "variable-filter": saying("{{ a }}", variable("a", value="x", jmesPath="'{{ found.data.key }}'")),
    "read-before": {
        **saying("{{ a }}", variable("a", jmesPath="found.data.key")),
        "preconditions": {"all": [{"key": "{{ a }}", "operator": "NotEquals", "value": ""}]},
    },
    "condition-message": {
        "validate": {
            "deny": {"conditions": {"any": [{"key": KEY, "operator": "Equals", "value": "*", "message": KEY}]}}
        }
    },
    "foreach": looping("keys(found.data)[?@ != 'key']", deny={}),
    "foreach-pattern": looping("[found.data]", pattern={"*": "other"}),
    "foreach-value": looping("[found.data]", pattern={"key": "other"}),
    "foreach-nested": looping("[[found.data.key]]", foreach=[{"list": "element", "deny": {}}]),
    "foreach-failing": looping("[found.data.key]", deny=deny_when("{{ abs(element) }}", "Equals", 1)["deny"]),
    "foreach-not-a-list": looping("found.data.key", deny={}),
    "pattern": {"validate": {"pattern": NAME_IS}},
    "pattern-key": {"validate": {"pattern": {"metadata": {KEY: "x"}}}},
    "pattern-whole": {"validate": {"pattern": {"metadata": "{{ found.data }}"}}},
    "any-pattern": {"validate": {"anyPattern": [NAME_IS, {"spec": {KEY: "x"}}]}},
    "bad-type": failing("abs(found.data.key)"),
    "bad-time": failing("time_parse('2006', found.data.key)"),
    "bad-regex": failing("regex_match(join('', ['(', found.data.key]), 'x')"),
    "bad-json": failing("parse_json(found.data.key)"),
    "bad-yaml": failing("parse_yaml(join('', ['*', found.data.key]))"),
    "bad-semver": failing("semver_compare('1.0.0', found.data.key)"),
    "bad-sum": failing("add(found.data.key, `1`)"),
    "missing-key": failing('request.object."{{ found.data.key }}".x'),
    "bad-syntax": failing("{{ found.data.key }} [ ["),
    "everything": saying("{{ keys(@) }} {{ @.found }} {{ * }}"),
    "index": saying("{{ request.object.spec.containers[{{ length(found.data.key) }}] || found.data.key }}"),
    "foreach-context": looping(
        "[found.data]", context=[variable("a", jmesPath="element.key")], pattern={"key": "x{{ a }}"}
    ),
    "operands": {"validate": deny_when(KEY, "AnyNotIn", "[{{ found.data.key }}", message="")},
    "api-status": failing("next", {"name": "next", "apiCall": {"urlPath": f"/api/v1/namespaces/default/pods/{KEY}"}}),
    "api-resource": failing("next", {"name": "next", "apiCall": {"urlPath": f"/api/v1/{KEY}/x"}}),
    "api-selector": failing("next", {"name": "next", "apiCall": {"urlPath": f"/api/v1/pods?labelSelector=(({KEY}"}}),
    "api-refused": failing("next", {"name": "next", "configMap": {"name": f"{KEY}/.."}}),
    "global-name": failing("next", {"name": "next", "globalReference": {"name": KEY}}),
}
FAILING_PATCHES = {
    "patch-path": f"- {{op: replace, path: '/spec/containers/{KEY}/x', value: 1}}",
    "patch-test": f"- {{op: test, path: /metadata/name, value: '{KEY}'}}",
    "patch-op": f"- {{op: '{KEY}', path: /metadata/name}}",
}
CEL_SINKS = {
    "message": {"expression": "false", "messageExpression": "'seen: ' + variables.key"},
    "transformed": {"expression": "false", "messageExpression": "variables.key.split('-')[1].upperAscii()"},
    "comprehension": {"expression": "false", "messageExpression": "[variables.key].map(each, each + '!')[0]"},
    "missing-key": {"expression": "object.metadata[variables.key] == 1"},
    "conversion": {"expression": "int(variables.key) == 1"},
    "bad-regex": {"expression": "'x'.matches('(' + variables.key)"},
    "bad-quantity": {"expression": "quantity(variables.key).isInteger()"},
    "not-a-bool": {"expression": "dyn(variables.key)"},
    "failing-message": {"expression": "false", "messageExpression": "string(int(variables.key))"},
}
COPY = {"patchStrategicMerge": {"metadata": {"labels": {"copied": KEY}}}}
SOURCES = ("config-map", "api-call", "secret", "service", "global")
BAD_SERVICES = ("broken", "refused", "text")


def traces_in(*outputs):
    text = json.dumps(outputs).lower()
    return [trace for trace in TRACES if trace.lower() in text]


def case(name, entry, rule, **options):
    """A policy for the Pod of the same name."""
    match = {"any": [{"resources": {"kinds": ["Pod"], "names": [name]}}]}
    context = [{"name": "found", **entry}, *rule.get("context", ())]
    return reviews.policy(name, **{**rule, "match": match, "context": context}, **options)


def cel_case(name, fetch, validation):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    spec = {
        "validationActions": ["Deny"],
        "matchConstraints": {"resourceRules": [{**rule, "resourceNames": [name]}]},
        "variables": [
            {"name": "found", "expression": fetch},
            {"name": "key", "expression": "variables.found.data.key"},
        ],
        "validations": [validation],
        "auditAnnotations": [{"key": "seen", "valueExpression": "string(variables.key)"}],
    }
    kind = {"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy"}
    return {**kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def service():
    with recording_server(lambda target: REPLIES.get(target.partition("?")[0], (200, {}))) as server:
        yield server


def marked_namespace(cluster):
    namespace = cluster.new_namespace()
    cluster.apply(config_map(namespace, "marked", REPLIES["/ok"][1]["data"]))
    cluster.apply(secret(namespace, "marked", MARKER))
    return namespace


@pytest.fixture(scope="module")
def proxy(cluster, service):
    namespace = marked_namespace(cluster)
    path = f"/api/v1/namespaces/{namespace}"
    decoded = "{data: {key: base64_decode(data.key), other: data}}"

    def calling(target, **fields):
        return {"apiCall": {"service": {"url": service.url + target}, **fields}}

    entries = {
        "config-map": {"configMap": {"name": "marked", "namespace": namespace}},
        "api-call": {"apiCall": {"urlPath": f"{path}/configmaps/marked"}},
        "secret": {"apiCall": {"urlPath": f"{path}/secrets/marked", "jmesPath": decoded}},
        "service": calling("/ok"),
        "global": {"globalReference": {"name": "marked.first"}},
        "global-secret": {"globalReference": {"name": "secrets", "jmesPath": f"[0].{decoded}"}},
    }
    sending = failing("next", {"name": "next", **calling(f"/sink?value={KEY}")})
    documents = [
        {
            "apiVersion": "kyverno.io/v2alpha1",
            "kind": "GlobalContextEntry",
            "metadata": {"name": name},
            "spec": {
                "kubernetesResource": {"version": "v1", "resource": resource, "namespace": namespace},
                "projections": [{"name": "first", "jmesPath": "[0]"}],
            },
        }
        for name, resource in (("marked", "configmaps"), ("secrets", "secrets"))
    ]
    for source, sink in product(SOURCES, SINKS):
        documents.append(case(f"{source}-{sink}", entries[source], SINKS[sink]))
    for sink, rule in SINKS.items():
        warning = {"action": "Audit", "spec": {"emitWarning": True}}
        documents.append(case(f"audit-{sink}", entries["service"], rule, **warning))
        documents.append(case(f"revealed-secret-{sink}", entries["secret"], rule, annotations={REVEAL: "found"}))
    for source, entry in entries.items():
        for suffix, annotations in (("", {}), ("-revealed", {REVEAL: "found"})):
            for name, rule in (("show", SINKS["message"]), ("copy", {"mutate": COPY}), ("send", sending)):
                documents.append(case(f"{name}-{source}{suffix}", entry, rule, annotations=annotations))
    for name, patch in FAILING_PATCHES.items():
        documents.append(case(name, entries["config-map"], {"mutate": {"patchesJson6902": patch}}))
    for name in BAD_SERVICES:
        documents.append(case(name, calling(f"/{name}"), failing("found"), annotations={REVEAL: "found"}))
    documents.append(case("braces", calling("/braces"), SINKS["message"], annotations={REVEAL: "found"}))
    documents.append(case("mixed", entries["service"], saying(f"{{{{ request.object.spec.note }}}} is not {KEY}")))
    fetches = {
        "resource": f"resource.Get('v1', 'configmaps', '{namespace}', 'marked')",
        "secret": f"resource.Get('v1', 'secrets', '{namespace}', 'marked')",
        "http": f"http.Get('{service.url}/ok')",
        "global": "globalContext.Get('marked', 'first')",
    }
    for source, sink in product(fetches, CEL_SINKS):
        documents.append(cel_case(f"cel-{source}-{sink}", fetches[source], CEL_SINKS[sink]))
    flags = ("--kubeconfig", cluster.kubeconfig, "--allow-egress", service.url, "--log-level", "debug")
    with Proxy(*flags, policies=documents) as running:
        yield running


def ask(proxy, name, path="/validate", **spec):
    """A denial, and the log lines that it caused."""
    response = proxy.review(reviews.pod(name, **spec), path)
    assert not response["allowed"]
    proxy.wait_for_log(uid=response["uid"])
    return response, proxy.logs(uid=response["uid"])


@pytest.mark.parametrize("source", [*SOURCES, "revealed-secret", "audit"])
def test_no_rule_shows_fetched_data(proxy, source):
    responses = {sink: proxy.review(reviews.pod(f"{source}-{sink}")) for sink in SINKS}
    assert {sink: response for sink, response in responses.items() if traces_in(response)} == {}
    silent = [sink for sink, response in responses.items() if response["allowed"] and not response.get("warnings")]
    assert silent == []
    assert "seen: [redacted]" in json.dumps(responses["message"])
    proxy.wait_for_log(uid=responses["global-name"]["uid"])
    assert [line for line in proxy.log_text().splitlines() if traces_in(line)] == []
    assert not traces_in(proxy.get("/metrics").text)


@pytest.mark.parametrize("source", ["resource", "secret", "http", "global"])
def test_no_cel_expression_shows_fetched_data(proxy, source):
    outputs = {sink: ask(proxy, f"cel-{source}-{sink}") for sink in CEL_SINKS}
    assert {sink: output for sink, output in outputs.items() if traces_in(output)} == {}
    assert "[redacted]" in reviews.message_of(outputs["message"][0])


@pytest.mark.parametrize("name", FAILING_PATCHES)
def test_a_failing_patch_does_not_quote_fetched_data(proxy, name):
    response, logs = ask(proxy, name, "/mutate")
    assert not traces_in(response, logs)


@pytest.mark.parametrize("name", BAD_SERVICES)
def test_an_error_names_the_entry_and_the_uid_and_the_log_has_the_cause(proxy, service, name):
    response, logs = ask(proxy, name)
    message = reviews.message_of(response)
    assert 'lookup "found" failed' in message and response["uid"] in message
    assert "127.0.0.1" not in message and "HTTP" not in message
    assert {"broken": "HTTP 500", "refused": "HTTP 403", "text": "not JSON"}[name] in json.dumps(logs)
    assert not traces_in(response, logs)


@pytest.mark.parametrize("source", [*SOURCES, "global-secret"])
def test_reveal_shows_anything_but_a_secret(proxy, source):
    assert "seen: [redacted]" in reviews.message_of(proxy.review(reviews.pod(f"show-{source}")))
    shown = "[redacted]" if "secret" in source else MARKER
    assert f"seen: {shown}" in reviews.message_of(proxy.review(reviews.pod(f"show-{source}-revealed")))


@pytest.mark.parametrize("source", [*SOURCES, "global-secret"])
def test_a_secret_or_a_services_reply_enters_a_patch_only_when_revealed(proxy, source):
    response = proxy.review(reviews.pod(f"copy-{source}"), "/mutate")
    guarded = "secret" in source or source == "service"
    assert (response["allowed"], bool(traces_in(response, reviews.patch_of(response)))) == (not guarded, not guarded)
    assert MARKER in json.dumps(reviews.patch_of(proxy.review(reviews.pod(f"copy-{source}-revealed"), "/mutate")))


@pytest.mark.parametrize("source", [*SOURCES, "global-secret"])
def test_a_secret_enters_a_call_only_when_revealed(proxy, service, source):
    for name, sent in ((f"send-{source}", "secret" not in source), (f"send-{source}-revealed", True)):
        service.seen.clear()
        assert proxy.allows(reviews.pod(name)) == sent
        assert any(MARKER.encode() in line for line, _, _ in service.seen) == sent


def test_braces_in_a_reply_or_a_request_are_text(proxy):
    assert "seen: {{ request.object.metadata.name }}" in reviews.message_of(proxy.review(reviews.pod("braces")))
    assert f"seen: {KEY} is not [redacted]" in reviews.message_of(proxy.review(reviews.pod("mixed", note=KEY)))


def test_no_event_and_no_policy_status_shows_fetched_data(tmp_path):
    """Two namespaces, since one has a share of 30 Events a minute."""
    with Cluster(tmp_path) as cluster, Installed(cluster) as installed:
        entry = {"configMap": {"name": "marked", "namespace": marked_namespace(cluster)}}
        documents = [case(sink, entry, rule) for sink, rule in SINKS.items()]
        for name, patch in FAILING_PATCHES.items():
            documents.append(case(name, entry, {"mutate": {"patchesJson6902": patch}}))
        for document in documents:
            installed.store(document)
        installed.start()
        for document in documents:
            installed.wait_for_status(document, "Succeeded")
        names, namespaces = [each["metadata"]["name"] for each in documents], [cluster.new_namespace() for _ in "ab"]
        for name, namespace in zip(names, cycle(namespaces)):
            pod = reviews.pod(name, namespace=namespace)
            eventually(lambda pod=pod: "denied the request" in cluster.create(pod).message)

        def recorded():
            events = cluster.get("/api/v1/events")["items"]
            for kind in ("Pod", "ClusterPolicy"):
                about = [event["involvedObject"] for event in events if event["involvedObject"]["kind"] == kind]
                assert {each["name"] for each in about} >= set(names)
            return events

        events = eventually(recorded)
        statuses = [cluster.get(cluster.path_of(document))["status"] for document in documents]
    assert "seen: [redacted]" in json.dumps(events)
    assert [each for each in (*events, *statuses) if traces_in(each)] == []


@pytest.mark.parametrize(
    "output", [["--explain"], ["--policy-report"], ["--table", "--detailed-results"]], ids=" ".join
)
def test_no_output_of_apply_shows_fetched_data(cluster, tmp_path, output):
    path = f"/api/v1/namespaces/{marked_namespace(cluster)}/secrets/marked"
    entry = {"apiCall": {"urlPath": path, "jmesPath": "{data: {key: base64_decode(data.key), other: data}}"}}
    unmet = {"all": [{"key": KEY, "operator": "Equals", "value": "x", "message": KEY}]}
    rules = {
        **SINKS,
        "skipped": {"preconditions": unmet, "validate": {"deny": {}}},
        "anchor": {"validate": {"pattern": {"metadata": {f"({KEY})": KEY, "(name)": KEY}}}},
        "copy": {"mutate": COPY},
        **{name: {"mutate": {"patchesJson6902": patch}} for name, patch in FAILING_PATCHES.items()},
    }
    policies = write(tmp_path / "policies.yaml", *(case(name, entry, rule) for name, rule in rules.items()))
    pods = write(tmp_path / "pods.yaml", *map(reviews.pod, rules))
    done = command("apply", policies, "-r", pods, "--cluster", "--kubeconfig", cluster.kubeconfig, *output)
    assert "seen: [redacted]" in done.out
    assert [line for line in (done.out + done.err).splitlines() if traces_in(line)] == []
