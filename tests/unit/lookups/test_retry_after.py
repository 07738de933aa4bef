"""A server that asks for a moment does not fail a lookup."""

import time
from email.utils import formatdate

import pytest

from proxy.kube.retry import parse_retry_after
from proxy.model.lookup import ResourceOfKind
from proxy.model.request import Request
from tests.support.lookup_rig import deny_when, kubeconfig_of, reading, recording_server, rig_for
from tests.support.reviews import pod, policy, review

MAP = {"configMap": {"name": "a"}}
PATIENT = {"admission-proxy/timeout": "20s"}
ACCESS_REVIEW = {
    "urlPath": "/apis/authorization.k8s.io/v1/subjectaccessreviews",
    "method": "POST",
    "data": [{"key": "spec", "value": {"user": "alice"}}],
}


def busy_once(status=429, retry_after="0", answer=lambda _: {"data": {}, "metadata": {}}):
    """Turns away the first call to each target."""
    seen = set()

    def reply(target):
        if target in seen:
            return 200, answer(target)
        seen.add(target)
        return status, {}, {"Retry-After": retry_after} if retry_after else {}

    return reply


@pytest.mark.parametrize("entry", [MAP, {"apiCall": ACCESS_REVIEW}, "GET", "POST"])
@pytest.mark.parametrize("status", [429, 503])
async def test_a_call_is_sent_again(tmp_path, entry, status):
    with recording_server(busy_once(status)) as api, recording_server(busy_once(status)) as service:
        if isinstance(entry, str):
            entry = {"apiCall": {"method": entry, "service": {"url": service.url}}}
        async with rig_for(kubeconfig_of(api, tmp_path), allow_egress=(service.url,), no_watch_cache=True) as rig:
            rig.use(reading(entry, annotations=PATIENT))
            assert (await rig.decide(pod())).allowed
        first, second = api.seen + service.seen
        assert first == second


async def test_the_wait_is_as_long_as_was_asked_and_lasts_for_the_most_patient_rule(tmp_path):
    with recording_server(busy_once(retry_after="1")) as api:
        async with rig_for(kubeconfig_of(api, tmp_path), no_watch_cache=True) as rig:
            hasty = {"annotations": {"admission-proxy/timeout": "900ms"}, "spec": {"failurePolicy": "Ignore"}}
            rig.use(reading(MAP, name="a", **hasty), reading(MAP, name="b", annotations=PATIENT))
            began = time.monotonic()
            assert (await rig.decide(pod())).allowed
            assert time.monotonic() - began >= 1
        assert len(api.seen) == 2


async def test_a_list_goes_on_from_the_page_that_was_turned_away(tmp_path):
    def page(target):
        return {"metadata": {} if "continue" in target else {"continue": "next"}, "items": [{"metadata": {}}]}

    context = [{"name": "count", "apiCall": {"urlPath": "/api/v1/pods", "jmesPath": "length(items)"}}]
    with recording_server(busy_once(answer=page)) as api:
        async with rig_for(kubeconfig_of(api, tmp_path)) as rig:
            rig.use(policy(context=context, validate=deny_when("{{ count }}", "NotEquals", 2), annotations=PATIENT))
            assert (await rig.decide(pod())).allowed
        assert [b"continue" in line for line, _, _ in api.seen] == [False, False, True, True]


async def test_discovery_is_sent_again_after_a_429_that_names_no_time(tmp_path):
    with recording_server(busy_once(retry_after="", answer=lambda _: {"kind": "APIGroupDiscoveryList"})) as api:
        async with rig_for(kubeconfig_of(api, tmp_path)) as rig:
            reply = await rig.lookups.load(ResourceOfKind("v1", "Pod"), Request(review(pod())["request"]), False)
        assert reply.failure == "not found"


@pytest.mark.parametrize(("status", "retry_after"), [(429, "8"), (503, ""), (403, "0")])
async def test_a_call_that_cannot_succeed_in_time_fails_at_once(tmp_path, status, retry_after):
    with recording_server(busy_once(status, retry_after)) as api:
        async with rig_for(kubeconfig_of(api, tmp_path), no_watch_cache=True) as rig:
            rig.use(reading(MAP, annotations={"admission-proxy/timeout": "7s"}))
            assert ("forbidden" if status == 403 else "unavailable") in (await rig.decide(pod())).message
        assert len(api.seen) == 1


def test_the_header_is_a_number_or_a_date():
    assert [parse_retry_after(text) for text in (" 3 ", "", "-1", "soon", "²")] == [3, None, None, None, None]
    assert parse_retry_after(formatdate(time.time() + 3600, usegmt=True)) == pytest.approx(3600, abs=60)
    assert parse_retry_after("Sun Nov  6 08:49:37 1994") == 0
