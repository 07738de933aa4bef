"""What rules see of values, user info and context files."""

import json

import pytest

from proxy.offline.mock_inputs import nested
from proxy.offline.static_discovery import StaticDiscovery
from tests.support.offline import command, needs_team, pod, policy, rule, says, write

SETTINGS = [{"name": "cm", "configMap": {"name": "settings", "namespace": "default"}}]


def results(rules, resources, *flags, values=None, more=(), annotations=None):
    write("p.yaml", policy("p", *rules, annotations=annotations), *more)
    flags += ("-f", write("v.yaml", values)) if values else ()
    done = command("apply", "p.yaml", "-r", write("r.yaml", *resources), "-p", "--output-format", "json", *flags)
    assert "Error" not in done.err
    return json.loads(done.out)["results"]


def messages(*arguments, **options):
    return [each["message"] for each in results(*arguments, **options)]


def words(*arguments, **options):
    return [(each["resources"][0]["name"], each["result"]) for each in results(*arguments, **options)]


def test_dotted_names():
    given = {"a": {"b": 1}}
    assert nested({"x": given, "x.a.c": 2, 'y."k.io/v"': 3}) == {"x": {"a": {"b": 1, "c": 2}}, "y": {"k.io/v": 3}}
    assert given == {"a": {"b": 1}}


def test_the_request():
    shown = says("{{ request.operation }} {{ request.namespace }} {{ request.name }} {{ request.resource.resource }}")
    assert messages([shown], [pod("a")]) == ["CREATE default a pods"]


def test_the_nearest_value_wins():
    shown = says("{{ cm.data.a }} {{ cm.data.b }} {{ cm.data.c }} {{ cm.data.d }}", context=SETTINGS)
    own = {
        "name": "p",
        "resources": [{"name": "one", "values": {f"cm.data.{key}": "resource" for key in "bcd"}}],
        "rules": [{"name": "says", "values": {"cm": {"data": {"d": "rule"}}}}],
    }
    values = {"globalValues": {f"cm.data.{key}": "global" for key in "abcd"}, "policies": [own]}
    assert messages([shown], [pod("one"), pod("two")], "-s", "cm.data.c=x,y", values=values) == [
        "global resource x,y rule",
        "global global x,y rule",
    ]


def test_values_for_one_rule_do_not_reach_the_next():
    first, second = says("{{ request.namespace }}"), {**says("{{ request.namespace }}"), "name": "next"}
    values = {"policies": [{"name": "p", "rules": [{"name": "says", "values": {"request.namespace": "given"}}]}]}
    assert messages([first, second], [pod("a")], values=values) == ["given", "default"]


def test_a_lookup_with_no_value_is_an_absent_variable():
    assert messages([says("{{ cm.data.a || 'none' }}", context=SETTINGS)], [pod("a")]) == ["none"]
    needs = rule("r", context=SETTINGS, validate={"pattern": {"metadata": {"name": "{{ cm.data.a }}"}}})
    assert words([needs], [pod("a")]) == [("a", "error")]


def test_update_has_an_old_object():
    shown = says("{{ request.oldObject.metadata.labels }} {{ request.object.metadata.labels }}")
    values = {"globalValues": {"request.operation": "UPDATE", "request.oldObject.metadata.labels.a": "old"}}
    assert messages([shown], [pod("a", a="new", b="b")], values=values) == ['{"a":"old","b":"b"} {"a":"new","b":"b"}']


def test_the_operation_decides_the_match():
    on_delete = says("{{ request.oldObject.metadata.name }}")
    on_delete["match"]["any"][0]["resources"]["operations"] = ["DELETE"]
    values = {"policies": [{"name": "p", "resources": [{"name": "b", "values": {"request.operation": "DELETE"}}]}]}
    assert messages([on_delete], [pod("a"), pod("b")], values=values) == ["b"]


def test_values_for_each_element():
    each = {
        "list": "request.object.spec.containers",
        "context": SETTINGS,
        "pattern": {"name": "{{ cm.data.name }}"},
    }
    two = {**pod("a"), "spec": {"containers": [{"name": "x"}, {"name": "y"}]}}
    for names, word in ((["x", "y"], "pass"), (["x", "x"], "fail")):
        values = {"policies": [{"name": "p", "rules": [{"name": "r", "foreachValues": {"cm.data.name": names}}]}]}
        assert words([rule("r", validate={"foreach": [each]})], [two], values=values) == [("a", word)]


