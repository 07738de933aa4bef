"""GeneratingPolicy, with expressions and with templates."""

import pytest

from proxy.model.lookup import HOLE, ApiCall, Reply
from proxy.model.writes import KindUse
from tests.support.engine import problems_of
from tests.support.writes import Writes, cel, stored

TRIGGER = stored("ConfigMap", "team/trigger", {"text": "a\n---\nkind: Secret"}, labels={"app": "web"})
SOURCE = stored("Secret", "shared/pull", {"token": "MARKER"}, uid="u1")
GETS = "resource.Get('v1', 'secrets', 'shared', 'pull')"
HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: made, namespace: team}\n"


def built(kind="ConfigMap", content="{'a': 'b'}"):
    identity = f"'apiVersion': dyn('v1'), 'kind': dyn('{kind}'), 'metadata': dyn({{'name': 'made'}})"
    return f"{{{identity}, 'data': dyn({content})}}"


def applying(expression, namespace="", **spec):
    return cel("GeneratingPolicy", {"generate": [{"expression": expression}], **spec}, namespace)


def templated(value, interpolate="cel", namespace=""):
    return cel(
        "GeneratingPolicy", {"generate": [{"template": {"value": value, "interpolate": interpolate}}]}, namespace
    )


def test_each_call_adds_its_objects():
    engine = Writes(applying(f"['a', 'b'].all(each, generator.Apply(each, [{built()}]))"))
    assert engine.objects(TRIGGER) == [stored("ConfigMap", f"{each}/made", {"a": "b"}) for each in "ab"]
    assert engine.facts.written == (KindUse("v1", "ConfigMap", HOLE),)


def test_a_fetched_object_is_a_clone():
    policy = applying("generator.Apply('team', [variables.source])", variables=[{"name": "source", "expression": GETS}])
    engine = Writes(policy, stored=[SOURCE])
    (copy,) = engine.outcome(TRIGGER).wanted.objects
    assert (copy.value, copy.source.uid) == (stored("Secret", "team/pull", {"token": "MARKER"}), "u1")
    assert engine.facts.cloned == (KindUse("v1", "secrets", "shared"),)
    outcome = Writes(policy).outcome(TRIGGER)
    assert (outcome.status, outcome.wanted.missing[0].name) == ("error", "pull")


def test_the_items_of_a_list_get_their_type_and_are_read_live():
    listed = Reply({"kind": "ConfigMapList", "items": [{"metadata": {"name": "a", "namespace": "shared"}}]})
    policy = applying("generator.Apply('team', [resource.List('v1', 'configmaps', 'shared')])")
    engine = Writes(policy, stored=[TRIGGER], replies={ApiCall: listed})
    assert engine.objects(TRIGGER) == [stored("ConfigMap", "team/a")]
    assert engine.host.calls[0].max_age == 0


@pytest.mark.parametrize(("kind", "status"), [("Secret", "pass"), ("ConfigMap", "error")])
def test_a_secret_enters_only_a_secret(kind, status):
    by_expression = applying(f"generator.Apply('team', [{built(kind, f'{GETS}.data')}])")
    by_template = templated(HEAD.replace("ConfigMap", kind) + f"data: (( {GETS}.data ))")
    for policy in (by_expression, by_template):
        outcome = Writes(policy, stored=[SOURCE]).outcome(TRIGGER)
        assert (outcome.status, "MARKER" in outcome.message) == (status, False)


@pytest.mark.parametrize(
    "policy",
    [
        applying(f"generator.Apply('other', [{built()}])", "team"),
        applying(f"generator.Apply('team', [{built('Namespace')}])", "team"),
        applying(f"generator.Apply('', [{built()}])", "team"),
        templated(HEAD.replace("team", "other"), namespace="team"),
    ],
)
def test_a_tenant_stays_in_its_namespace(policy):
    outcome = Writes(policy).outcome(TRIGGER)
    assert (outcome.status, outcome.wanted) == ("error", None)
    assert "its own namespace" in outcome.message


def test_a_tenant_may_leave_out_its_namespace():
    made = Writes(applying(f"generator.apply([{built()}])", "team")).objects(TRIGGER)
    assert made == [stored("ConfigMap", "team/made", {"a": "b"})]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("(( object.metadata.labels ))", {"app": "web"}),
        ("(( 1 + 1 ))", 2),
        ("n-(( size(('a')) ))-(( true ))", "n-1-true"),
        ("(( '))' ))", "))"),
        (r"\(( text ))", "(( text ))"),
        ("x(( object.data.text ))", "xa\n---\nkind: Secret"),
    ],
)
def test_placeholders(written, value):
    (made,) = Writes(templated(f"{HEAD}value: {written}")).objects(TRIGGER)
    assert made["value"] == value


def test_a_template_is_plain_unless_it_asks():
    assert Writes(templated(f"{HEAD}value: (( a ))", "none")).objects(TRIGGER)[0]["value"] == "(( a ))"


def test_a_name_may_be_left_to_the_writer():
    (made,) = Writes(templated(HEAD.replace("name: made", "generateName: made-"))).objects(TRIGGER)
    assert made["metadata"] == {"namespace": "team", "generateName": "made-"}


def test_a_map_does_not_fit_inside_text():
    assert "must give a scalar" in Writes(templated(f"{HEAD}a: x(( object.data ))")).outcome(TRIGGER).message


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (templated(f"{HEAD}a: (( object"), "does not close"),
        (templated(f"{HEAD}a: (( ))"), "is empty"),
        (templated(f"{HEAD}a: (( objekt ))"), "undeclared reference"),
        (templated(f"{HEAD}(( 'a' )): b"), "a key cannot hold"),
        (templated("- a"), "must be a map"),
        (templated("# nothing"), "holds no document"),
        (templated("a: [b"), "the template"),
        (applying("generator.Apply([])"), "no overload"),
        (cel("GeneratingPolicy", {"generate": [{}]}), "exactly one of"),
        (
            cel("ValidatingPolicy", {"validations": [{"expression": "generator.Apply('a', [])"}]}),
            "only a GeneratingPolicy",
        ),
    ],
)
def test_mistakes_are_named(policy, cause):
    (problem,) = problems_of(policy)
    assert cause in problem
