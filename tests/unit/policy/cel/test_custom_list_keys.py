"""Apply configurations on custom resources, whose list keys come from their definitions."""

import pytest

from tests.support.cel import mutating, rule_for
from tests.support.installed import crd
from tests.support.offline import command, write

TEXT = {"type": "string"}
ROUTES = {
    "type": "array",
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["name", "zone"],
    "items": {
        "type": "object",
        "required": ["name"],
        "properties": {"name": TEXT, "zone": {**TEXT, "default": "home"}, "via": TEXT},
    },
}
SPEC = {
    "routes": ROUTES,
    "byTeam": {"type": "object", "additionalProperties": ROUTES},
    "tags": {"type": "array", "x-kubernetes-list-type": "set", "items": TEXT},
    "steps": {"type": "array", "items": {"type": "object", "properties": {"name": TEXT}}},
    "selector": {"type": "object", "x-kubernetes-map-type": "atomic", "additionalProperties": TEXT},
}
DEFINITION = crd(
    "example.test",
    "Router",
    "routers",
    schema={"type": "object", "properties": {"spec": {"type": "object", "properties": SPEC}}},
)
EAST, WEST, HOME = ({"name": "a", "zone": zone} for zone in ("east", "west", "home"))


def router(spec):
    return {"apiVersion": "example.test/v1", "kind": "Router", "metadata": {"name": "r"}, "spec": spec}


def configuring(fields):
    match = {"resourceRules": [rule_for("routers", group="example.test")]}
    return mutating(f"Object{{spec: Object.spec{{{fields}}}}}", match=match)


def apply(folder, fields, *resources, flags=()):
    policy, given = write(folder / "policy.yaml", configuring(fields)), write(folder / "given.yaml", *resources)
    return command("apply", policy, "-r", given, "-i", *flags)


def spec_in(done):
    return next(each["spec"] for each in done.documents if each["kind"] == "Router")


@pytest.mark.parametrize("as_context", [False, True])
@pytest.mark.parametrize(
    ("before", "fields", "after"),
    [
        ({"routes": [EAST, WEST]}, f"routes: [{EAST | {'via': 'x'}}]", {"routes": [EAST | {"via": "x"}, WEST]}),
        ({"routes": [EAST]}, f"routes: [{WEST}]", {"routes": [EAST, WEST]}),
        ({"routes": [HOME, WEST]}, "routes: [{'name': 'a', 'via': 'x'}]", {"routes": [HOME | {"via": "x"}, WEST]}),
        ({"byTeam": {"t": [EAST]}}, f"byTeam: {{'t': [{WEST}]}}", {"byTeam": {"t": [EAST, WEST]}}),
        ({"tags": ["a", "b"]}, "tags: ['b', 'c']", {"tags": ["a", "b", "c"]}),
        ({"steps": [{"name": "a"}]}, "steps: [{'name': 'b'}]", {"steps": [{"name": "b"}]}),
        ({"selector": {"a": "b"}}, "selector: {'c': 'd'}", {"selector": {"c": "d"}}),
    ],
)
def test_a_definition_among_the_inputs_says_how_to_merge(tmp_path, before, fields, after, as_context):
    if as_context:
        done = apply(
            tmp_path, fields, router(before), flags=["--context-file", write(tmp_path / "crd.yaml", DEFINITION)]
        )
    else:
        done = apply(tmp_path, fields, DEFINITION, router(before))
    assert spec_in(done) == after


@pytest.mark.parametrize(
    ("routes", "item"),
    [([EAST], WEST), ([EAST, WEST], {"name": "a", "via": "x"}), ([{"zone": "east"}], WEST), ([EAST], {"via": "x"})],
)
def test_an_ambiguous_merge_with_unknown_keys_is_an_error(tmp_path, routes, item):
    done = apply(tmp_path, f"routes: [{item}]", router({"routes": routes}))
    assert done.status and "the merge is ambiguous" in done.out + done.err


def test_a_merge_that_overwrites_nothing_needs_no_keys(tmp_path):
    done = apply(tmp_path, "routes: [{'name': 'a', 'via': 'x'}, {'name': 'b'}]", router({"routes": [EAST]}))
    assert spec_in(done) == {"routes": [EAST | {"via": "x"}, {"name": "b"}]}