@pytest.mark.parametrize(
    "values",
    [
        {"namespaceSelector": [{"name": "live", "labels": {"strict": True}}]},
        {"namespaces": [{"metadata": {"name": "live", "labels": {"strict": "true"}}}]},
    ],
)
def test_namespace_labels(values):
    selective = needs_team()
    selective["match"]["any"][0]["resources"]["namespaceSelector"] = {"matchLabels": {"strict": "true"}}
    assert words([selective], [pod("a", "live"), pod("b", "other")], values=values) == [("a", "fail")]


def test_user_info():
    for_admins = says("{{ serviceAccountName }} {{ request.clusterRoles }}")
    for_admins["match"]["any"][0]["clusterRoles"] = ["admin"]
    user = {"userInfo": {"username": "system:serviceaccount:ci:builder"}}
    admin = write("u.yaml", {**user, "clusterRoles": ["admin"]})
    assert messages([for_admins], [pod("a")], "-u", admin) == ['builder ["admin"]']
    assert messages([for_admins], [pod("a")], "-u", write("u.yaml", user)) == []


def test_subresources():
    scale = {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}}
    entry = {
        "subresource": {"name": "deployments/scale", "group": "autoscaling", "version": "v1", "kind": "Scale"},
        "parentResource": {"name": "deployments", "group": "apps", "version": "v1", "kind": "Deployment"},
    }
    shown = says("{{ request.subResource }}", "Deployment/scale")
    assert messages([shown], [scale], values={"subresources": [entry]}) == ["scale"]
    assert messages([shown], [scale]) == []


def test_lookups_read_the_context_file():
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"a": "given"}}
    objects = [settings, pod("x", "one", app="a"), pod("y", "one", app="b"), pod("z", "two", app="a")]
    write("c.yaml", {"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Context", "spec": {"resources": objects}})
    paths = {
        "here": "/api/v1/namespaces/one/pods",
        "labelled": "/api/v1/pods?labelSelector=app%3Da",
        "named": "/api/v1/pods?fieldSelector=metadata.name!%3Dx",
    }
    context = [
        *SETTINGS,
        *(
            {"name": name, "apiCall": {"urlPath": url, "jmesPath": "items[].metadata.name"}}
            for name, url in paths.items()
        ),
        {"name": "shared", "globalReference": {"name": "pods", "jmesPath": "length(@)"}},
    ]
    entry = {
        "apiVersion": "kyverno.io/v2",
        "kind": "GlobalContextEntry",
        "metadata": {"name": "pods"},
        "spec": {"kubernetesResource": {"version": "v1", "resource": "pods"}},
    }
    shown = says("{{ cm.data.a }} {{ here }} {{ labelled }} {{ named }} {{ shared }}", context=context)
    reveal = {"admission-proxy/reveal": "cm,here,labelled,named,shared"}
    assert messages([shown], [pod("a")], "--context-file", "c.yaml", more=[entry], annotations=reveal) == [
        'given ["x","y"] ["x","z"] ["y","z"] 3'
    ]


@pytest.mark.parametrize(
    ("kind", "plural"),
    [("Ingress", "ingresses"), ("NetworkPolicy", "networkpolicies"), ("Gateway", "gateways"), ("Redis", "redis")],
)
def test_plurals(kind, plural):
    assert StaticDiscovery({"redis"}).plural("example.com", kind) == plural


@pytest.mark.parametrize(("group", "kind"), [("", "Pod"), ("networking.k8s.io", "Ingress"), ("example.com", "Widget")])
def test_a_singular_in_lower_case_is_no_plural(group, kind):
    assert StaticDiscovery({kind.lower()}).plural(group, kind) != kind.lower()


def test_a_definition_gives_the_plural():
    names = {"kind": "Mouse", "plural": "mice"}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "spec": {"group": "example.com", "names": names},
    }
    mouse = {"apiVersion": "example.com/v1", "kind": "Mouse", "metadata": {"name": "a"}}
    assert words([needs_team(kind="example.com/v1/mice")], [definition, mouse]) == [("a", "fail")]


def test_a_slip_in_a_values_file_is_found():
    write("v.yaml", "kind: Values\npolicies:\n- name: p\n  resorces: []\n")
    done = command("apply", write("p.yaml", policy("p", needs_team())), "-r", write("r.yaml", pod("a")), "-f", "v.yaml")
    assert 'v.yaml:4: policies[0].resorces: unknown field "resorces"; did you mean "resources"?' in done.err
