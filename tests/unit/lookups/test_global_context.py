import asyncio
import time

import pytest

from proxy.lookups.services import client
from tests.support import reviews
from tests.support.engine import load
from tests.support.lookup_rig import deny_when, recording_server, rig_for


def entry(**spec):
    return {"apiVersion": "kyverno.io/v2alpha1", "kind": "GlobalContextEntry", "metadata": {"name": "g"}, "spec": spec}


def allowing(name, annotations=None, **fields):
    context = [{"name": "names", "globalReference": {"name": name, **fields}}]
    validate = deny_when("{{ request.object.metadata.name }}", "AnyNotIn", "{{ names }}")
    return reviews.policy(context=context, validate=validate, annotations=annotations)


@pytest.fixture
def service():
    with recording_server(lambda _: (200, {"apps": [{"name": "web"}]})) as server:
        yield server


@pytest.fixture
async def rig(service):
    async with rig_for(allow_egress=(service.url,)) as rig:
        yield rig


@pytest.mark.parametrize("policy", [allowing("g.names"), allowing("g", jmesPath="apps[].name")])
async def test_one_call_serves_until_a_denial_needs_confirming(rig, service, policy):
    projections = [{"name": "names", "jmesPath": "apps[].name"}]
    rig.use(entry(apiCall={"service": {"url": service.url}}, projections=projections), policy)
    for _ in range(5):
        assert (await rig.decide(reviews.pod("web"))).allowed
    assert len(service.seen) == 1
    service.answer = lambda _: (200, {"apps": [{"name": "db"}]})
    assert (await rig.decide(reviews.pod("db"))).allowed
    assert not (await rig.decide(reviews.pod("web"))).allowed


async def test_a_reply_serves_for_the_refresh_interval(rig, service):
    call = {"service": {"url": service.url}, "refreshInterval": "10ms"}
    rig.use(entry(apiCall=call), allowing("g", jmesPath="apps[].name"))
    for _ in range(2):
        assert (await rig.decide(reviews.pod("web"))).allowed
        await asyncio.sleep(0.02)
    assert len(service.seen) == 2


async def test_a_failing_call_is_tried_up_to_the_retry_limit(rig, service):
    service.answer = lambda _: (503, {})
    rig.use(entry(apiCall={"service": {"url": service.url}, "retryLimit": 2}), allowing("g"))
    assert "unavailable" in (await rig.decide(reviews.pod("web"))).message
    assert len(service.seen) == 2


async def test_a_service_slower_than_the_deadline_is_still_cached(rig, service, monkeypatch):
    monkeypatch.setattr(client, "JOIN_WINDOW", 600)
    service.answer = lambda _: time.sleep(0.3) or (200, ["web"])
    rig.use(entry(apiCall={"service": {"url": service.url}}), allowing("g", {"admission-proxy/timeout": "50ms"}))
    async with asyncio.timeout(30):
        while not (await rig.decide(reviews.pod("web"))).allowed:
            pass
    assert len(service.seen) == 1


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({}, "exactly one of"),
        ({"kubernetesResource": {"version": "v1"}}, "resource: this field is required"),
        ({"kubernetesResource": {"version": "v1", "resource": "pods/../secrets"}}, "the resource is"),
        ({"apiCall": {"urlPath": "/api/v1/namespaces/{{ request.namespace }}"}}, "cannot hold variables"),
        ({"apiCall": {"urlPath": "/api/v1/namespaces", "method": "POST"}}, "only for access and token reviews"),
        ({"apiCall": {"urlPath": "/version", "refreshInterval": "0s"}}, "above zero"),
        ({"apiCall": {"urlPath": "/version"}, "projections": [{"name": "p", "jmesPath": "["}]}, "jmesPath"),
    ],
)
def test_a_bad_entry_is_refused_at_load(spec, complaint):
    (finding,) = load(entry(**spec)).findings
    assert complaint in str(finding)


def test_a_sidecar_confines_entries():
    assert load(entry(kubernetesResource={"version": "v1", "resource": "pods"}), sidecar_namespace="own").findings
