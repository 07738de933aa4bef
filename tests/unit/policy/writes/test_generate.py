"""Classic `generate`."""

import pytest

from proxy.model.lookup import HOLE, ApiCall, LookupFailure, Reply, ResourceOfKind
from proxy.model.rule import Phase
from proxy.model.writes import NOTHING_WANTED, KindUse
from proxy.policy.classic.edits import edit_problems, edit_warnings
from tests.support.engine import problems_of
from tests.support.offline import exception
from tests.support.writes import Writes, classic, stored

TRIGGER = stored("ConfigMap", "team/trigger", {"size": "3", "list": "a,b"})
SOURCE = stored("Secret", "shared/pull", {"token": "MARKER"}, uid="u1", resourceVersion="7")
CLONE = {"namespace": "shared", "name": "pull"}
READS_SECRET = [{"name": "pull", "apiCall": {"urlPath": "/api/v1/namespaces/shared/secrets/pull"}}]


def generate(kind="ConfigMap", **fields):
    identity = {"apiVersion": "v1", "kind": kind, "namespace": "{{ request.namespace }}", "name": "made"}
    return {"generate": identity | fields}


def test_data_is_rendered_under_the_rules_identity():
    labels = {"generate.kyverno.io/policy-name": "other", "a": "b"}
    forged = {"name": "x", "namespace": "kube-system", "uid": "u", "labels": labels}
    content = {"kind": "Secret", "metadata": forged, "data": {"size": "{{ request.object.data.size }}"}}
    made = Writes(classic(generate(data=content))).objects(TRIGGER)
    assert made == [stored("ConfigMap", "team/made", {"size": "3"}, labels={"a": "b"})]


def test_admission_never_meets_the_rule():
    engine = Writes(classic(generate()))
    assert engine.bundle.policies[0].rules == []
    assert engine.review(engine.request(TRIGGER), Phase.VALIDATE).skipped


def test_a_clone_is_read_live_and_loses_what_belongs_to_its_source():
    source = stored("ConfigMap", "shared/pull", {"a": "b"}, uid="u1", ownerReferences=[{"name": "o"}]) | {"status": {}}
    engine = Writes(classic(generate(clone=CLONE)), stored=[source])
    (copy,) = engine.outcome(TRIGGER).wanted.objects
    assert (copy.value, copy.source.uid) == (stored("ConfigMap", "team/made", {"a": "b"}), "u1")
    assert [call.max_age for call in engine.host.calls] == [0]


def test_nothing_is_cloned_onto_itself():
    engine = Writes(classic(generate("Secret", namespace="shared", name="pull", clone=CLONE)), stored=[SOURCE])
    assert engine.objects(TRIGGER) == []


def test_a_missing_source_is_an_answer():
    outcome = Writes(classic(generate("Secret", clone=CLONE))).outcome(TRIGGER)
    assert (outcome.status, outcome.wanted.objects, outcome.wanted.missing[0].name) == ("skip", (), "pull")


@pytest.mark.parametrize(
    "replies",
    [
        {ApiCall: Reply(failure=LookupFailure.FORBIDDEN)},
        {ApiCall: Reply(failure=LookupFailure.UNAVAILABLE)},
        {ResourceOfKind: Reply(failure=LookupFailure.NOT_FOUND)},
    ],
)
def test_a_source_that_cannot_be_read_is_no_answer(replies):
    outcome = Writes(classic(generate("Secret", clone=CLONE)), replies=replies).outcome(TRIGGER)
    assert (outcome.status, outcome.wanted) == ("error", None)


def test_clone_list_copies_what_its_selector_chooses():
    selector = {"matchExpressions": [{"key": "share", "operator": "In", "values": ["yes"]}]}
    listing = {"namespace": "shared", "kinds": ["v1/Secret", "ConfigMap"], "selector": selector}
    chosen = [stored(kind, "shared/a", labels={"share": "yes"}) for kind in ("Secret", "ConfigMap")]
    others = [SOURCE, stored("Secret", "elsewhere/b", labels={"share": "yes"})]
    engine = Writes(classic({"generate": {"namespace": "team", "cloneList": listing}}), stored=chosen + others)
    assert engine.objects(TRIGGER) == [stored(each["kind"], "team/a", labels={"share": "yes"}) for each in chosen]


