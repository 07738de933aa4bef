import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from proxy.control.webhooks import beside_kyverno
from proxy.control.webhooks.beside_kyverno import BesideKyverno, Division, SwitchStage, divide, our_part
from proxy.documents.files import Document
from proxy.kube.errors import ApiError
from proxy.kube.kyverno_handover import RETIRING, YIELDING
from proxy.kube.kyverno_presence import KyvernoController, controllers_of, is_running, kyverno_namespaces
from proxy.policy.options import CompileOptions
from proxy.review.notes import NOTE_FIELD, NOTE_PREFIX
from proxy.sources.store import PolicyStore
from tests.support.kyverno import configuration, controller
from tests.support.reviews import label_policy, policy
from tests.support.waiting import soon

PLAIN = {"name": "mutate.kyverno.svc-fail"}
YIELDS = PLAIN | {"matchConditions": [YIELDING]}
RETIRED = PLAIN | {"objectSelector": {"matchExpressions": list(RETIRING)}}
CEL = {"name": "mpol.validate.kyverno.svc-fail"}


@pytest.mark.parametrize(
    ("hooks", "asked", "expected"),
    [
        ([PLAIN], "", Division(SwitchStage.STANDBY)),
        ([PLAIN], "a slip", Division(SwitchStage.STANDBY)),
        ([PLAIN], "validate", Division(SwitchStage.VALIDATE)),
        ([PLAIN], "enforce", Division(SwitchStage.VALIDATE)),
        ([YIELDS, PLAIN], "enforce", Division(SwitchStage.VALIDATE)),
        ([YIELDS], "", Division(SwitchStage.VALIDATE)),
        ([YIELDS], "enforce", Division(SwitchStage.ENFORCE)),
        ([YIELDS, CEL], "enforce", Division(SwitchStage.ENFORCE, cel_would_repeat=True)),
        ([RETIRED], "", Division(SwitchStage.ALONE)),
    ],
)
def test_we_mutate_only_where_kyverno_will_not_do_it_again(hooks, asked, expected):
    configurations = [configuration("resource-mutating", hooks)]
    assert divide(configurations, asked, kyverno_runs=True) == expected
    assert divide(configurations, asked, kyverno_runs=False) == Division(SwitchStage.ALONE)


def test_kyverno_looks_for_the_note_that_we_leave():
    assert f'{NOTE_FIELD}.startsWith("{NOTE_PREFIX}")' in YIELDING["expression"]


