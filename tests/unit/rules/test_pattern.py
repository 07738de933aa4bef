import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.documents.files import parse_yaml
from tests.support.engine import Engine, problems_of, thing
from tests.support.reviews import policy


def engine_for(pattern):
    return Engine(policy(kinds=["Thing"], validate={"pattern": pattern}))


def outcome(pattern, spec):
    return engine_for({"spec": parse_yaml(pattern)}).outcome(thing(parse_yaml(spec)))


@pytest.mark.parametrize(
    ("pattern", "passing", "failing"),
    [
        ("a*", ["a", "abc", ["a1", "a2"], []], ["b", None, {}, ["a", "b"]]),
        ("?*", ["a", 0, False], ["", None]),
        ("*", ["", {}, [], 0], [None]),
        ("!a*", ["b", 1], ["ab", None]),
        ("a | b", ["a", "b"], ["c"]),
        (">1 & <5", [2, 4.5, "3"], [1, 5, "x", True]),
        ("1-5", [1, 5, "2"], [0, 6]),
        ("1!-5", [0, 6], [1, 3]),
        ("-5--1", [-3], [0]),
        ("<=1Gi", ["1024Mi", "1G", 5], ["1025Mi", "2G"]),
        ("128Mi-1Gi", ["512Mi"], ["64Mi"]),
        (">=90s", ["2m", "95s"], ["1m", "20s"]),
        ("!7.2.31-4", ["7.3"], ["7.2.31-4"]),
        ("false", [False, "false"], [True, 0, None]),
        ("10*", [1000000000], [2]),
        (False, [False], [0, "false", None]),
        (1, [1, 1.0, "1"], [True, 2, "a", None]),
        (None, [None, 0, "", False], [1, "a", {}]),
    ],
)
def test_leaves(pattern, passing, failing):
    engine = engine_for({"spec": {"v": pattern}})
    statuses = [engine.status(thing({"v": value})) for value in (*passing, *failing)]
    assert statuses == ["pass"] * len(passing) + ["fail"] * len(failing)


@pytest.mark.parametrize(
    ("pattern", "spec", "status"),
    [
        ("{(a): 1, b: 2}", "{a: 1, b: 2}", "pass"),
        ("{(a): 1, b: 2}", "{a: 1, b: 3}", "fail"),
        ("{(a): 1, b: 2}", "{a: 2, b: 3}", "skip"),
        ("{(a): 1, b: 2}", "{b: 3}", "skip"),
        ("{=(a): 1}", "{}", "pass"),
        ("{=(a): 1}", "{a: null}", "fail"),
        ("{X(a): null}", "{}", "pass"),
        ("{X(a): null}", "{a: null}", "fail"),
        ("{^(l): [{k: 1}]}", "{}", "pass"),
        ("{^(l): [{k: 1}, {k: 2}]}", "{l: [{k: 2}, {k: 3}, {k: 1}]}", "pass"),
        ("{^(l): [{k: 1}, {k: 2}]}", "{l: [{k: 1}]}", "fail"),
        ("{^(l): [{k: 1}]}", "{l: 5}", "fail"),
        ("{^(l): [{k: 1}], b: 2}", "{b: 3}", "fail"),
        ("{l: [{(k): 1, v: 1}]}", "{l: [{k: 2}, {k: 3}]}", "skip"),
        ("{l: [{(k): 1, v: 1}]}", "{l: [{k: 2}, {k: 1, v: 1}]}", "pass"),
        ("{l: [{(k): 1, v: 1}]}", "{l: [{k: 2}, {k: 1, v: 2}]}", "fail"),
        ("{l: [{(k): 1, v: 1}]}", "{l: []}", "pass"),
        ("{a: 1, m: {<(k): 1}}", "{a: 2, m: {k: 2}}", "skip"),
        ("{a: 1, m: {<(k): 1}}", "{a: 2, m: {}}", "fail"),
        ("{=(m): {(k): 1}, =(b): 2, c: 1}", "{m: {k: 2}, c: 2}", "fail"),
        ("{=(m): {<(k): 1}, =(b): 2, c: 1}", "{m: {k: 2}, c: 2}", "skip"),
        ("{l: [[1], [2]]}", "{l: [[1, 1], [2]]}", "pass"),
        ("{l: [[1], [2]]}", "{l: [[1]]}", "fail"),
        ("{a: '$(<./../b)', b: 5}", "{a: 4, b: 5}", "pass"),
        ("{a: '$(./../b)', =(b): x}", "{a: z}", "fail"),
        ("{a: '{{ request.object.spec.b }}'}", "{a: 2, b: '>1'}", "fail"),
        ("{a: '{{ request.object.spec.b }}'}", "{a: {k: [{j: 1}]}, b: {k: [{j: 1}]}}", "pass"),
        ("{a: '{{ request.object.spec.b }}'}", "{a: {k: [{j: 2}]}, b: {k: [{j: 1}]}}", "fail"),
        ("{a: '{{ request.object.spec.b }}'}", "{a: 1}", "error"),
        ("{'{{ request.object.spec.b }}': 1}", "{a: 1, b: a}", "pass"),
        ("{a: 'x-{{ request.object.spec.b }}*'}", "{a: x-12, b: 1}", "pass"),
    ],
)
def test_anchors_and_variables(pattern, spec, status):
    assert outcome(pattern, spec).status == status