def looping(**fields):
    entry = {"list": "split(request.object.data.list, ',')", **generate(**fields)["generate"]}
    return classic({"generate": {"foreach": [entry]}})


def test_foreach():
    skips_a = {"all": [{"key": "{{ element }}", "operator": "NotEquals", "value": "a"}]}
    made = Writes(looping(name="{{ element }}-{{ elementIndex }}", preconditions=skips_a)).objects(TRIGGER)
    assert made == [stored("ConfigMap", "team/b-1")]


def test_a_number_in_a_label_or_an_annotation_becomes_text():
    entries = {"index": "{{ elementIndex }}"}
    policy = looping(name="{{ element }}", data={"metadata": {"labels": entries, "annotations": entries}})
    assert Writes(policy).objects(TRIGGER)[1] == stored(
        "ConfigMap", "team/b", labels={"index": "1"}, annotations={"index": "1"}
    )


def test_two_objects_of_one_name_are_an_error():
    assert "two different objects" in Writes(looping(data={"data": {"a": "{{ element }}"}})).outcome(TRIGGER).message


def test_false_preconditions_want_nothing_and_an_exception_has_no_say():
    never = {"preconditions": {"all": [{"key": 1, "operator": "Equals", "value": 2}]}}
    assert Writes(classic(generate() | never)).outcome(TRIGGER).wanted == NOTHING_WANTED
    excuse = exception("p", "r", "trigger")
    excuse["spec"]["match"] = {"any": [{"resources": {"kinds": ["ConfigMap"]}}]}
    outcome = Writes(classic(generate()), excuse).outcome(TRIGGER)
    assert (outcome.status, outcome.wanted) == ("skip", None)


def test_a_rule_with_a_mistake_stays_as_an_error():
    engine = Writes(classic(generate(synchronize=True, dat={})), broken=True)
    assert (engine.outcome(TRIGGER).status, engine.facts.orphans, engine.facts.synchronize) == ("error", True, False)


def test_only_a_filter_that_lists_delete_matches_one():
    filters = [{"resources": {"kinds": ["Secret"], "operations": ["DELETE"]}}, {"resources": {"kinds": ["ConfigMap"]}}]
    engine = Writes(classic(generate() | {"match": {"any": filters}}))
    assert engine.outcome(SOURCE, "DELETE").status == "pass"
    assert engine.outcome(TRIGGER, "DELETE") is None
    assert engine.outcome(TRIGGER).status == "pass"


def test_a_secret_enters_only_a_secret_unless_it_is_revealed():
    def outcome(kind, annotations=None, **fields):
        rule = generate(kind, **(fields or {"data": {"data": "{{ pull.data }}"}})) | {"context": READS_SECRET}
        return Writes(classic(rule, annotations=annotations), stored=[SOURCE]).outcome(TRIGGER)

    assert outcome("Secret").wanted.objects[0].value["data"] == {"token": "MARKER"}
    assert outcome("ConfigMap", {"admission-proxy/reveal": "pull"}).status == "pass"
    for refused in (outcome("ConfigMap"), outcome("Secret", name="{{ pull.data.token }}")):
        assert (refused.status, refused.wanted) == ("error", None)
        assert "reveal" in refused.message


def test_an_error_does_not_quote_a_secret_that_is_the_trigger():
    rule = generate(data={"data": {"a": "{{ add(request.object.data.token, `1`) }}"}})
    rule["match"] = {"resources": {"kinds": ["Secret", "ConfigMap"]}}
    engine = Writes(classic(rule))
    assert "[redacted]" not in engine.outcome(SOURCE | {"kind": "ConfigMap"}).message
    assert "[redacted]" in engine.outcome(SOURCE).message


def test_a_tenant_cannot_read_a_kind_that_it_may_not_write():
    policy = classic(generate("Secret", namespace="team", clone=CLONE | {"namespace": "team"}), "team")
    own = stored("Secret", "team/pull")
    engine = Writes(policy, stored=[own], tenant_writes=("ConfigMap",))
    assert "--tenant-writes" in engine.outcome(TRIGGER).message
    assert engine.host.calls == []
    assert Writes(policy, stored=[own], tenant_writes=("v1/Secret",)).objects(TRIGGER) == [
        stored("Secret", "team/made")
    ]


