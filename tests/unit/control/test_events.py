import asyncio

import pytest

from proxy.control import events as module
from proxy.control.events import PER_NAMESPACE, PER_WINDOW, Events
from proxy.documents.files import Document
from proxy.model.request import Request
from proxy.model.result import Action, Outcome, Result, Status
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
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
