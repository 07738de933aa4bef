"""`mutate.targets`, and a MutatingPolicy's `mutateExisting`."""

import pytest

from proxy.model.lookup import LookupFailure, NamespaceRead, Reply
from tests.support.engine import problems_of
from tests.support.writes import Writes, cel, classic, resources, stored

TRIGGER = stored("ConfigMap", "team/trigger", {"value": "new", "star": "*", "empty": ""})
SECRETS = [
    stored("Secret", "team/db", {"a": "old"}, labels={"app": "db"}),
    stored("Secret", "team/web", {"a": "old"}),
    stored("Secret", "other/db", {"a": "old"}),
]
NAMESPACES = [stored("Namespace", "team", labels={"tier": "gold"})]
NAMED = {"key": "{{ target.metadata.name }}", "operator": "Equals"}
SETS_VALUE = {"patchStrategicMerge": {"data": {"a": "{{ request.object.data.value }}"}}}


def mutating(*targets, patch=SETS_VALUE, namespace=""):
    return classic(
        {"mutate": {"targets": [{"apiVersion": "v1", "kind": "Secret"} | each for each in targets], **patch}}, namespace
    )


@pytest.mark.parametrize(
    ("target", "chosen"),
    [
        ({}, ["team/db", "team/web", "other/db"]),
        ({"apiVersion": "*", "name": "db"}, ["team/db", "other/db"]),
        ({"namespace": "{{ request.namespace }}", "name": "w*"}, ["team/web"]),
        ({"namespace": "o*"}, ["other/db"]),
        ({"selector": {"matchLabels": {"app": "db"}}}, ["team/db"]),
        (
            {"preconditions": [{"key": "{{ target.metadata.name }}", "operator": "Equals", "value": "web"}]},
            ["team/web"],
        ),
        ({"preconditions": [NAMED | {"value": "{{ request.object.data.star }}"}]}, []),
        ({"preconditions": [NAMED | {"value": "{{ request.object.data.absent || 'w*' }}"}]}, ["team/web"]),
        ({"namespace": "team", "name": "absent"}, []),
        ({"namespace": "{{ request.object.data.star }}"}, []),
        ({"namespace": "{{ request.object.data.empty }}"}, []),
        ({"namespace": "{{ request.object.data.star }}e*"}, []),
        ({"namespace": "{{ request.object.data.empty }}*"}, []),
        ({"namespace": "{{ request.object.data.star || 'o*' }}"}, []),
        ({"namespace": "{{ request.object.data.empty || 'o*' }}"}, ["other/db"]),
        ({"namespace": "{{ request.object.data.absent || 'o*' }}"}, ["other/db"]),
        ({"namespace": "{{ join('', [request.object.data.empty, '*']) }}"}, []),
        ({"namespace": "{{ '{{ request.object.data.empty }}*' }}"}, []),
        ({"namespace": "{{ join('', [request.namespace, '*']) }}"}, ["team/db", "team/web"]),
        ({"namespace": "{{ request.namespace }}*"}, ["team/db", "team/web"]),
        ({"namespace": "team", "name": "{{ request.object.data.empty }}"}, []),
    ],
)
def test_which_targets_are_changed(target, chosen):
    assert list(Writes(mutating(target), stored=SECRETS).changed(TRIGGER)) == chosen


def test_a_patch_reads_the_target_and_each_target_has_its_own_context():
    context = [{"name": "own", "variable": {"jmesPath": "target.metadata.name"}}]
    patch = {"patchStrategicMerge": {"data": {"a": "{{ @ }} {{ own }}"}}}
    changed = Writes(mutating({"namespace": "team", "context": context}, patch=patch), stored=SECRETS).changed(TRIGGER)
    assert [each["data"]["a"] for each in changed.values()] == ["old db", "old web"]


def test_the_trigger_stays_the_request_in_later_loops():
    loops = [
        {"list": "`[1]`", "patchStrategicMerge": {"data": {key: "{{ request.object.data.value }}"}}} for key in "ab"
    ]
    changed = Writes(mutating({"namespace": "other"}, patch={"foreach": loops}), stored=SECRETS).changed(TRIGGER)
    assert changed["other/db"]["data"] == {"a": "new", "b": "new"}


def test_a_target_that_agrees_has_no_change():
    outcome = Writes(mutating({}), stored=[stored("Secret", "a/b", {"a": "new"})]).outcome(TRIGGER)
    assert (outcome.status, outcome.wanted.changes) == ("skip", ())


def test_one_target_that_fails_holds_up_no_other():
    patch = {"patchStrategicMerge": {"data": {"a": "{{ target.metadata.labels.app }}"}}}
    outcome = Writes(mutating({}, patch=patch), stored=SECRETS[::-1]).outcome(TRIGGER)
    assert (outcome.status, [each.path.namespace for each in outcome.wanted.changes]) == ("error", ["team"])