def test_a_tenants_variable_cannot_choose_a_kind_with_no_namespace():
    policy = classic(generate("{{ request.object.data.kind }}", namespace="team"), "team")
    outcome = Writes(policy).outcome(stored("ConfigMap", "team/t", {"kind": "Namespace"}))
    assert "only namespaced objects in its own namespace" in outcome.message


@pytest.mark.parametrize(
    ("rule", "namespace", "cause"),
    [
        (generate(), "team", "this names a variable"),
        (generate(namespace="other"), "team", 'this names "other"'),
        (generate(namespace="team", clone=CLONE), "team", "clone.namespace: a namespaced policy must name its own"),
        (generate("Namespace", namespace="team"), "team", "cannot reach Namespace"),
        (generate(namespace=None), "", "ConfigMap has a namespace"),
        (generate("Namespace"), "", "Namespace has no namespace"),
        (generate(data={"a": 1}, clone=CLONE), "", "only one of"),
        (generate(data={"data": {"+(a)": "b"}}), "", "anchors mean nothing"),
        (generate(data="text"), "", "expected a map"),
        (generate(cloneList={"kinds": ["Secret"]}), "", "the kind and the name of its source"),
        ({"generate": {"cloneList": {"kinds": ["*"]}}}, "", "no wildcard"),
        (generate(foreach=[{"list": "a"}]), "", "belongs in each entry"),
        (generate(synchronize="yes"), "", "expected a boolean"),
    ],
)
def test_mistakes_are_named(rule, namespace, cause):
    (problem,) = problems_of(classic(rule, namespace))
    assert cause in problem


def test_a_sidecar_refuses_the_rule():
    assert "writes no objects" in problems_of(classic(generate()), sidecar_namespace="team")[0]


def test_copies_outlive_their_rule_unless_it_says_otherwise():
    rules = generate(), generate(clone=CLONE), generate(clone=CLONE, orphanDownstreamOnPolicyDelete=False)
    assert [Writes(classic(rule)).facts.orphans for rule in rules] == [False, True, False]


def test_facts():
    facts = Writes(classic(generate("Secret", clone=CLONE, synchronize=True), generateExisting=True)).facts
    assert (facts.written, facts.cloned) == ((KindUse("v1", "Secret", HOLE),), (KindUse("v1", "Secret", "shared"),))
    assert (facts.on_existing, facts.follows_trigger, facts.needs_requester) == (True, True, False)
    listed = {"match": {"resources": {"kinds": ["ConfigMap"], "operations": ["CREATE"]}}}
    rule = generate(name="{{ request.userInfo.username }}", generateExisting=False, synchronize=True) | listed
    facts = Writes(classic(rule, generateExisting=True)).facts
    assert (facts.on_existing, facts.follows_trigger, facts.needs_requester) == (False, False, True)
    assert not Writes(classic(generate(name="{{ request.object.spec.serviceAccountName }}"))).facts.needs_requester


@pytest.mark.parametrize("edit", [{"name": "other"}, {"exclude": {"resources": {"names": ["a"]}}}])
def test_an_edit_that_would_delete_synchronized_objects_is_refused(edit):
    synchronized, loose = generate(synchronize=True), generate()
    assert "turn synchronize off" in next(edit_problems(classic(synchronized), classic(synchronized | edit))).message
    assert not list(edit_problems(classic(loose), classic(loose | edit)))


def test_other_edits_are_allowed_and_a_new_destination_warns():
    old = classic(generate(synchronize=True) | {"exclude": {"resources": {}}})
    new_data, new_name = (
        classic(generate(synchronize=True, data={"a": 1})),
        classic(generate(synchronize=True, name="b")),
    )
    for new in (new_data, new_name, old | {"spec": {"rules": []}}):
        assert not list(edit_problems(old, new))
    assert (len(edit_warnings(old, new_data)), len(edit_warnings(old, new_name))) == (0, 1)
