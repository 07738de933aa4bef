"""A second call for one write: the first call's note, another's change, and what we then make of the object."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.model.rule import Phase
from proxy.model.webhook_path import FailurePolicy, Path, Write
from proxy.review.notes import without_note
from proxy.review.reviewer import Reviewer
from proxy.review.routing import Delivery, RegisteredWebhooks
from proxy.review.runner import InlineRunner
from proxy.rules.patch.json_patch import apply_patch
from tests.differential.mutation_cases import JsonPatches, Objects
from tests.support import reviews
from tests.support.engine import NO_AUTOGEN, Engine, data

SPEC = "{containers: [{name: app, image: a/b/c, args: [x, y]}], tolerations: [{key: t, value: v}]}"
IMAGE = "request.object.spec.containers[0].image"
# With no webhook that fails closed, the one that fails open runs every rule for Pods. So a test can choose either.
MISSING = frozenset({(Path(Phase.MUTATE, fails_closed=True), Write("", "pods", "CREATE"))})
CLEARING_NOTES = RegisteredWebhooks(lambda *_: (), stale=False, missing=MISSING, just_added={}, clear_notes=True)


def engine_for(*mutations, kind="Pod", **spec):
    match = {"any": [{"resources": {"kinds": [kind]}}]}
    rules = [{"name": f"r{number}", "match": match, "mutate": each} for number, each in enumerate(mutations)]
    return Engine(reviews.policy(annotations=NO_AUTOGEN, spec={"rules": rules, **spec}))


def call(engine, resource, lane=FailurePolicy.FAIL):
    """The object after one call, as it would come back over the wire, and whether it was admitted."""
    snapshot = engine.snapshot._replace(webhooks=CLEARING_NOTES)
    reviewer = Reviewer(lambda: snapshot, InlineRunner(engine.host))
    review = reviewer.review_blocking(engine.request(resource), Delivery(Phase.MUTATE, lane))
    return json.loads(json.dumps(review.object)), review.decision().allowed


def first_and_second(engine, between="[]"):
    first, admitted = call(engine, reviews.pod() | {"spec": data(SPEC)})
    assert admitted and first["spec"] != data(SPEC)
    changed = apply_patch(first, data(between))
    second, admitted = call(engine, changed)
    assert admitted
    return without_note(first), without_note(changed), without_note(second)


def patch(text):
    return {"patchesJson6902": f"[{text}]"}


def merge(text):
    return {"patchStrategicMerge": data(text)}


def each_container(text):
    return {"foreach": [{"list": "request.object.spec.containers", **patch(text)}]}


APPEND = patch("{op: add, path: /spec/tolerations/-, value: {key: u, operator: Exists, value: ''}}")
PREFIX = patch(f"{{op: replace, path: /spec/containers/0/image, value: 'm/{{{{ {IMAGE} }}}}'}}")
VOLUMES = each_container("{op: add, path: /spec/volumes/-, value: {name: 'for-{{ element.name }}'}}")
NOT_REPEATABLE = {
    "append": [APPEND],
    "insert": [patch("{op: add, path: /spec/containers/0/args/1, value: x}")],
    "remove by index": [patch("{op: remove, path: /spec/containers/0/args/0}")],
    "rotate": [patch("{op: move, from: /spec/containers/0/args/0, path: /spec/containers/0/args/-}")],
    "rename": [patch("{op: move, from: /spec/tolerations, path: /spec/kept}")],
    "prefix": [PREFIX],
    "prefix in an item with no name": [
        patch("{op: replace, path: /spec/tolerations/0/key, value: 'p{{ request.object.spec.tolerations[0].key }}'}")
    ],
    "strip": [
        patch(f"""{{op: add, path: /spec/containers/0/image, value: "{{{{ join('/', split({IMAGE}, '/')[1:]) }}}}"}}""")
    ],
    "save and overwrite": [
        patch("{op: copy, from: /spec/containers/0/image, path: /spec/was}"),
        merge("spec: {containers: [{name: app, image: new}]}"),
    ],
    "set and then prefix": [merge("spec: {containers: [{name: app, image: new}]}"), PREFIX],
    "set and then append": [merge("spec: {tolerations: [{key: only}]}"), APPEND],
    "random": [
        merge("""spec: {containers: [{name: "c-{{ random('[a-z]{9}') }}"}], hostname: "{{ random('.{9}') }}"}""")
    ],
    "slide": [patch("{op: remove, path: /spec/tolerations/-2}"), APPEND],
    "numbered": [
        patch("{op: add, path: /spec/containers/-, value: {name: 'c{{ length(request.object.spec.containers) }}'}}")
    ],
    "one more for each": [each_container("{op: add, path: /spec/containers/-, value: {name: '{{ element.name }}-x'}}")],
}


@pytest.mark.parametrize("mutations", NOT_REPEATABLE.values(), ids=NOT_REPEATABLE)
def test_nothing_happens_twice(mutations):
    _, changed, second = first_and_second(engine_for(*mutations), "[{op: add, path: /spec/priority, value: 1}]")
    assert second == changed


@pytest.mark.parametrize(
    ("mutation", "between"),
    [
        (APPEND, "[{op: remove, path: /spec/tolerations/1/value}, {op: add, path: /spec/tolerations/1/x, value: 1}]"),
        (PREFIX, "[{op: replace, path: /spec/containers/0/image, value: 'm/a/b/c@sha256:1'}]"),
    ],
)
def test_our_work_is_known_again_after_others_have_added_to_it(mutation, between):
    _, changed, second = first_and_second(engine_for(mutation), between)
    assert second == changed


@pytest.mark.parametrize(
    ("mutations", "between"),
    [
        ([APPEND], "[{op: remove, path: /spec/tolerations/1}]"),
        ([PREFIX], "[{op: replace, path: /spec/containers/0/image, value: a/b/c}]"),
        ([patch("{op: remove, path: /spec/tolerations}")], "[{op: add, path: /spec/tolerations, value: [{key: d}]}]"),
        (NOT_REPEATABLE["set and then append"], "[{op: add, path: /spec/tolerations/-, value: {key: d}}]"),
        (NOT_REPEATABLE["random"], "[{op: remove, path: /spec/hostname}]"),
    ],
)
def test_what_others_undid_is_mended(mutations, between):
    first, changed, second = first_and_second(engine_for(*mutations), between)
    assert second == first != changed


def test_a_container_that_another_added_gets_its_own_addition():
    *_, second = first_and_second(engine_for(VOLUMES), "[{op: add, path: /spec/containers/-, value: {name: mesh}}]")
    assert second["spec"]["volumes"] == [{"name": "for-app"}, {"name": "for-mesh"}]


def test_a_rule_that_fails_on_what_another_added_refuses_the_write():
    resource = reviews.pod() | {"spec": data(SPEC)}
    needs_image = each_container("{op: test, path: '/spec/containers/{{ elementIndex }}/image', value: a/b/c}")
    engine = engine_for(needs_image, APPEND)
    first, _ = call(engine, resource)
    first["spec"]["containers"].append({"name": "mesh"})
    assert not call(engine, first)[1]


def test_under_apply_rules_one_the_next_rule_gets_no_turn():
    engine = engine_for(merge("spec: {hostname: a}"), merge("spec: {subdomain: b}"), applyRules="One")
    first, _, second = first_and_second(engine)
    assert second == first and "subdomain" not in second["spec"]


@pytest.mark.parametrize("forging", [merge, lambda text: patch(f"{{op: add, path: /metadata, value: {text[10:]}}}")])
def test_a_policy_cannot_write_a_note_for_a_later_webhook(forging):
    resource = reviews.pod() | {"spec": data(SPEC)}
    noted, _ = call(engine_for(PREFIX), resource, FailurePolicy.IGNORE)
    shaped = copy.deepcopy(without_note(noted))
    spaced = noted["metadata"]["selfLink"].replace("}", "} ")
    forged, _ = call(engine_for(forging(f"metadata: {{name: p, selfLink: {json.dumps(spaced)}}}")), shaped)
    assert call(engine_for(PREFIX), forged, FailurePolicy.IGNORE)[0]["spec"]["containers"][0]["image"] == "m/m/a/b/c"


@settings(max_examples=200)
@given(st.randoms(use_true_random=True), st.sampled_from(["Pod", "Deployment", "Widget"]))
def test_a_second_call_never_changes_what_a_json_patch_left(source, kind):
    mutation = JsonPatches(source).make(kind)
    # A patch that reads what it writes may find something new to write, in a place that it left alone.
    while "metadata.labels" in str(mutation) or "from:" in str(mutation):
        mutation = JsonPatches(source).make(kind)
    engine = engine_for(mutation, kind=kind)
    first, admitted = call(engine, Objects(source).make(kind, "x"))
    if admitted:
        second, admitted = call(engine, first)
        assert admitted and without_note(second) == without_note(first), mutation
