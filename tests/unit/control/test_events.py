import asyncio

import pytest

from proxy.control import events as module
from proxy.control.events import PER_NAMESPACE, PER_WINDOW, Events
from proxy.documents.files import Document
from proxy.model.request import Request
from proxy.model.result import Action, Outcome, Result, Status
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from tests.support import cel
from tests.support.engine import Engine
from tests.support.reviews import label_policy, pod, review
from tests.support.waiting import soon


class Recorder:
    def __init__(self):
        self.sent = []

    async def request(self, method, path, body):
        self.sent.append(body)


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(module, "_PAUSE", 0)


async def events_for(objects):
    (policy,) = Loader(CompileOptions()).load([Document(label_policy(), "test")]).policies
    result = Result(policy.rules[0], Outcome(Status.FAIL, "the value is hunter2"), Action.DENY)
    client = Recorder()
    events = Events(client, "replica")
    for each in objects:
        events.record_violations(Request(review(each)["request"]), [result])
    return await sent_by(events, client)


async def sent_by(events, client):
    events.record({"kind": "End"}, "End", "")
    sending = asyncio.create_task(events.run())
    await soon(lambda: client.sent and client.sent[-1]["reason"] == "End")
    sending.cancel()
    return client.sent[:-1]


async def test_one_namespace_cannot_silence_another():
    sent = await events_for([*(pod(f"p{n}", namespace="noisy") for n in range(1000)), pod(namespace="quiet")])
    assert [event["metadata"]["namespace"] for event in sent] == ["noisy"] * PER_NAMESPACE + ["quiet"]


async def test_all_namespaces_together_are_bounded():
    assert len(await events_for(pod(namespace=f"n{n}") for n in range(1000))) == PER_WINDOW


@pytest.mark.parametrize(
    ("kind", "namespace", "shown"),
    [("Pod", "a", [True]), ("Secret", "a", [False]), ("Node", "", [False]), ("Event", "a", [])],
)
async def test_a_message_is_shown_only_beside_an_object_that_is_no_secret(kind, namespace, shown):
    sent = await events_for([{"apiVersion": "v1", "kind": kind, "metadata": {"name": "x", "namespace": namespace}}])
    assert ["hunter2" in event["message"] for event in sent] == shown


async def events_of_stored(*documents, component="kyverno-admission", resources=None):
    for document in documents:
        document["metadata"]["uid"] = document["kind"]
    engine, client = Engine(*documents), Recorder()
    events = Events(client, "replica", component, lambda: engine.bundle.exceptions)
    for resource in resources or [pod()]:
        events.record_violations(engine.request(resource), engine.results(resource))
    return await sent_by(events, client)


@pytest.mark.parametrize(("component", "action"), [("kyverno-admission", "Blocked"), ("kyverno-scan", "Passed")])
async def test_a_violation_has_the_fields_that_kyvernos_has(component, action):
    on_object, on_policy = await events_of_stored(cel.validating("false"), component=component)
    for event in (on_object, on_policy):
        assert (event["reportingComponent"], event["action"]) == (component, f"Resource {action}")
    assert on_policy["involvedObject"]["apiVersion"] == "policies.kyverno.io/v1beta1"
    assert on_policy["related"] == on_object["involvedObject"]


async def test_an_excused_request_shows_on_the_policy_and_on_the_exception():
    sent = await events_of_stored(cel.validating("false"), cel.exception())
    assert [(each["involvedObject"]["uid"], each["reason"], each["type"]) for each in sent] == [
        ("ValidatingPolicy", "PolicySkipped", "Normal"),
        ("PolicyException", "PolicySkipped", "Normal"),
    ]


async def test_excused_requests_cannot_silence_a_violation():
    excuse = cel.exception("object.metadata.name != 'bad'")
    pods = [*(pod(f"p{n}") for n in range(2 * PER_NAMESPACE)), pod("bad")]
    sent = await events_of_stored(cel.validating("false"), excuse, resources=pods)
    assert [each["reason"] for each in sent] == ["PolicySkipped"] * 2 * PER_NAMESPACE + ["PolicyViolation"] * 2
