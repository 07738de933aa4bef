"""Inputs that weigh far more than their size, against a process with a small memory limit."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import pytest

from tests.bench.harness import memory
from tests.memory.floods import Floods, body_of, small_but_heavy, with_one_emoji
from tests.support.lookup_rig import deny_when
from tests.support.proxy import PATIENT, Proxy
from tests.support.reviews import config_map, label_policy, message_of, pod, policy
from tests.support.waiting import soon

LIMIT = 192 << 20
LARGE_POD = {**pod(namespace="calm", labels={"team": "a"}), "extra": "x" * 1_000_000}


def peak(proxy):
    return memory(proxy.process, peak=True) * 1e6


def limited(*policies, flags=()):
    return Proxy(f"--max-memory={LIMIT}", *PATIENT, *flags, policies=[label_policy(), *policies])


@pytest.fixture
def silent_url():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield f"http://127.0.0.1:{silent.getsockname()[1]}"


def waiting_for(url, rules=1):
    """Under Ignore, so that a refusal for memory is the only thing that can deny."""
    document = policy(
        "waiting",
        kinds=["ConfigMap"],
        spec={"failurePolicy": "Ignore"},
        context=[{"name": "reply", "apiCall": {"service": {"url": url}}}],
        validate=deny_when("{{ reply }}", "NotEquals", "yes"),
    )
    document["spec"]["rules"] = [{**document["spec"]["rules"][0], "name": f"r{number}"} for number in range(rules)]
    return document


@asynccontextmanager
async def flooding(proxy, bodies, count):
    """Begins once some of the reviews are refused."""
    floods = Floods(proxy)
    running = asyncio.gather(*(floods.repeat(body, count) for body in bodies))
    try:
        await soon(lambda: floods.outcomes["refused by max-memory"] >= count or peak(proxy) > LIMIT)
        yield
        assert not floods.outcomes["HTTP error"] and not floods.outcomes["cut off"]
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        floods.close()


@pytest.mark.parametrize(
    ("make", "namespaces", "count", "rules"),
    [
        (small_but_heavy, 1, 100, 1),
        (small_but_heavy, 12, 10, 1),
        (with_one_emoji, 2, 20, 1),
        (lambda name: body_of(config_map(namespace=name)), 1, 40, 200),
    ],
    ids=["small reviews", "many namespaces", "emoji", "many rules"],
)
async def test_reviews_that_wait_leave_room_for_a_bystander(silent_url, make, namespaces, count, rules):
    with limited(waiting_for(silent_url, rules), flags=["--allow-egress", silent_url]) as proxy:
        async with flooding(proxy, [make(f"greedy-{number}") for number in range(namespaces)], count):
            assert await asyncio.to_thread(proxy.allows, LARGE_POD)
        assert peak(proxy) < LIMIT
        await soon(lambda: proxy.metric("memory_used_bytes", use="reviews") == 0)


async def test_an_idle_connection_keeps_no_buffers_from_a_large_review():
    with limited() as proxy:
        floods = Floods(proxy)
        await floods.leave_idle(20)
        before = memory(proxy.process)
        await floods.leave_idle(200)
        grown = (memory(proxy.process) - before) * 1e6
        assert proxy.metric("connections", listener="webhook") == 220
        assert grown < 2 * proxy.metric("memory_used_bytes", use="connections")
        floods.close()


def cel(expression):
    return {"validate": {"cel": {"expressions": [{"expression": expression}]}}}


TIMES_A_THOUSAND = "replace_all(request.object.data.seed, 'x', request.object.data.text)"
COPIES = {"list": "request.object.items", "patchesJson6902": '[{op: add, path: "/c{{elementIndex}}", value: "{{a}}"}]'}


@pytest.mark.parametrize(
    "rule",
    [
        {"validate": deny_when(f"{{{{ length({TIMES_A_THOUSAND}) }}}}", "Equals", 0)},
        cel("object.data.seed.replace('x', object.data.text).size() > 0"),
        {
            "context": [{"name": "a", "variable": {"jmesPath": "request.object.data.text"}}],
            "mutate": {"foreach": [{**COPIES, "list": "request.object.items"}]},
        },
    ],
    ids=["JMESPath", "CEL", "patch"],
)
def test_what_a_rule_builds_is_refused_before_it_passes_the_limit(rule):
    path = "/mutate/ignore" if "mutate" in rule else "/validate/ignore"

    def repeating(times):
        return {**config_map(data={"seed": "x" * times, "text": "x" * 60_000 + "😀"}), "items": [0] * times}

    with limited(policy(kinds=["ConfigMap"], spec={"failurePolicy": "Ignore"}, **rule)) as proxy:
        assert proxy.allows(repeating(10), path)
        assert message_of(proxy.review(repeating(1000), path)).endswith("(max-memory)")
        assert peak(proxy) < LIMIT


BUILT = {"name": "built", "variable": {"jmesPath": TIMES_A_THOUSAND}}
AFTER_BUILDING = {"all": [{"key": "{{ length(built) }}", "operator": "GreaterThan", "value": 0}]}
BUILDS_6_MB = config_map(data={"seed": "x" * 1000, "text": "x" * 1500 + "😀"})


async def test_a_rule_does_not_hold_what_it_built_while_it_waits(silent_url):
    document = waiting_for(silent_url)
    document["spec"]["rules"][0]["context"].append(BUILT)
    document["spec"]["rules"][0]["preconditions"] = AFTER_BUILDING
    with limited(document, flags=["--allow-egress", silent_url, "--rule-timeout=1s"]) as proxy:
        floods = Floods(proxy)
        running = asyncio.create_task(floods.repeat(body_of(BUILDS_6_MB), 40))
        await soon(lambda: floods.outcomes.total() >= 40)
        running.cancel()
        floods.close()
        assert peak(proxy) < LIMIT


async def test_rules_that_compute_in_turns_share_the_budget():
    slow = {"list": "request.object.items", **deny_when("{{ length(request.object.items[?@ > `0`]) }}", "Equals", 1)}
    del slow["message"]
    rule = {"context": [BUILT], "preconditions": AFTER_BUILDING, "validate": {"foreach": [slow]}}
    with limited(policy(kinds=["ConfigMap"], **rule)) as proxy:
        async with flooding(proxy, [body_of({**BUILDS_6_MB, "items": [0] * 2000})], 40):
            assert peak(proxy) < LIMIT


def test_the_heaviest_review_that_an_api_server_can_send_is_decided():
    sent = body_of({**pod(labels={"team": "a"}), "extra": "HERE"})
    heaviest = sent.replace(b'"HERE"', b"[%b0]" % (b'{"":{}},' * ((6 << 20) // 8)))
    with Proxy("--max-memory=768Mi", *PATIENT, policies=[label_policy()]) as proxy:
        assert json.loads(proxy.request("POST", "/validate", heaviest).text)["response"]["allowed"]
        assert peak(proxy) < 768 << 20


async def test_a_namespace_whose_reviews_wait_on_every_connection_makes_room(silent_url):
    flags = ["--allow-egress", silent_url, "--max-connections=8"]
    with limited(waiting_for(silent_url), flags=flags) as proxy:
        floods = Floods(proxy)
        running = asyncio.create_task(floods.repeat(body_of(config_map(namespace="greedy")), 8))
        await soon(lambda: proxy.metric("connections", listener="webhook") == 8)
        assert await asyncio.to_thread(proxy.allows, LARGE_POD)
        await soon(lambda: floods.outcomes["refused by max-connections"])
        assert not floods.outcomes["admitted"]
        running.cancel()
        floods.close()
