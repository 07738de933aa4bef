from contextlib import suppress
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.library.export import to_json
from proxy.lang.cel.library.standard import FUNCTIONS
from proxy.lang.cel.overloads import dispatch
from proxy.lang.cel.values import INT_MAX, INT_MIN
from proxy.model.errors import Abort, EvaluationError
from proxy.rules.patch.apply_configuration import apply_configuration
from tests.support.cel import evaluate
from tests.support.reviews import pod
from tests.support.scopes import lone_scope

AWKWARD = r"""
0 ; -1 ; 2 ; 9223372036854775807 ; -9223372036854775808 ; 0u ; 18446744073709551615u ; 0.5 ; 1e308 ; 0.0/0.0 ; -1.0/0.0
'' ; 'é' ; '%' ; '%.999f%s' ; '\x00' ; '[' ; '1' ; 'a/' ; '-23:59' ; 'Europe' ; '{"a": 1e999}' ; '1e400' ; b'' ; b'\xff'
true ; null ; [] ; [1, 'a'] ; [[], {}] ; [0.0/0.0, 1.0] ; [null] ; [optional.none()] ; [{'1': 1}] ; {} ; {true: int}
timestamp('0001-01-01T00:00:00Z') ; timestamp('9999-12-31T23:59:59Z') ; duration('-2562047h') ; duration('0s')
optional.none() ; optional.of([]) ; quantity('1e400') ; quantity('-1n') ; semver('18446744073709551615.0.0') ; ip('::')
cidr('0.0.0.0/0') ; url('a:b') ; format.datetime() ; format.qualifiedName() ; image('a') ; int
"""


def test_no_function_fails_in_any_way_but_a_cel_error():
    values = [evaluate(text) for text in AWKWARD.strip().replace("\n", " ; ").split(" ; ")]
    for name, overloads in FUNCTIONS.items():
        for overload in overloads:
            choices = [[value for value in values if kind in (object, type(value))] for kind in overload.parameters]
            assert all(choices), name
            for arguments in product(*choices):
                if name == "@sortBy" and len(arguments[0]) != len(arguments[1]):
                    continue
                scope = lone_scope(60)
                with suppress(EvaluationError, Abort):
                    result = dispatch(scope, name, [overload], *arguments)
                    # The generated code relies on the declared type.
                    assert overload.returns in (object, type(result)), (name, arguments)
                    to_json(scope, result, for_display=True)


WORDS = "d d.a d.l x 1 0u 1.5 'a' b'a' null true ( ) [ ] { } , : ? . .? [? + - * / % == < in && || ! has( size( dyn("
WORDS += " .all(x, .map(x, .optMap(x, .sortBy(x, cel.bind(x, .orValue( .or( Object{ a: r' \\ `"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=12).map(" ".join) | st.text(max_size=20))
def test_any_text_compiles_or_is_refused(text):
    with suppress(CompileError, EvaluationError):
        evaluate(text, {"d": {"a": 1, "l": [1]}})


FORMS = [
    *(f"($ {sign} $)" for sign in ["+", "==", "!=", "<", "in", "&&", "||"]),
    *[
        "$[$]",
        "$[?$]",
        "$.?a",
        "$.a",
        "has($.a)",
        "$.orValue($)",
        "$.or($)",
        "[$, ?$]",
        "{$: $}",
        "(!$)",
        "($ ? $ : $)",
    ],
    *["$.all(x, $)", "$.exists(k, x, $)", "$.map(x, $)", "$.filter(x, $)", "$.optMap(x, $)", "cel.bind(x, $, $)"],
    *["$.optFlatMap(x, $)", "$.sortBy(x, $)", "$.transformMap(k, x, $)", "optional.of($)", "size($)"],
]
LEAVES = ["(1)", "(1.0)", "'a'", "true", "false", "null", "[1]", "['a']", "{'a': 1}", "optional.none()", "x"]


def filled(form, parts):
    return form.replace("{", "{{").replace("}", "}}").replace("$", "{}").format(*parts)


@given(
    st.recursive(
        st.sampled_from(LEAVES).map(lambda leaf: f"@{leaf}#"),
        lambda inner: st.builds(filled, st.sampled_from(FORMS), st.tuples(inner, inner, inner)),
        max_leaves=12,
    )
)
def test_what_the_compiler_knows_of_types_changes_no_result(shape):
    def outcome(text):
        try:
            return repr(to_json(lone_scope(), evaluate(text, {"x": {"a": [True]}}), for_display=True))
        except EvaluationError:
            return "error"

    hidden = shape.replace("@", "dyn(").replace("#", ")")
    with suppress(CompileError):
        assert outcome(shape.replace("@", "").replace("#", "")) == outcome(hidden)


@given(st.lists(st.lists(st.sampled_from(["true", "false", "1 / 0 > 0", "d"]), min_size=1, max_size=3), min_size=1))
def test_errors_pass_through_logic_in_any_order(groups):
    def decide(values, decisive):
        return decisive if decisive in values else None if None in values else not decisive

    truth = {"true": True, "false": False}
    expected = decide([decide([truth.get(each) for each in group], False) for group in groups], True)
    try:
        found = evaluate(" || ".join(["false", *(" && ".join(group) for group in groups)]), {"d": 1})
    except EvaluationError:
        found = None
    assert found is expected


@given(st.integers(INT_MIN, INT_MAX), st.integers(INT_MIN, INT_MAX), st.sampled_from("+-*"))
def test_integers_are_exact_or_overflow(left, right, sign):
    exact = {"+": left + right, "-": left - right, "*": left * right}[sign]
    try:
        assert evaluate(f"a {sign} b", {"a": left, "b": right}) == exact
        assert INT_MIN <= exact <= INT_MAX
    except EvaluationError:
        assert not INT_MIN <= exact <= INT_MAX


NAMES = st.lists(st.sampled_from("abcdef"), unique=True)


@given(NAMES, NAMES)
def test_a_configuration_loses_nothing_and_applies_once(present, wanted):
    before = pod(containers=[{"name": name, "image": "kept"} for name in present])
    configuration = {"spec": {"containers": [{"name": name, "tty": True} for name in wanted]}}
    after = apply_configuration(lone_scope(), before, configuration, (), replaces_atomic=False)
    containers = after["spec"]["containers"]
    assert sorted(each["name"] for each in containers if "image" in each) == sorted(present)
    assert [each["name"] for each in containers if "tty" in each] == wanted
    assert [each["name"] for each in containers if "tty" not in each] == [n for n in present if n not in wanted]
    assert apply_configuration(lone_scope(), after, configuration, (), replaces_atomic=False) is after
