"""An update is admitted exactly if the stored object has each of its failures. Plain Python lists the failures here."""

import copy
from collections import Counter
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.documents.fields import Field
from proxy.lang.template.variables import Names
from proxy.model.scope import Runtime, Scope
from proxy.rules.pattern.compiler import compile_pattern_rule
from proxy.rules.pattern.mismatch import leaves
from tests.support.engine import Engine, thing
from tests.support.reviews import deployment, pod, policy

NAMES = st.sampled_from("abc")
FIELDS = {
    "image": st.sampled_from(["good/a:1", "good/b:1", "bad/a:1", "bad/b:1"]),
    "privileged": st.sampled_from([None, False, True]),
    "add": st.lists(st.sampled_from(["CHOWN", "SYS_ADMIN", "NET_ADMIN"]), max_size=2, unique=True),
    "env": st.dictionaries(NAMES, st.sampled_from(["plain", "secret-1", "secret-2"]), max_size=2),
}
CONTAINERS = st.fixed_dictionaries(FIELDS)
PARTS = {
    "containers": st.dictionaries(NAMES, CONTAINERS, min_size=1),
    "volumes": st.dictionaries(NAMES, st.sampled_from([None, "/var/log", "/"]), max_size=2),
    "labels": st.dictionaries(st.sampled_from(["team", "tier", "x/a", "x/b"]), st.sampled_from(["ok", "no", "na"])),
    "groups": st.lists(st.sampled_from([0, 1, 2000]), max_size=3),
}


@st.composite
def updates(draw):
    """A description of a Pod, and the same after a few edits."""
    old = draw(st.fixed_dictionaries(PARTS))
    new = copy.deepcopy(old)
    for _ in range(draw(st.integers(1, 2))):
        containers = new["containers"]
        name = draw(st.sampled_from(sorted(containers)))
        match draw(st.sampled_from([*FIELDS, *PARTS, "copy", "rename", "reverse"])):
            case "copy":
                containers[draw(NAMES)] = copy.deepcopy(containers[name])
            case "rename":
                containers[draw(NAMES)] = containers.pop(name)
            case "reverse":
                new = {key: v[::-1] if type(v) is list else dict(reversed(v.items())) for key, v in new.items()}
            case key if key in FIELDS:
                containers[name][key] = draw(FIELDS[key])
            case key:
                new[key] = draw(PARTS[key])
    return old, new


def written(described):
    containers = []
    for name, each in described["containers"].items():
        context = {} if each["privileged"] is None else {"privileged": each["privileged"]}
        context |= {"capabilities": {"add": each["add"]}} if each["add"] else {}
        env = [{"name": key, "value": value} for key, value in each["env"].items()]
        optional = {key: value for key, value in (("securityContext", context), ("env", env)) if value}
        containers.append({"name": name, "image": each["image"], **optional})
    volumes = [
        {"name": name, **({"hostPath": {"path": path}} if path else {"emptyDir": {}})}
        for name, path in described["volumes"].items()
    ]
    context = {"supplementalGroups": described["groups"]}
    return pod(labels=described["labels"], containers=containers, volumes=volumes, securityContext=context)


def deny(key, operator, value):
    return {"deny": {"conditions": {"all": [{"key": f"{{{{ {key} }}}}", "operator": operator, "value": value}]}}}


def bad_images(it):
    return [(name, each["image"]) for name, each in it["containers"].items() if each["image"].startswith("bad")]


def not_unprivileged(it):
    return [(name, each["privileged"]) for name, each in it["containers"].items() if each["privileged"] is not False]


def host_paths(it):
    return [("volume", name, path) for name, path in it["volumes"].items() if path]


def secrets(it):
    return [
        (c, key, value)
        for c, each in it["containers"].items()
        for key, value in each["env"].items()
        if value != "plain"
    ]


def added(it):
    return [(name, one) for name, each in it["containers"].items() for one in each["add"] if one != "CHOWN"]


def wrong_labels(it):
    required = [(key, it["labels"].get(key)) for key in ("team", "tier")]
    return [each for each in required + [each for each in it["labels"].items() if "/" in each[0]] if each[1] != "ok"]


def privileged(it):
    return [each for each in not_unprivileged(it) if each[1]]


