"""Any value in any place of a test's files gives a result or a clear error."""

import pytest

from proxy.documents.files import dump_yaml
from tests.support.offline import command, needs_team, pod, policy, says, sets_label, write

ODD = [None, "", "\x00/", 1.5, [[]], {"a": {}}]
LOOKUP = [{"name": "cm", "configMap": {"name": "a"}}]
FILES = {
    "kyverno-test.yaml": {
        "kind": "Test",
        "policies": ["p.yaml"],
        "resources": ["r.yaml"],
        "variables": "v.yaml",
        "userinfo": "u.yaml",
        "context": "c.yaml",
        "results": [
            {"policy": "p", "rule": "add", "resources": ["a"], "result": "pass", "patchedResources": "out.yaml"},
            {"policy": "p", "rule": "says", "resourceSpecs": [{"name": "a"}], "result": "fail"},
        ],
        "checks": [{"match": {"rule": {"name": "add"}}, "assert": {"(status)": "pass"}}],
    },
    "r.yaml": {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "b"}},
    "out.yaml": {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "a", "namespace": "b", "labels": {"team": "a"}},
    },
    "v.yaml": {
        "globalValues": {"request": {"operation": "UPDATE", "object": {}, "oldObject": {}, "userInfo": {}}},
        "policies": [
            {"name": "p", "rules": [{"name": "says", "values": {"request": {}}, "foreachValues": {"a": [1]}}]}
        ],
        "namespaces": [{"metadata": {"name": "b", "labels": {"a": "b"}}}],
        "subresources": [
            {"subresource": {"name": "pods/exec", "version": "v1", "kind": "X"}, "parentResource": {"version": "v1"}}
        ],
    },
    "u.yaml": {"userInfo": {"username": "a", "groups": ["b"]}, "roles": ["c"]},
    "c.yaml": {
        "apiVersion": "cli.kyverno.io/v1alpha1",
        "kind": "Context",
        "spec": {"crds": ["r.yaml"], "resources": [pod("c")]},
    },
}


def variants(value):
    yield from ODD
    if isinstance(value, dict):
        yield from ({**value, key: odd} for key, item in value.items() for odd in variants(item))
    elif isinstance(value, list):
        yield from ([*value[:at], odd, *value[at + 1 :]] for at, item in enumerate(value) for odd in variants(item))


@pytest.mark.parametrize("name", FILES)
def test_no_value_gives_a_traceback(name):
    shown = says("{{ cm || '' }} {{ request.object }}", context=LOOKUP)
    write("p.yaml", policy("p", sets_label("add", team="a"), needs_team(), shown))
    for each, value in FILES.items():
        write(each, value)
    assert command("test", ".").last_line == "Test Summary: 3 tests passed and 0 tests failed"
    for odd in variants(FILES[name]):
        write(name, dump_yaml(odd))
        done = command("test", ".", "--detailed-results")
        assert done.last_line.startswith("Test Summary: "), odd
        assert "internal error" not in done.out, odd
