"""The reviewer's modes, and routing by a snapshot."""

import asyncio

import pytest

from proxy.model.lookup import Reply
from proxy.model.rule import Phase
from proxy.model.scope import Runtime
from proxy.model.webhook_path import FailurePolicy, Path, Write
from proxy.review.allowance import LimitExceeded
from proxy.review.driver import Driver
from proxy.review.notes import note_text
from proxy.review.routing import Delivery, Jurisdiction, OutsideJurisdiction, RegisteredWebhooks, choose_steps
from proxy.review.runner import ADMISSION, OFFLINE
from tests.support.engine import Engine
from tests.support.lookup_rig import deny_when
from tests.support.reviews import label_policy, pod, policy

VALIDATION = Delivery(Phase.VALIDATE)
IN_PLACE = RegisteredWebhooks(lambda *_: ["v1"], stale=False, missing=frozenset(), just_added={}, clear_notes=True)
FAIL_CLOSED_PODS = Path(Phase.VALIDATE, fails_closed=True), Write("", "pods", "CREATE")
NEEDS_OPEN_DOOR = policy(
    context=[{"name": "door", "configMap": {"name": "door"}}],
    validate=deny_when("{{ door.data.state }}", "Equals", "shut"),
)
CACHED, LIVE = Reply({"data": {"state": "shut"}}, cached=True), Reply({"data": {"state": "open"}})


class LaggingRuntime(Runtime):
    def peek(self, lookup, scope):
        return None if scope.live else CACHED

    def wait(self, lookups, scope):
        return [LIVE] * len(lookups)


class LaggingResolver:
    def __init__(self, at_hand):
        self._at_hand = at_hand

    def peek(self, lookup, request, live):
        return CACHED if self._at_hand and not live else None

    async def load(self, lookup, request, live):
        await asyncio.sleep(0)
        return LIVE if live else CACHED


RUNNERS = pytest.mark.parametrize(
    "make_runner",
    [lambda: None, lambda: Driver(LaggingResolver(at_hand=True)), lambda: Driver(LaggingResolver(at_hand=False))],
    ids=["inline", "in place", "on a greenlet"],
)


@RUNNERS
@pytest.mark.parametrize(
    ("mode", "statuses"),
    [(ADMISSION, ["pass"]), (OFFLINE, ["pass", "fail"])],
    ids=["admission", "offline"],
)
async def test_the_mode_says_whether_passes_are_kept_and_denials_confirmed(make_runner, mode, statuses):
    engine = Engine(label_policy(name="a"), NEEDS_OPEN_DOOR, host=LaggingRuntime())
    request = engine.request(pod(labels={"team": "a"}))
    review = await engine.reviewer(make_runner(), mode).review(request, VALIDATION, request.received + 60)
    assert [result.outcome.status for result in review.results] == statuses
    assert review.decision().allowed is mode.confirms_denials


async def test_an_overdue_review_is_refused_only_if_a_rule_could_deny_it():
    enforcing, auditing = Engine(label_policy()), Engine(label_policy(action="Audit"))
    with pytest.raises(LimitExceeded, match="overload"):
        await enforcing.reviewer().review(enforcing.request(pod()), VALIDATION, overdue=True)
    review = await auditing.reviewer().review(auditing.request(pod()), VALIDATION, overdue=True)
    assert review.skipped and not review.results


def test_a_sidecar_judges_all_of_its_namespace_and_refuses_the_rest():
    engine = Engine(label_policy())
    request = engine.request(pod(namespace="kube-system"))
    assert not choose_steps(engine.snapshot, Jurisdiction(), VALIDATION, request)
    assert choose_steps(engine.snapshot, None, VALIDATION, request)
    assert choose_steps(engine.snapshot, Jurisdiction(sidecar_namespace="kube-system"), VALIDATION, request)
    with pytest.raises(OutsideJurisdiction, match='only namespace "shop"'):
        choose_steps(engine.snapshot, Jurisdiction(sidecar_namespace="shop"), VALIDATION, request)


@pytest.mark.parametrize(
    ("state", "stands_in"),
    [
        ({}, False),
        ({"stale": True}, True),
        ({"missing": frozenset({FAIL_CLOSED_PODS})}, True),
        ({"just_added": {FAIL_CLOSED_PODS: 101}}, True),
        ({"just_added": {FAIL_CLOSED_PODS: 99}}, False),
    ],
)
def test_a_webhook_runs_the_other_ones_rules_while_that_may_not_be_called(state, stands_in):
    engine = Engine(label_policy())
    snapshot, request = engine.snapshot._replace(webhooks=IN_PLACE._replace(**state)), engine.request(pod())
    request.received = 100
    assert choose_steps(snapshot, None, Delivery(Phase.VALIDATE, FailurePolicy.FAIL), request)
    assert bool(choose_steps(snapshot, None, Delivery(Phase.VALIDATE, FailurePolicy.IGNORE), request)) is stands_in


APPENDING = policy(mutate={"patchesJson6902": "[{op: add, path: /spec/tolerations/-, value: {key: spot}}]"})


@pytest.mark.parametrize("runner", [None, Driver(None)], ids=["inline", "driver"])
@pytest.mark.parametrize(("mode", "kept"), [(ADMISSION, 0), (ADMISSION._replace(keeps_changes=True), 1), (OFFLINE, 1)])
def test_a_change_leaves_a_result_only_where_it_is_read(runner, mode, kept):
    engine = Engine(APPENDING)
    review = asyncio.run(engine.reviewer(runner, mode).review(engine.request(pod()), Delivery(Phase.MUTATE)))
    assert review.object["spec"]["tolerations"] == [{"key": "spot"}]
    assert [result.outcome.message for result in review.results] == ["mutated Pod/web in namespace default"] * kept


def test_the_note_of_a_first_call_names_the_rules_that_changed_the_object():
    engine = Engine(APPENDING)
    engine.snapshot = engine.snapshot._replace(webhooks=IN_PLACE)
    review = engine.reviewer().review_blocking(engine.request(pod()), Delivery(Phase.MUTATE))
    assert '["rules/check"]' in note_text(review.object)
