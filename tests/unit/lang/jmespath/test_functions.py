import re
import time
from datetime import datetime
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.lang.jmespath.compiler import compile_query
from proxy.lang.jmespath.errors import ExpressionError, FunctionError, NullArgument
from proxy.lang.jmespath.functions.catalog import FUNCTIONS
from proxy.values.go.format import go_json
from tests.differential import jmespath_cases
from tests.differential.report import same
from tests.support.certificates import sample_pems
from tests.support.expressions import query
from tests.support.scopes import lone_scope

NOON = "'2021-01-02T12:34:56-07:00'"
LATER = "'2021-01-03T00:00:00Z'"
RESULTS = {
    "abs(`-1.5`)": 1.5,
    "avg(`[1, 2]`)": 1.5,
    "avg(`[]`)": None,
    "[ceil(`1.2`), floor(`-1.2`)]": [2, -2],
    "[contains('abc', 'b'), contains('1', `1`), contains(`[1]`, `true`), contains(`[{}]`, `{}`)]": [
        True,
        False,
        False,
        True,
    ],
    "[starts_with('ab', 'a'), ends_with('ab', 'a')]": [True, False],
    "join('-', ['a', 'b'])": "a-b",
    "{a: 'b'} | [keys(@), values(@), length(@)]": [["a"], ["b"], 1],
    "map(&a, `[{}, 1]`)": [None, None],
    "[max(['a', 'b']), min(`[2, 1]`), max(`[]`)]": ["b", 1, None],
    "['bb', 'a', 'cc'] | [max_by(@, &length(@)), min_by(@, &@), sort_by(@, &length(@))]": [
        "bb",
        "a",
        ["a", "bb", "cc"],
    ],
    "merge({a: 'x', b: 'x'}, {b: 'y'})": {"a": "x", "b": "y"},
    "not_null(`null`, `false`)": False,
    "[reverse('ab'), sort(`[2, 1]`), to_array('a'), type(`true`)]": ["ba", [1, 2], ["a"], "boolean"],
    "map(&to_number(@), ['1e3', '1.5', ' 1', '٣', 'inf', '1e999', '0x1p4'])": [1000, 1.5, None, None, None, None, 16],
    """to_string(`{"b": 1.0, "a": "<é"}`)""": '{"a":"\\u003cé","b":1}',
    "[add(`1`, `0.5`), add('1Gi', '512Mi'), add('1h', '30s'), add('0', '1Ki')]": [1.5, "1536Mi", "1h0m30s", "1Ki"],
    "[subtract('1', '250m'), subtract('1s', '2s')]": ["750m", "-1s"],
    "[multiply(`2`, '1.5Gi'), multiply('1h', `0.5`), multiply('5u', `1e-7`)]": ["3Gi", "30m0s", "1n"],
    "[divide('1Gi', '512Mi'), divide('1k', `3`), divide('1h', `4`), divide(`1`, `4`)]": [2, "333", "15m0s", 0.25],
    "[modulo(`-7`, `2`), modulo('5Ki', '2Ki'), modulo('90s', '1m0s')]": [-1, "1Ki", "30s"],
    "[round(`2.5`, `0`), round(`-2.5`, `0`), round(`3.14159`, `2`)]": [3, -3, 3.14],
    "[sum(['1Gi', '1Gi']), sum(`[1, 2]`)]": ["2Gi", 3],
    "[compare('a', 'b'), equal_fold('Σας', 'σΑΣ'), equal_fold('ß', 'ss')]": [-1, True, False],
    "[to_upper('aß'), to_lower('ΣΑΣİ'), to_boolean('TruE')]": ["Aß", "σασi", True],
    "map(&path_canonicalize(@), ['//a/./b/../c/', '/..', '../a/..', 'a/..', ''])": ["/a/c", "/", "..", ".", ""],
    "[pattern_match('1*9', `123456789`), regex_match('^123456789$', `123456789`)]": [True, True],
    "[replace('aaa', 'a', 'b', `2`), replace_all('ab', '', '-')]": ["bba", "-a-b-"],
    "[split('a,,b', ','), split('é😀', '')]": [["a", "", "b"], ["é", "😀"]],
    "[trim('-_a-b_', '_-'), trim_prefix('aab', 'a'), truncate('éab', `2`), truncate('a', `-1`)]": [
        "a-b",
        "ab",
        "éa",
        "",
    ],
    f"[trim('-_a-b_', '{'_-' * 200}'), trim('--', '{'_-' * 200}')]": ["a-b", ""],
    "regex_match('^a$', 'a\n')": False,
    "regex_replace_all('(a)(?P<n>b)', 'ab', '${1}x $1x $n $$ $9')": "ax  b $ ",
    "regex_replace_all('a*', 'éaab', '-')": "-é-b-",
    "regex_replace_all_literal('(a)', 'aba', '$1')": "$1b$1",
    "items({b: 'x', a: 'y'}, 'k', 'v')": [{"k": "a", "v": "y"}, {"k": "b", "v": "x"}],
    "items(['x'], 'k', 'v')": [{"k": 0, "v": "x"}],
    "[label_match({a: 'x'}, {a: 'x', b: 'y'}), label_match({a: `1`}, {a: `true`})]": [True, False],
    "[lookup({a: 'x'}, 'a'), lookup(['x'], `0`), lookup(['x'], `-1`)]": ["x", "x", None],
    "object_from_lists(['a', `1`, `true`], ['x'])": {"a": "x", "1": None, "true": None},
    "[base64_encode('é'), base64_decode('w6\nk='), base64_decode('4oI=')]": ["w6k=", "é", "\U0010fee2\U0010fe82"],
    "map(&truncate(@, `8`), [md5(''), sha1(''), sha256('')])": ["d41d8cd9", "da39a3ee", "e3b0c442"],
    "[parse_json('[1]'), parse_yaml('a: yes')]": [[1], {"a": True}],
    "image_normalize('nginx')": "docker.io/nginx:latest",
    "map(&is_external_url(@), ['https://example.com', 'http://192.0.2.1:80'])": [True, True],
    "['http://localhost', 'http://a.b.svc.', 'http://x@[::ffff:10.0.0.1]'][?is_external_url(@)]": [],
    "[semver_compare('1.10.0', '>1.2.0 <2.x'), semver_compare('latest', '>=0.0.1')]": [True, False],
    f"time_add({NOON}, '12h')": "2021-01-03T00:34:56-07:00",
    f"[time_after({NOON}, {LATER}), time_before({NOON}, {LATER}), time_between({NOON}, {NOON}, {LATER})]": [
        False,
        True,
        False,
    ],
    f"[time_diff({NOON}, {LATER}), time_since('2006', '2021', '2020')]": ["4h25m4s", "-8784h0m0s"],
    "time_parse('Mon Jan _2 3:04PM 06 -0700', 'Sat Jan  2 1:04PM 21 +0130')": "2021-01-02T13:04:00+01:30",
    "[time_parse('1', '86400'), time_parse('15:04', '01:02')]": ["1970-01-02T00:00:00Z", "0000-01-01T01:02:00Z"],
    f"[time_to_cron({NOON}), time_utc({NOON})]": ["34 12 2 1 6", "2021-01-02T19:34:56Z"],
    f"time_truncate({NOON}, '2h')": "2021-01-02T11:00:00-07:00",
}