GOOD_IMAGE = {"image": "good/*"}
UNPRIVILEGED = {"securityContext": {"privileged": False}}
EACH_CONTAINER = {"list": "request.object.spec.containers"}
PLAIN_ENV = deny("element.value", "NotEquals", "plain")
RULES = {
    "pattern": (
        {"pattern": {"spec": {"containers": [GOOD_IMAGE | UNPRIVILEGED], "volumes": [{"X(hostPath)": None}]}}},
        lambda it: bad_images(it) + not_unprivileged(it) + host_paths(it),
    ),
    "labels": ({"pattern": {"metadata": {"labels": {"team": "ok", "tier": "ok", "=(x/*)": "ok"}}}}, wrong_labels),
    "scalar list": (
        {"pattern": {"spec": {"securityContext": {"supplementalGroups": ">999"}}}},
        lambda it: [group for group in it["groups"] if group < 1000],
    ),
    "conditional anchor": (
        {"pattern": {"spec": {"containers": [{"(image)": "bad/*", **UNPRIVILEGED}]}}},
        lambda it: [each for each in not_unprivileged(it) if each[0] in dict(bad_images(it))],
    ),
    "anyPattern": (
        {"anyPattern": [{"spec": {"containers": [each]}} for each in (GOOD_IMAGE, UNPRIVILEGED)]},
        lambda it: bad_images(it) and not_unprivileged(it) and bad_images(it) + not_unprivileged(it),
    ),
    "deny": (
        deny("request.object.spec.containers[].securityContext.capabilities.add[]", "AnyNotIn", ["CHOWN"]),
        lambda it: [capability for _, capability in added(it)],
    ),
    "loop with a pattern": ({"foreach": [EACH_CONTAINER | {"pattern": UNPRIVILEGED}]}, not_unprivileged),
    "nested loops": ({"foreach": [EACH_CONTAINER | {"foreach": [{"list": "element.env", **PLAIN_ENV}]}]}, secrets),
    "flattened loop": ({"foreach": [{"list": "request.object.spec.containers[].env[]", **PLAIN_ENV}]}, secrets),
    "podSecurity": ({"podSecurity": {"level": "baseline"}}, lambda it: privileged(it) + added(it) + host_paths(it)),
}


@cache
def engine_for(form):
    return Engine(policy(validate=RULES[form][0]), rule_timeout=60)


@settings(max_examples=300, deadline=None)
@given(updates(), st.sampled_from([lambda resource: resource, deployment]))
def test_an_update_is_admitted_exactly_if_it_brings_no_failure(update, wrapped):
    old, new = (wrapped(written(each)) for each in update)
    for form, (_, failures) in RULES.items():
        before, after = (Counter(failures(each)) for each in update)
        assert engine_for(form).decide(new, "UPDATE", old=old).allowed is (after <= before), form


@pytest.mark.parametrize("form", RULES)
@settings(max_examples=20, deadline=None)
@given(st.fixed_dictionaries(PARTS))
def test_a_change_that_touches_no_failing_place_is_admitted(form, described):
    old = written(described)
    new = copy.deepcopy(old)
    new["metadata"] |= {"labels": {**described["labels"], "new": "label"}, "finalizers": ["example.test/keep"]}
    for container in new["spec"]["containers"]:
        container["args"] = ["--verbose"]
    new["spec"]["containers"].reverse()
    assert engine_for(form).decide(new, "UPDATE", old=old).allowed


def trees(keys, scalars):
    def grown(inner):
        return st.dictionaries(st.sampled_from(keys), inner, max_size=3) | st.lists(inner, max_size=2)

    return st.recursive(st.sampled_from(scalars), grown, max_leaves=8)


@settings(max_examples=200, deadline=None)
@given(
    trees(["a", "b", "(a)", "=(a)", "=(b)", "X(b)", "<(b)"], [1, "*", ">1"]),
    st.lists(trees(["a", "b"], [1, 2, None]), max_size=5),
)
def test_an_exhaustive_match_gives_the_verdict_of_a_plain_one(pattern, values):
    plain, exhaustive = (
        compile_pattern_rule(Field({"spec": pattern}), Names(), None, None, lambda _, found: found, exhaustive=flag)
        for flag in (False, True)
    )
    for value in values:
        scope = Scope(Engine().request(thing(value)), Runtime())
        scope.fuel = 10**9
        first, every = plain(scope), exhaustive(scope)
        assert (first and first.skip) == (every and every.skip)
        if first and not first.skip:
            assert any(each.steps[: len(first.steps)] == first.steps for each in leaves(every))
