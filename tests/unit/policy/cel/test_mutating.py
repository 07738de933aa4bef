import copy

import pytest

from proxy.documents.files import Document
from proxy.policy.cel.bindings import join_bindings
from tests.support.cel import exception, mutating, named, rule_for
from tests.support.engine import Engine, problems_of, thing
from tests.support.reviews import deployment, pod


def mutated(resource, *documents):
    untouched = copy.deepcopy(resource)
    result, decision = Engine(*documents).mutated(resource)
    assert decision.allowed, decision.message
    assert resource == untouched
    return result


def refusal(resource, document):
    return Engine(document).mutated(resource)[1].message


def in_spec(fields):
    return f"Object{{spec: Object.spec{{{fields}}}}}"


def adding(path, value):
    return f"[JSONPatch{{op: 'add', path: {path}, value: {value}}}]"


def test_a_configuration_merges_lists_by_their_keys():
    before = pod(containers=[{"name": "a", "image": "x", "ports": [{"containerPort": 80}]}, {"name": "b"}])
    change = in_spec("containers: [{'name': 'a', 'ports': [{'containerPort': 80, 'protocol': 'TCP'}]}, {'name': 'c'}]")
    assert mutated(before, mutating(change))["spec"]["containers"] == [
        {"name": "a", "image": "x", "ports": [{"containerPort": 80, "protocol": "TCP"}]},
        {"name": "b"},
        {"name": "c"},
    ]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ("containers: null", "cannot remove a field"),
        ("containers: [{'image': 'x'}]", "lacks the key"),
        ("containers: [{'name': 'a'}, {'name': 'a'}]", "same key"),
        ("hostname: quantity('1')", "no JSON form"),
    ],
)
def test_a_configuration_never_loses_data(fields, complaint):
    assert complaint in refusal(pod(tolerations=[{"key": "a"}], nodeSelector={"a": "b"}), mutating(in_spec(fields)))


@pytest.mark.parametrize(("field", "value"), [("tolerations", [{"key": "b"}]), ("nodeSelector", {"b": "c"})])
def test_kyvernos_kinds_replace_what_is_atomic_and_those_of_kubernetes_refuse(field, value):
    before = pod(tolerations=[{"key": "a"}], nodeSelector={"a": "b"})
    policy = mutating(in_spec(f"{field}: {value}"))
    assert mutated(before, policy)["spec"][field] == value
    native = {**policy, "apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": "MutatingAdmissionPolicy"}
    assert (
        "atomic arrays"
        in Engine(join_bindings([Document(native, "test")])[0].value, offline=True).mutated(before)[1].message
    )