@pytest.mark.parametrize("expression", RESULTS, ids=lambda text: text[:40])
def test_result(expression):
    assert same(query(expression, {}), RESULTS[expression])


def test_every_function_is_tested():
    called = set(re.findall(r"(\w+)\(", " ".join(RESULTS)))
    assert set(FUNCTIONS) - called == {"random", "time_now", "time_now_utc", "x509_decode"}  # These have tests below.


def test_whole_results_are_integers():
    assert [type(value) for value in query("[divide(`4`, `2`), ceil(`1.5`), to_number('2.0'), `2.0`]", {})] == [int] * 4


@pytest.mark.parametrize(
    "expression",
    [
        "abs(@)",
        "add(@, `1`)",
        "add('1h', '5m')",
        "add('2000000h', '2000000h')",
        "multiply(`1e300`, `1e300`)",
        "divide('1Gi', `0`)",
        "modulo(`1.5`, `1`)",
        "round(`1`, `-1`)",
        "sum(`[]`)",
        "sort([@, `1`])",
        "sort_by([@, `1`], &@)",
        "merge({a: @}, @)",
        "base64_decode(join('', [@, '!']))",
        "to_boolean(@)",
        "regex_match(join('', ['(', @]), 'a')",
        "parse_json(@)",
        "parse_yaml(join('', ['*', @]))",
        "image_normalize(@)",
        "is_external_url(@)",
        "is_external_url('http://0x7f.1')",
        "semver_compare('1.0.0', @)",
        "time_utc(@)",
        "time_parse(@, '1')",
        f"time_add({NOON}, @)",
        "lookup([@], @)",
        "random('')",
        "x509_decode(@)",
    ],
)
def test_a_failure_names_the_function_and_keeps_values_out_of_its_kind(expression, capfd):
    with pytest.raises(FunctionError) as raised:
        query(expression, "MARKER")
    assert raised.value.kind.startswith(f"JMESPath function '{expression.partition('(')[0]}'")
    assert "MARKER" not in raised.value.kind
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("expression", "null"), [("keys(no)", True), ("map(&keys(no), [@])", True), ("keys('a')", False)]
)
def test_a_null_argument_is_told_from_other_wrong_types(expression, null):
    with pytest.raises(FunctionError) as raised:
        query(expression, {})
    assert isinstance(raised.value, NullArgument) is null