def test_the_message_ends_with_the_path():
    found = outcome("{l: [{m: [{k: 1}]}]}", "{l: [{m: []}, {m: [{k: 1}, {k: 2}]}]}")
    assert found.message == "validation error: rule check failed at path /spec/l/1/m/1/k/"


@pytest.mark.parametrize(
    ("key", "labels", "status"),
    [
        ("=(x/*)", {"x/a": "ok", "x/b": "bad"}, "fail"),
        ("=(x/*)", {"x/a": "bad", "x/b": "ok"}, "fail"),
        ("=(x/*)", {"y": "bad"}, "pass"),
        ("x/*", {"y": "ok"}, "fail"),
        ("x/*", {"x/a": "ok"}, "pass"),
        ("X(x/*)", {"x/a": "ok"}, "fail"),
        ("(x/*)", {"x/a": "bad", "x/b": "ok"}, "pass"),
        ("(x/*)", {"x/a": "bad"}, "skip"),
    ],
)
def test_wildcard_keys(key, labels, status):
    assert engine_for({"metadata": {"labels": {key: "ok"}}}).status(thing(labels=labels)) == status


def test_deep_and_wide_patterns_compile():
    deep, wide = 1, {f"k{index}": index for index in range(5000)}
    for _ in range(60):
        deep = {"a": [deep]}
    assert engine_for({"spec": deep}).status(thing(deep)) == "pass"
    assert engine_for({"spec": wide}).outcome(thing({**wide, "k4000": 0})).message.endswith("/spec/k4000/")


def test_policy_text_never_becomes_code():
    key = "'] or __import__('os').abort() #\n"
    assert engine_for({"spec": {key: key}}).status(thing({key: key})) == "pass"


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [({"+(a)": 1}, "only a mutation"), ({"^(a)": 1}, "needs a list"), ({"a": "$(./../b)"}, "points at no value")],
)
def test_mistakes_are_refused_at_load(pattern, cause):
    assert cause in problems_of(policy(validate={"pattern": pattern}))[0]


KEYS = st.sampled_from("abc")
WORDS = st.one_of(st.integers(-9, 9), st.booleans(), st.text("abc", min_size=1, max_size=3))
ANYTHING = st.recursive(
    st.one_of(WORDS, st.none(), st.floats(allow_nan=False, allow_infinity=False), st.text(max_size=4)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)
ANCHORED = st.builds(str.format, st.sampled_from(["{}", "({})", "=({})", "<({})", "X({})"]), KEYS)
PATTERNS = st.recursive(
    WORDS | st.sampled_from(["*", ">1", "!a", "1-3"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ANCHORED, inner, max_size=3),
)


@given(PATTERNS, ANYTHING)
def test_any_object_gets_a_verdict(pattern, spec):
    assert engine_for({"spec": pattern}).status(thing(spec)) in ("pass", "fail", "skip")


@given(PATTERNS, ANYTHING)
def test_a_pattern_from_a_variable_decides_as_a_written_one(pattern, spec):
    context = [{"name": "authors", "variable": {"value": {"p": pattern}}}]
    indirect = Engine(
        policy(kinds=["Thing"], context=context, validate={"pattern": {"spec": {"v": "{{ authors.p }}"}}})
    )
    assert indirect.status(thing({"v": spec})) == engine_for({"spec": {"v": pattern}}).status(thing({"v": spec}))
