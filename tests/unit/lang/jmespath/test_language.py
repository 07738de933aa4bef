import copy
from random import Random

import jmespath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.lang import codegen
from proxy.lang.jmespath.compiler import compile_expression, compile_query
from proxy.lang.jmespath.errors import ExpressionError, FunctionError, MissingKey
from proxy.model.errors import EvaluationError, LookupFailed
from proxy.values.json import MISSING
from tests.differential import jmespath_cases
from tests.differential.report import same
from tests.support.expressions import query
from tests.support.scopes import lone_scope

DATA = {"a": {"b": 1, "n": None}, "l": [{"x": 1}, {"y": 2}, None, 3], "m": [[1, 2], [3], 4], "s": "text", "t": True}


@pytest.mark.parametrize(
    "expression", ["no", "a.no", "no.x", "no[0]", "l[0].no", "no.[a]", "no.{x: a}", "t && no", "(a.no)", "no.type(@)"]
)
def test_a_plain_path_to_a_missing_key_is_an_error(expression):
    with pytest.raises(MissingKey, match='Unknown key "no" in path'):
        query(expression, DATA)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("no || s", "text"),
        ("t && no || s", "text"),
        ("no.type(@) || s", "text"),
        ("(t && no).type(@) || s", "text"),
        ("a.n.type(@) || s", "null"),
        ("no && t", None),
        ("!no", True),
        ("no == `null`", True),
        ("no | x", None),
        ("a | no", None),
        ("no[]", None),
        ("no[1:]", None),
        ("[no, a.no.x]", [None, None]),
        ("not_null(no, s)", "text"),
        ("a.n.x", None),
        ("s.x", None),
        ("s[0]", None),
        ("l[9].x", None),
        ("l[-4].x", 1),
        ("l[-5]", None),
        ("l[].x", [1]),
        ("l[].type(@)", ["object", "object", "null", "number"]),
        ("l[?!x]", [{"y": 2}, 3]),
        ("m[]", [1, 2, 3, 4]),
        ("m[0][::-1].[@]", [[2], [1]]),
        ("a.*", [1]),
        ("a.*.type(@)", ["number", "null"]),
        ("keys(no)[?@ == 'x']", None),
        ("`0` || s", 0),
        ("`{}` || `[]` || '' || `false` || s", "text"),
        ("t == `1`", False),
        ("t == a.b", False),
        ("`false` == `0`", False),
        ("`[1]` == `[true]`", False),
        ('`{"a": [1.0]}` == `{"a": [1]}`', True),
        ("'a' < 'b'", None),
        ("t > `0`", None),
        ("`9007199254740993` == `9007199254740992`", False),
    ],
)
def test_expression(expression, expected):
    assert same(query(expression, DATA), expected)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("", "empty"),
        ("a.[", "incomplete"),
        ("a b", "at character 3"),
        ("a + b", "at character 3"),
        ("`word`", "not JSON"),
        ("`NaN`", "not JSON"),
        ("a[::0]", "cannot be 0"),
        ("lenght(a)", 'did you mean "length"'),
        ("split(a)", "takes 2 arguments, not 1"),
        ("merge()", "at least 1 argument,"),
        ("sort_by(a, b)", "starts with &"),
        ("length(&a)", "can only be an argument"),
        ('"\\ud800"', "not valid Unicode"),
        pytest.param(f"a[{'9' * 5000}]", "too large", id="long index"),
        pytest.param("(" * 4000 + "a" + ")" * 4000, "nests more than 64", id="brackets"),
        pytest.param("a" + "[]" * 4000, "nests more than 64", id="flattens"),
        pytest.param("a" + ".a" * 6000, "more than 10000 tokens", id="tokens"),
        pytest.param("a" * 2_000_000, "longer than", id="characters"),
    ],
)
def test_refused_when_compiled(expression, cause):
    with pytest.raises(ExpressionError, match=cause):
        compile_query(expression)


def test_long_chains_and_deep_loops_run():
    assert query(" || ".join(["no"] * 1000 + ["s"]), DATA) == "text"
    nested = 1
    for _ in range(40):
        nested = [nested]
    assert query("[*]" * 40, nested) == nested
    assert query("[?" * 40 + "@" + "]" * 40, nested) == nested


def test_no_text_of_the_expression_enters_the_source(monkeypatch):
    sources, original = [], codegen._compiled
    for name in ("_compiled", "_remembered"):
        monkeypatch.setattr(codegen, name, lambda source: sources.append(source) or original(source))
    compile_query("""MARK."MARK"[777][777:].{MARK: sort_by(@, &MARK == 'MARK'), b: `{"MARK": 777}`}""")
    assert sources
    assert not any("MARK" in source or "777" in source for source in sources)


class Variables:
    def __init__(self, **readers):
        self.readers = readers
        self.asked = []

    def check(self, path, use):
        """Any name may be read."""

    def reader(self, path):
        self.asked.append(path)
        if not path:
            return lambda scope: {name: read(scope) for name, read in self.readers.items()}, 0
        return self.readers.get(path[0], lambda _: MISSING), 1


def failing(error):
    def read(_):
        raise error

    return read


def test_variables_are_read_only_when_reached():
    roots = Variables(a=lambda _: {"b": [5]}, unused=failing(AssertionError()))
    assert compile_expression("a.b[0] || unused.x", roots)(lone_scope()) == 5
    assert roots.asked == [("a", "b"), ("unused", "x")]


@pytest.mark.parametrize("error", [LookupFailed("v", "timeout", ""), FunctionError("failed"), MissingKey("inner")])
@pytest.mark.parametrize("expression", ["v || 'x'", "keys(v)[]", "v.type(@) || 'x'", "to_array(v)[?a]"])
def test_the_failure_of_a_variable_is_never_taken_for_null(expression, error):
    with pytest.raises(EvaluationError) as raised:
        compile_expression(expression, Variables(v=failing(error)))(lone_scope())
    assert raised.value.kind == error.kind


def outcome(run):
    try:
        return [run()]
    except EvaluationError as error:
        return error.kind


@settings(max_examples=500)
@given(st.integers(), st.integers(1, 4))
def test_variables_and_data_give_the_same_and_stay_unchanged(seed, depth):
    expression = jmespath_cases.expression(Random(seed), depth)
    data = copy.deepcopy(jmespath_cases.DOCUMENT)
    roots = Variables(**{name: lambda _, value=value: value for name, value in data.items()})
    over_variables = outcome(lambda: compile_expression(expression, roots)(lone_scope(120)))
    assert same(over_variables, outcome(lambda: query(expression, data)))
    assert same(data, jmespath_cases.DOCUMENT)


documents = st.recursive(
    st.none() | st.integers(2, 5) | st.sampled_from(["", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
)
steps = st.sampled_from(
    [".a", ".b", "[]", "[*]", "[-1]", ".*", "[?a]", "[?a == b]", ".[a, b]", ".{a: b}", " || b", " | a"]
)


@settings(max_examples=300)
@given(st.lists(steps, max_size=5), documents)
def test_paths_agree_with_the_reference_interpreter(path, document):
    expression = f"@{''.join(path)} | @"
    assert query(expression, document) == jmespath.search(expression, document)


@settings(max_examples=500)
@given(st.text("ab.[]*?|&!<=(){}:,'`\"@-01 \\", max_size=12))
def test_any_text_compiles_or_is_refused(text):
    try:
        compile_query(text)
    except ExpressionError as error:
        assert str(error)
    else:
        assert outcome(lambda: query(text, DATA))