def test_the_clock_stands_still_for_a_request():
    before, scope = time.time(), lone_scope(120)
    read = compile_query("[time_now(), time_now_utc(), time_since('', '2021-01-01T00:00:00Z', '')]")
    local, utc, _ = first = read({}, scope)
    assert before - 2 < datetime.fromisoformat(utc).timestamp() <= time.time()
    assert datetime.fromisoformat(local) == datetime.fromisoformat(utc)
    assert read({}, scope) == first


@pytest.mark.parametrize(
    "pattern", ["[0-9a-z]{8}", r"(ab|c\.){2,4}-\d+", "^x?[^a-z]*$", "(?:é|[α-ω]){3,}", r"[]\-]{2}\x41."]
)
def test_random_text_matches_its_pattern(pattern):
    for text in query("[].random(@)", [pattern] * 30):
        assert re.fullmatch(pattern, text)


def test_random_text_repeats_when_a_rule_runs_again_and_differs_between_requests():
    read, scope = compile_query("random('[a-z]{20}')"), lone_scope(120)
    first = read(None, scope)
    scope.restart()
    assert read(None, scope) == first != read(None, lone_scope(120))


def test_certificates():
    pems = sample_pems()
    fields = "[Subject.CommonName, NotAfter, DNSNames, IPAddresses[0], KeyUsage, ExtKeyUsage, IsCA, PublicKey.E]"
    expected = ["web.example", "2054-01-02T00:00:00Z", ["web.example"], "192.0.2.1", 277, [1, 9], False, 65537]
    assert query(f"x509_decode(leaf).{fields}", pems) == expected
    assert query("x509_decode(authority).[IsCA, MaxPathLenZero, PermittedDNSDomains]", pems) == [
        True,
        True,
        ["example"],
    ]
    assert query("x509_decode(request).URIs[0].[Scheme, Host]", pems) == ["spiffe", "example.com"]
    with pytest.raises(FunctionError, match="rsa"):
        query("x509_decode(elliptic)", pems)
    with pytest.raises(FunctionError, match="malformed"):
        query("x509_decode(replace(leaf, 'MII', 'MIJ', `1`))", pems)


odd_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8)
    | st.sampled_from(
        ["1e999999999", "-1e-999999999", "9" * 5000, "9" * 5000 + "h", "1e299", "0e400", "999999999999999999"]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=1500)
@given(
    st.sampled_from(sorted(FUNCTIONS)),
    st.integers(),
    st.lists(odd_values, min_size=4, max_size=4),
    st.sets(st.integers(0, 3)),
)
def test_any_arguments_give_json_or_a_clear_error(name, seed, odd, positions):
    usual = jmespath_cases.call(name, Random(seed)).arguments
    arguments = [
        f"@[{index}]"
        if index in positions and not isinstance(value, jmespath_cases.Code)
        else jmespath_cases.literal(value)
        for index, value in enumerate(usual)
    ]
    try:
        assert go_json(query(f"{name}({', '.join(arguments)})", odd))
    except FunctionError as error:
        assert name in error.kind
    except ExpressionError as error:
        assert "starts with &" in str(error)
        assert not any(isinstance(value, jmespath_cases.Code) for value in usual)