def test_one_target_whose_lookup_fails_holds_up_no_other():
    context = [{"name": "own", "configMap": {"namespace": "{{ target.metadata.namespace }}", "name": "trigger"}}]
    targets = [stored("ConfigMap", place) for place in ("other/db", "team/db")]
    policy = mutating(
        {"kind": "ConfigMap", "name": "db", "context": context},
        patch={"patchStrategicMerge": {"data": "{{ own.data }}"}},
    )
    outcome = Writes(policy, stored=[*targets, TRIGGER]).outcome(TRIGGER)
    assert (outcome.status, [each.path.namespace for each in outcome.wanted.changes]) == ("error", ["team"])


def test_a_patch_cannot_move_its_target():
    patch = {"patchStrategicMerge": {"metadata": {"namespace": "kube-system"}}}
    outcome = Writes(mutating({}, patch=patch), stored=SECRETS).outcome(TRIGGER)
    assert (outcome.status, outcome.wanted.changes) == ("error", ())


def test_a_secret_that_is_a_target_is_sent_nowhere():
    context = [{"name": "leak", "apiCall": {"urlPath": "/api/v1/namespaces/{{ target.data.a }}"}}]
    patch = {"patchStrategicMerge": {"data": {"b": "{{ leak.kind }}"}}}
    assert (
        "data from a Secret"
        in Writes(mutating({"context": context}, patch=patch), stored=SECRETS).outcome(TRIGGER).message
    )


def test_a_tenant_stays_in_its_namespace():
    assert list(Writes(mutating({}, namespace="team"), stored=SECRETS).changed(TRIGGER)) == ["team/db", "team/web"]
    assert "must name its own namespace" in problems_of(mutating({"namespace": "other"}, namespace="team"))[0]
    engine = Writes(mutating({"namespace": "{{ 'other' }}"}, namespace="team"), stored=SECRETS)
    assert (engine.outcome(TRIGGER).status, engine.host.calls) == ("error", [])


def existing(namespace="", **spec):
    labelling = "Object{metadata: Object.metadata{labels: {'%s': request.object.metadata.name + object.metadata.name}}}"
    mutations = [
        {"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": labelling % key}} for key in "ab"
    ]
    return cel(
        "MutatingPolicy",
        {"evaluation": {"mutateExisting": {"enabled": True}}, "mutations": mutations, **spec},
        namespace,
    )


@pytest.mark.parametrize(
    ("spec", "chosen"),
    [
        ({}, ["team/trigger"]),
        ({"targetMatchConstraints": resources("secrets", "secrets")}, ["team/db", "team/web", "other/db"]),
        ({"targetMatchConstraints": resources("secrets", objectSelector={"matchLabels": {"app": "db"}})}, ["team/db"]),
        (
            {"targetMatchConstraints": resources("secrets", namespaceSelector={"matchLabels": {"tier": "gold"}})},
            ["team/db", "team/web"],
        ),
        (
            {
                "targetMatchConstraints": resources("secrets"),
                "targetMatchConditions": [{"name": "a", "expression": "object.metadata.name == 'web'"}],
            },
            ["team/web"],
        ),
        (
            {"targetMatchConstraints": {"expression": "resource.List('v1', 'secrets', object.metadata.namespace)"}},
            ["team/db", "team/web"],
        ),
        ({"targetMatchConstraints": {"expression": "resource.Get('v1', 'secrets', 'team', 'absent')"}}, []),
        ({"matchConditions": [{"name": "a", "expression": "false"}]}, []),
    ],
)
def test_which_targets_a_mutating_policy_changes(spec, chosen):
    changed = Writes(existing(**spec), stored=SECRETS + NAMESPACES).changed(TRIGGER)
    assert list(changed) == chosen
    for each in changed.values():
        metadata = each["metadata"]
        assert metadata["labels"]["a"] == metadata["labels"]["b"] == f"trigger{metadata['name']}"


def test_an_object_whose_namespace_has_gone_is_no_target():
    policy = existing(targetMatchConstraints=resources("secrets", namespaceSelector={"matchLabels": {"tier": "gold"}}))
    gone = {NamespaceRead: Reply(failure=LookupFailure.NOT_FOUND)}
    assert Writes(policy, stored=SECRETS, replies=gone).changed(TRIGGER) == {}


def test_a_map_that_an_expression_builds_only_names_a_target():
    named = "{'apiVersion': dyn('v1'), 'kind': dyn('Secret'), 'metadata': dyn({'namespace': 'other', 'name': 'db'})}"
    spec = {"targetMatchConstraints": {"expression": named}}
    assert Writes(existing(**spec), stored=SECRETS).changed(TRIGGER)["other/db"]["data"] == {"a": "old"}
    assert "its own namespace" in Writes(existing("team", **spec), stored=SECRETS).outcome(TRIGGER).message
