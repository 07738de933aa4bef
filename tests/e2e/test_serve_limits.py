"""Limits that are set on `serve`, tried just under and just over."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.proxy import COMMAND, PATIENT, Proxy, write_documents
from tests.support.reviews import config_map, label_policy, message_of, pod, policy, review
from tests.support.services import Service
from tests.support.waiting import eventually

MIB = 1 << 20
GOOD = pod(labels={"team": "a"})


def holding(proxy, text, path="/validate/ignore", resource=GOOD):
    body = json.dumps(review({**resource, "extra": "HERE"}, uid="u")).encode().replace(b'"HERE"', text)
    response = proxy.request("POST", path, body).json()["response"]
    assert response["uid"] == "u"
    return response


def zeros(count):
    return b"[%b0]" % (b"0," * (count - 1))


def values_in(value):
    members = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + sum(map(values_in, members))


def calling_for_each(service):
    each = {
        "list": "request.object.extra",
        "elementScope": False,
        "context": [{"name": "reply", "apiCall": {"service": {"url": service.url + "/{{ element }}"}}}],
        "deny": {"conditions": [{"key": "{{ reply }}", "operator": "Equals", "value": "no"}]},
    }
    return policy(kinds=["ConfigMap"], validate={"foreach": [each]})


@pytest.fixture(scope="module")
def proxy():
    with Proxy(*PATIENT, policies=[label_policy()]) as running:
        yield running


def test_max_values_is_exact_and_above_what_an_api_server_can_store(proxy):
    room = 3_200_000 - values_in(review({**GOOD, "extra": []}))
    assert len(zeros(room)) > 2 * 3 * MIB
    assert holding(proxy, zeros(room))["allowed"]
    for text in (zeros(room + 1), b"[%b0]" % (b"{}," * 10 * MIB)):
        assert message_of(holding(proxy, text)) == "the review holds more than 3,200,000 values (max-values)"
    assert proxy.metric("limit_refusals_total", limit="max-values") == 2


def test_punctuation_in_text_is_not_counted_as_values(proxy):
    assert holding(proxy, json.dumps('{"a":[{},{}]},' * MIB).encode())["allowed"]


def test_reviews_that_wait_share_max_values_and_small_ones_pass():
    release = threading.Event()
    with (
        Service(lambda call: release.wait(60) and call.reply(1)) as service,
        Proxy(
            *PATIENT, "--max-values=100000", "--allow-egress", service.url, policies=[calling_for_each(service)]
        ) as proxy,
        ThreadPoolExecutor(1) as pool,
    ):
        waiting = pool.submit(proxy.allows, {**config_map(), "extra": [1], "padding": [0] * 60_000})
        eventually(lambda: service.requests)
        refused = holding(proxy, zeros(60_000))
        assert (refused["status"]["code"], message_of(refused)[-22:]) == (429, "try again (max-values)")
        assert proxy.allows(GOOD)
        release.set()
        assert waiting.result()
        assert holding(proxy, zeros(99_000))["allowed"]


@pytest.mark.parametrize("text", [rb'"\ud800"', rb'"\udc00"', b'"\xff"', b"1e999"])
def test_an_object_that_cannot_be_parsed_is_denied(proxy, text):
    response = holding(proxy, text)
    assert not response["allowed"]
    assert "cannot be read" in message_of(response)


def test_max_lookups_and_max_reply_size():
    with Service(lambda call: call.reply(int(call.path[1:]))) as service:
        flags = (*PATIENT, "--max-lookups=3", "--max-reply-size=5", "--allow-egress", service.url)
        with Proxy(*flags, policies=[calling_for_each(service)]) as proxy:
            assert proxy.allows({**config_map(), "extra": [1, 2, 12345]})
            assert "3 lookups (max-lookups)" in message_of(proxy.review({**config_map(), "extra": [1, 2, 3, 4]}))
            assert "max-reply-size" in message_of(proxy.review({**config_map(), "extra": [123456]}))


def test_max_alias_growth_at_start_and_on_a_reload(tmp_path):
    def write(aliases):
        write_documents(tmp_path / "notes.yaml", [f"text: &a {'x' * 1000}\ncopies: [{', '.join(['*a'] * aliases)}]\n"])

    flags = ("--max-alias-growth=5", "--policies", tmp_path)
    write(5)
    with Proxy(*flags) as proxy:
        write(6)
        assert "5 times as large (max-alias-growth)" in proxy.wait_for_log("policy file not reloaded")["cause"]
    done = subprocess.run([*COMMAND, "serve", "--listen=127.0.0.1:0", *flags], capture_output=True, timeout=60)
    assert done.returncode == 1
    assert b"max-alias-growth" in done.stderr
