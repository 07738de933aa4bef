"""`serve` as a process: verdicts, bad input, limits, logs and metrics."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from proxy.rules.patch.json_patch import apply_patch
from tests.support.ports import free_port
from tests.support.proxy import PATIENT, Proxy
from tests.support.reviews import config_map, label_policy, message_of, patch_of, pod, policy, review
from tests.support.waiting import eventually

GOOD = pod(labels={"team": "a"})
ADD_LABEL = policy("add-label", mutate={"patchStrategicMerge": {"metadata": {"labels": {"+(tier)": "web"}}}})


def endless_policy(name="endless", kind="Widget", **options):
    """Its work is the cube of the length of `items`."""
    innermost = {
        "list": "request.object.items",
        "deny": {"conditions": [{"key": "{{ element }}", "operator": "Equals", "value": -1}]},
    }
    loops = {"list": "request.object.items", "foreach": [{"list": "request.object.items", "foreach": [innermost]}]}
    return policy(name, kinds=[kind], validate={"foreach": [loops]}, **options)


def widget(count, kind="Widget", namespace="default"):
    metadata = {"name": "w", "namespace": namespace}
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": metadata, "items": list(range(count))}


POLICIES = [
    label_policy("team"),
    label_policy("owner", kinds=["ConfigMap"], action="Audit", spec={"emitWarning": True}),
    label_policy("keeper", kinds=["Secret"], spec={"failurePolicy": "Ignore"}),
    label_policy("tenant", name="tenant-made-name", namespace="shop", kinds=["Service"]),
    ADD_LABEL,
    endless_policy(),
]


@pytest.fixture(scope="module")
def proxy():
    with Proxy(*PATIENT, "--install-namespace=ours", policies=POLICIES) as running:
        yield running


def test_a_denial_reads_as_kyvernos(proxy):
    assert proxy.allows(GOOD)
    message = message_of(proxy.review(pod()))
    assert "resource Pod/default/web was blocked due to the following policies" in message
    assert "require-team:\n  check: 'validation error: label team is required" in message
    assert "rule check failed at path /metadata/labels/" in message


def test_an_audit_rule_warns_and_is_logged(proxy):
    response = proxy.review(config_map())
    assert response["allowed"]
    assert "label owner is required" in response["warnings"][0]
    assert proxy.wait_for_log("allowed", uid=response["uid"])["rules"][0]["policy"] == "require-owner"


def test_only_mutate_patches_and_only_what_changes(proxy):
    response = proxy.review(GOOD, "/mutate")
    assert response["patchType"] == "JSONPatch"
    mutated = apply_patch(GOOD, patch_of(response))
    assert mutated == pod(labels={"team": "a", "tier": "web"})
    assert proxy.review(mutated, "/mutate").keys() == proxy.review(GOOD).keys() == {"uid", "allowed"}


def test_a_lane_runs_the_rules_of_one_failure_policy(proxy):
    secret = {**config_map(), "kind": "Secret"}
    lanes = ("/validate", "/validate/fail", "/validate/ignore")
    assert [proxy.allows(pod(), lane) for lane in lanes] == [False, False, True]
    assert [proxy.allows(secret, lane) for lane in lanes] == [False, True, False]


def test_system_namespaces_our_own_and_nodes_are_left_out(proxy):
    assert proxy.allows(pod(namespace="kube-system"))
    assert proxy.allows(pod(namespace="ours"))
    assert proxy.allows(pod(), groups=["system:nodes"])


def test_the_callers_timeout_ends_a_long_rule_with_an_answer(proxy):
    response = proxy.review(widget(2000), "/validate?timeout=1s")
    assert not response["allowed"]
    assert "the review's deadline passed" in message_of(response).replace("''", "'")
    assert proxy.metric("rule_timeouts_total") >= 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b"{", "not JSON"),
        (b'"\xff"', "not JSON"),
        ([], "expected a map, found a list"),
        (GOOD, "kind must be AdmissionReview"),
        ({**review(GOOD), "apiVersion": "admission.k8s.io/v1beta1"}, "apiVersion admission.k8s.io/v1"),
        ({**review(GOOD), "request": None}, "no request"),
        ({**review(GOOD), "request": {}}, "lacks"),
        ({**review(GOOD), "request": 3}, "must be maps"),
        (review(GOOD, uid=1), "must be strings"),
        (review(GOOD, "PATCH"), "operation must be one of"),
    ],
)
def test_what_is_no_review_gets_a_400_with_the_cause(proxy, body, cause):
    reply = proxy.request("POST", "/validate", body)
    assert reply.status == 400
    assert cause in reply.text


@pytest.mark.parametrize("odd", [None, [], [1], 5, "text", {"metadata": None}, {"metadata": [], "spec": 1}])
def test_an_object_of_the_wrong_shape_gets_a_verdict(proxy, odd):
    for path in ("/validate", "/mutate"):
        for operation in ("CREATE", "UPDATE", "DELETE", "CONNECT"):
            response = proxy.review(review(GOOD, operation, object=odd, oldObject=odd, userInfo=odd), path)
            assert "internal error" not in message_of(response)


def test_probes_and_other_paths(proxy):
    asked = ["GET /healthz", "GET /readyz?verbose", "HEAD /readyz", "GET /validate", "POST /healthz", "GET /metrics"]
    assert [proxy.request(*line.split()).status for line in asked] == [200, 200, 200, 405, 405, 404]
    assert [proxy.get(path).status for path in ("/healthz", "/readyz", "/validate")] == [200, 200, 404]


def test_tls_offers_no_http2(proxy):
    context = proxy.tls_context()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with context.wrap_socket(socket.create_connection(("127.0.0.1", proxy.port)), server_hostname="localhost") as tls:
        assert tls.selected_alpn_protocol() == "http/1.1"


def padded(size):
    sent = review({**GOOD, "padding": ""})
    sent["request"]["object"]["padding"] = "x" * (size - len(json.dumps(sent)))
    return sent


def test_the_size_limit_is_a_denial_that_names_it(proxy):
    assert proxy.allows(padded(32 << 20))
    response = proxy.review(padded((32 << 20) + 1))
    assert (response["allowed"], message_of(response)) == (False, "the review is larger than 32MiB (max-review-size)")
    assert proxy.wait_for_log("refused", uid=response["uid"])["limit"] == "max-review-size"


def test_a_12_mb_review_is_decided_normally(proxy):
    large = {**pod(), "data": {f"key-{number}": "<" * 1000 for number in range(12_000)}}
    assert "label team is required" in message_of(proxy.review(large))


@pytest.mark.parametrize("path", ["/validate", "/mutate", "/validate/ignore"])
def test_the_nesting_limit_is_a_denial_that_names_it(proxy, path):
    def nested(levels):
        # The review, its request and the object are the first three.
        body = json.dumps(review({**GOOD, "deep": "HERE"})).replace('"HERE"', "[" * (levels - 3) + "]" * (levels - 3))
        return proxy.request("POST", path, body.encode()).json()["response"]

    assert nested(200)["allowed"]
    for levels in (201, 1_000_000):
        response = nested(levels)
        assert (response["allowed"], len(response["uid"])) == (False, 36)
        assert "more than 200 levels deep (max-depth)" in message_of(response)


def test_denials_are_logged_as_json_and_admissions_are_not(proxy):
    admitted, denied = proxy.review(GOOD), proxy.review(pod('a\n{"event": "forged"}'), user="kim")
    line = proxy.wait_for_log("denied", uid=denied["uid"])
    assert (line["kind"], line["user"], line["rules"][0]["rule"]) == ("Pod", "kim", "check")
    assert not proxy.logs(uid=admitted["uid"])
    assert all(json.loads(text)["event"] != "forged" for text in proxy.log_text().splitlines())


def test_metrics_count_and_name_no_namespace_or_object(proxy):
    def counts():
        return [
            proxy.metric("reviews_total", endpoint="validate", decision="denied"),
            proxy.metric("review_duration_seconds_count", endpoint="validate"),
            proxy.metric("rule_results_total", policy="(namespaced)", result="fail") or 0,
        ]

    before = counts()
    assert not proxy.allows({**config_map("object-name", namespace="shop"), "kind": "Service"})
    assert counts() == [count + 1 for count in before]
    assert proxy.metric("policies") == len(POLICIES)
    assert not any(word in proxy.get("/metrics").text for word in ("shop", "object-name", "tenant-made-name"))


def test_shadow_decides_and_logs_but_changes_nothing():
    with Proxy("--shadow", "--max-review-size=10Ki", policies=POLICIES) as proxy:
        sent = [(pod(), "/validate"), (config_map(), "/validate"), (GOOD, "/mutate"), (padded(20_000), "/validate")]
        responses = [proxy.review(*each) for each in sent]
        assert all(response == {"uid": response["uid"], "allowed": True} for response in responses)
        assert proxy.wait_for_log("denied", uid=responses[0]["uid"])["shadow"]
        assert proxy.wait_for_log("patched", uid=responses[2]["uid"])["shadow"]
        assert proxy.metric("reviews_total", decision="denied") == 1


def test_shadow_lets_nothing_past_an_upstream_that_has_not_seen_it():
    with Proxy("--shadow", "--max-review-size=10Ki", f"--upstream=http://127.0.0.1:{free_port()}") as proxy:
        assert "max-review-size" in message_of(proxy.review(padded(20_000)))


def test_a_sidecar_serves_its_namespace_alone():
    with Proxy("--namespace=shop", "--install-namespace=shop", "--log-level=debug", policies=POLICIES) as proxy:
        admitted = proxy.review(pod(namespace="shop", labels={"team": "a"}))
        assert admitted["allowed"]
        assert proxy.wait_for_log("allowed", uid=admitted["uid"])["level"] == "debug"
        assert "label team" in message_of(proxy.review(pod(namespace="shop")))
        for outsider in (GOOD, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}):
            assert 'serves only namespace "shop"' in message_of(proxy.review(outsider))


def test_overload_is_answered_with_denials_and_admits_nothing_bad():
    """The rule fails open, so a review that ran out of time in the queue would be admitted."""
    lenient = label_policy("team", kinds=["Widget"], spec={"failurePolicy": "Ignore"})
    with Proxy(policies=[lenient, endless_policy(action="Audit")]) as proxy, ThreadPoolExecutor(100) as pool:
        connections = [proxy.connect() for _ in range(100)]
        list(pool.map(lambda connection: connection.connect(), connections))
        for connection in connections:
            connection.request("POST", "/validate?timeout=100ms", json.dumps(review(widget(300))).encode())
        assert proxy.ready
        responses = [json.load(connection.getresponse())["response"] for connection in connections]
        assert not any(response["allowed"] for response in responses)
        shed = [response for response in responses if response["status"]["code"] == 429]
        assert shed and "try again (overload)" in message_of(shed[0])
        assert proxy.metric("limit_refusals_total", limit="overload") == len(shed)
        assert "label team" in message_of(proxy.review(widget(1)))


def test_a_rule_stops_when_its_caller_has_gone(proxy):
    before = proxy.metric("reviews_abandoned_total")
    connection = proxy.connect()
    connection.request("POST", "/validate", json.dumps(review(widget(2000))).encode())
    assert proxy.allows(GOOD)
    connection.close()
    eventually(lambda: proxy.metric("reviews_abandoned_total") == before + 1)