@pytest.mark.parametrize(
    ("division", "expected"),
    [
        (Division(SwitchStage.STANDBY), {"file": True, "labels": False}),
        (Division(SwitchStage.VALIDATE), {"file": True, "labels": True}),
        (Division(SwitchStage.VALIDATE, frozenset({"labels"})), {"file": True}),
        (Division(SwitchStage.ENFORCE), {"file": True, "labels": True, "adds": True, "broken": True}),
    ],
)
async def test_which_policies_run_and_may_deny(division, expected):
    stored = [
        label_policy(name="labels"),
        policy("adds", mutate={"patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}}),
        policy("broken", validate={"failureAction": "Enforce", "fromALaterRelease": {}}),
    ]
    for each in stored:
        each["metadata"]["uid"] = each["metadata"]["name"]
    store = PolicyStore(CompileOptions())
    await store.replace("files", [Document(label_policy(name="file"), "file")])
    await store.replace("cluster", [Document(each, "cluster") for each in stored])
    rules = [rule for each in our_part(store, division).policies for rule in each.rules]
    assert {rule.policy.name: rule.fails_closed for rule in rules} == expected
    assert all(rule.may_deny for each in store.current.policies for rule in each.rules)


def test_only_cluster_scoped_objects_say_where_kyverno_lives():
    hook = {"clientConfig": {"service": {"namespace": "policy-system"}}}
    subjects = [{"kind": "ServiceAccount", "namespace": "engines"}]
    bindings = [{"metadata": {"name": "kyverno:background-controller"}, "subjects": subjects}]
    bindings.append({"metadata": {"name": "vpa:admission-controller"}, "subjects": [{"namespace": "vpa"}]})
    assert kyverno_namespaces([configuration("policy-validating", [hook])], bindings) == {"policy-system", "engines"}
    assert kyverno_namespaces([], []) == set()


def test_an_empty_configuration_does_not_point_to_a_namespace_that_anyone_could_take():
    hook = {"clientConfig": {"service": {"namespace": "policy-system"}}}
    empty = configuration("resource-mutating")
    assert kyverno_namespaces([configuration("policy-validating", [hook]), empty], []) == {"policy-system"}
    assert kyverno_namespaces([empty], []) == {"kyverno"}


class Watches:
    """A cluster with a ready Kyverno, whose watches end with `failure` once that is set."""

    def __init__(self, namespace_made="2025-01-01T00:00:00Z", hooks=(PLAIN,), **metadata):
        webhooks = configuration("resource-validating", hooks)
        webhooks["metadata"] |= {"creationTimestamp": "2025-01-01T00:00:09Z", **metadata}
        self.failure = asyncio.Future()
        self._items = {
            "validatingwebhookconfigurations": [webhooks],
            "deployments": [controller() | {"status": {"readyReplicas": 1}}],
            "namespaces": [{"metadata": {"name": "kyverno", "creationTimestamp": namespace_made}}],
        }

    async def list_pages(self, path, **_):
        if self.failure.done():
            raise self.failure.result()
        yield {"metadata": {"resourceVersion": "1"}, "items": list(self._items.get(path.rpartition("/")[2], ()))}

    @asynccontextmanager
    async def watch(self, *_, **__):
        async def lines():
            raise await self.failure
            yield

        yield lines()


@asynccontextmanager
async def beside(client):
    kyverno = BesideKyverno(client, SimpleNamespace(stored={}), lambda: None, lambda: None)
    task = asyncio.create_task(kyverno.run())
    try:
        await soon(lambda: kyverno.settled)
        yield kyverno
    finally:
        task.cancel()


@pytest.mark.parametrize(
    ("metadata", "stage"),
    [({}, SwitchStage.ALONE), ({"managedFields": [{"time": "2026-01-01T00:01:00Z"}]}, SwitchStage.STANDBY)],
    ids=["left behind", "taken up by a new installation"],
)
async def test_a_namespace_that_was_made_after_kyverno_left_is_not_kyvernos(metadata, stage):
    async with beside(Watches("2026-01-01T00:00:00Z", **metadata)) as kyverno:
        assert kyverno.division.stage is stage


async def test_a_kyverno_that_we_may_no_longer_see_does_not_count_for_ever(monkeypatch):
    client = Watches()
    async with beside(client) as kyverno:
        assert kyverno.division.stage is SwitchStage.STANDBY
        client.failure.set_result(ApiError(403))
        await soon(lambda: kyverno._presence.forbidden)
        # An API server that is starting refuses everyone for a moment.
        assert kyverno.division.stage is SwitchStage.STANDBY
        monkeypatch.setattr(beside_kyverno, "_LONGEST_REFUSAL", 0)
        assert kyverno.division.stage is SwitchStage.ALONE


@pytest.mark.parametrize("hooks", [[], [PLAIN]])
async def test_it_says_when_neither_engine_enforces(hooks):
    async with beside(Watches(hooks=hooks)) as kyverno:
        with capture_logs() as lines:
            kyverno.tell(kyverno.division.stage, has_rules=True)
        assert any("no webhook" in line["event"] for line in lines) == (not hooks)


def test_a_controller_that_writes_counts_before_it_is_ready():
    assert controllers_of(controller("cleanup-controller")) == {KyvernoController.CLEANUP}
    assert controllers_of({"metadata": {"name": "vpa-admission-controller"}}) == set()
    assert is_running(controller("cleanup-controller"), KyvernoController.CLEANUP)
    assert not is_running(controller(), KyvernoController.ADMISSION)