@pytest.mark.parametrize(
    ("fields", "held", "added"),
    [
        ("containers: [{'name': 'a', 'ports': [%s]}]", {"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}),
        ("containers: [{'name': 'a', 'volumeMounts': [%s]}]", *({"name": "v", "mountPath": at} for at in "ab")),
        ("topologySpreadConstraints: [%s]", *({"topologyKey": "k", "whenUnsatisfiable": then} for then in "ab")),
    ],
)
def test_items_of_built_in_kinds_differ_by_any_of_their_keys(fields, held, added):
    def after(resource, *items):
        listed = ", ".join(map(str, items))
        return mutated(resource, mutating(in_spec(fields % listed)))

    bare = pod(containers=[{"name": "a"}])
    assert after(after(bare, held), added) == after(bare, held, added)


def test_a_custom_resources_lists_merge_by_name_or_not_at_all():
    match = {"resourceRules": [rule_for("things", group="example.test")]}
    before = thing({"named": [{"name": "a"}], "plain": [1]})
    after = mutated(before, mutating(in_spec("named: [{'name': 'b'}], fresh: [2]"), match=match))
    assert after["spec"] == {"named": [{"name": "a"}, {"name": "b"}], "plain": [1], "fresh": [2]}
    assert "use a JSONPatch" in refusal(before, mutating(in_spec("plain: [2]"), match=match))


def test_the_default_that_newer_crds_fill_in_is_accepted():
    evaluation = {"admission": {"enabled": True}, "skipBackgroundRequests": True}
    assert mutated(pod(), mutating(in_spec("hostname: 'h'"), evaluation=evaluation))["spec"]["hostname"] == "h"


def test_patches_run_in_order():
    policy = mutating(
        adding("'/metadata/labels'", "{}"),
        adding("'/metadata/labels/' + jsonpatch.escapeKey('a/b~')", "string(object.metadata.labels.size())"),
        "[JSONPatch{op: 'replace', path: '/spec/hostname', value: 'h'}]",
        "[JSONPatch{op: 'remove', path: '/spec/hostname'}, JSONPatch{op: 'test', path: '/kind', value: 'Other'}]",
    )
    after = mutated(pod(), policy)
    assert (after["metadata"]["labels"], after["spec"]["hostname"]) == ({"a/b~": "0"}, "h")


def test_an_ignored_error_drops_the_whole_patch():
    steps = in_spec("hostname: 'h'"), adding("'/no/parent'", "1")
    assert "mutations[1]" in refusal(pod(), mutating(*steps))
    assert mutated(pod(), mutating(*steps, failurePolicy="Ignore")) == pod()


def test_conditions_and_exceptions():
    change = in_spec("hostname: 'h'")
    assert mutated(pod(), mutating(change, matchConditions=named(a="false"))) == pod()
    assert mutated(pod(), mutating(change), exception(kind="MutatingPolicy")) == pod()


@pytest.mark.parametrize(("reinvocation", "ttys"), [("Never", [True, None]), ("IfNeeded", [True, True])])
def test_reinvocation(reinvocation, ttys):
    every = in_spec("containers: object.spec.containers.map(c, Object.spec.containers{name: c.name, tty: true})")
    first = mutating(every, name="a", reinvocationPolicy=reinvocation)
    after = mutated(pod(), first, mutating(adding("'/spec/containers/-'", "{'name': 'side'}"), name="b"))
    assert [each.get("tty") for each in after["spec"]["containers"]] == ttys


@pytest.mark.parametrize(
    "expression",
    [
        in_spec("hostname: variables.first"),
        adding("'/spec/hostname'", "object.spec.containers[0].name"),
    ],
)
def test_autogen(expression):
    after = mutated(deployment(pod()), mutating(expression, variables=named(first="object.spec.containers[0].name")))
    assert after == deployment(pod(hostname="app"))


def test_autogen_leaves_a_patch_that_knows_about_templates():
    path = "has(object.spec.template) ? '/spec/template/spec/hostname' : '/spec/hostname'"
    assert mutated(deployment(pod()), mutating(adding(path, "'h'"))) == deployment(pod(hostname="h"))


def test_only_a_policy_without_targets_also_mutates_at_admission():
    document = mutating(in_spec("hostname: 'h'"), evaluation={"mutateExisting": {"enabled": True}})
    assert Engine(document).mutated(pod())[0] == pod(hostname="h")
    targeted = mutating(in_spec("hostname: 'h'"), targetMatchConstraints={"resourceRules": [rule_for("secrets")]})
    assert "it needs evaluation.mutateExisting.enabled" in problems_of(targeted)[0]
    assert Engine(targeted, broken=True).mutated(pod())[0] == pod()


@pytest.mark.parametrize("fetching", ["0", "(has(resource.Get('v1', 'configmaps', 'a', 'b').data) || true ? 0 : 0)"])
def test_variables_see_earlier_mutations(fetching):
    policy = mutating(
        adding("'/spec/containers/0'", "{'name': 'first'}"),
        adding("'/spec/containers/' + variables.app + '/tty'", "true"),
        variables=named(app=f"string(object.spec.containers.map(c, c.name).indexOf('app') + {fetching})"),
        matchConditions=named(found="variables.app != '-1'"),
    )
    assert [each.get("tty") for each in mutated(pod(), policy)["spec"]["containers"]] == [None, True]


def test_a_whole_double_is_written_as_an_integer():
    spec = mutated(pod(), mutating(in_spec("priority: json.unmarshal('5'), weight: 0.5, huge: 1e30")))["spec"]
    assert [repr(spec[key]) for key in ("priority", "weight", "huge")] == ["5", "0.5", "1e+30"]


def test_patches_are_read_as_the_api_server_reads_them():
    patch = (
        "[JSONPatch{op: 'remove', path: '/spec/containers/-1'}, JSONPatch{op: 'replace', path: '/spec/1', value: 2}]"
    )
    after = mutated(pod(containers=[{"name": "a"}, {"name": "b"}]), mutating(patch))
    assert after["spec"] == {"containers": [{"name": "a"}], "1": 2}


def test_no_mutations_change_nothing():
    assert mutated(pod(), mutating()) == pod()


def test_a_mutation_has_one_expression():
    document = mutating(in_spec("hostname: 'h'"))
    document["spec"]["mutations"][0]["jsonPatch"] = {"expression": "[]"}
    assert problems_of(document) == [
        "spec.mutations[0].jsonPatch: it would never run, as patchType is ApplyConfiguration"
    ]
