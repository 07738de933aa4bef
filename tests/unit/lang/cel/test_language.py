import pytest

from proxy.lang.cel.errors import CompileError
from proxy.model.errors import EvaluationError
from tests.support.cel import evaluate

DATA = {"d": {"s": "text", "n": 2, "f": 2.0, "t": True, "z": None, "l": [1, 2, 3], "m": {"a": {"b": 1}}}}

TRUE = r"""
1 + 2 * 3 == 7 && -7 / 2 == -3 && -7 % 2 == -1 && 2u - 1u == 1u && 1.0 / 0.0 > 1e308
d.n == d.f && d.n != d.t && d.l[0] != d.t && [d.l[0]] != [d.t] && {1: 'a', true: 'b'}.size() == 2
d.n < 2.5 && 'a' < 'b' && b'a' < b'b' && false < true && duration('1s') < duration('1m')
d.z == null && has(d.z) && !has(d.nope) && !has(d.z.a) && !has(d.s.a) && d.m.`a`['b'] == 1
(d.nope || true) && !(d.nope && false) && (d.s || true)
2 in d.l && 2.0 in d.l && !(true in d.l) && 'a' in d.m && !(d.l in ['a']) && d.s in ['text']
d.l.all(x, x > 0) && d.l.exists(x, x == 2) && d.l.exists_one(x, x == 2) && !d.l.existsOne(i, x, x > i)
![0, 1].all(x, 1 / x > 1) && [0, 1].exists(x, 1 / x == 1)
d.l.filter(x, x > 1) == [2, 3] && d.l.map(x, x > 1, x * 2) == [4, 6] && d.m.map(k, k) == ['a']
d.l.transformList(i, x, i + x) == [1, 3, 5] && d.m.transformMap(k, v, v.b) == {'a': 1}
{true: 1}.all(k, k) && {true: 1}.transformMapEntry(k, v, {v: k}) == {1: true}
[[1]].all(x, x.all(x, x == 1) && x == [1])
cel.bind(x, d.n, cel.bind(x, x + 1, x * x)) == 9 && cel.bind(x, d.nope, x || true)
d.?m.?a.?b.orValue(0) == 1 && d.?nope.a.b.orValue(0) == 0 && d.l[?9].or(d.l[?0]).value() == 1
d.?n.optMap(x, x + 1).value() == 3 && !d.?m.optFlatMap(x, x.?nope).hasValue() && d.s.orValue('') == 'text'
[?d.?nope, ?d.?n] == [2] && {?'a': d.?nope, ?'b': d.?n} == {'b': 2} && !optional.ofNonZeroValue('').hasValue()
'é😀'.size() == 2 && 'é😀'.charAt(1) == '😀' && 'abab'.lastIndexOf('ab', 1) == 0 && 'ab'.reverse() == 'ba'
r'\n'.size() == 2 && '\x41\101\u0041' == 'AAA' && b'\xff'.size() == 1 && '''a'b''' == "a'b" // and a comment
'%s %.1f %b %s'.format([[1, 'a'], 2.25, 5, {'k': null}]) == '[1, a] 2.2 101 {k: null}' && strings.quote('"') == r'"\""'
d.s.matches('^te') && !'a\n'.matches('^a$') && 'a1b22'.findAll('[0-9]+') == ['1', '22']
[3, 1, 3].sort() == [1, 3, 3] && [3, 1, 3.0].distinct() == [3, 1] && d.l.reverse().slice(0, 2) == [3, 2]
[[1], [[2]]].flatten() == [1, [2]] && [[[1]]].flatten(9) == [1] && ['bb', 'a'].sortBy(s, s.size()) == ['a', 'bb']
lists.range(2) == [0, 1] && sets.contains([{'a': 1}], [{'a': 1.0}]) && !sets.intersects([1], [true])
math.greatest(1, 2.5, 2u) == 2.5 && math.least(d.l) == 1 && math.round(-2.5) == -3.0 && math.bitShiftRight(-1, 63) == 1
math.round(1.2345, 2) == 1.23 && math.sqrt(9) == 3.0 && type(d.f) == double && type(1u) == uint
string(base64.decode(base64.encode(bytes(d.s)))) == d.s && int('-3') == -3 && bool('true') && string(1e6) == '1e+06'
timestamp('2024-03-01T01:00:00+02:00').getDate() == 29 && timestamp(0).getHours('Asia/Tokyo') == 9
string(timestamp('2024-01-01T00:00:00Z') + duration('1.5s')) == '2024-01-01T00:00:01.5Z'
time.toCron(time.truncate(timestamp('2024-03-03T04:05:06Z'), duration('1h'))) == '0 4 3 3 0'
time.now() > timestamp(0)
quantity('1Ki').add(1).asInteger() == 1025 && semver('v1.2', true).minor() == 2 && url('https://a:1/').getPort() == '1'
cidr('10.0.0.0/8').containsIP('10.1.1.1') && format.dns1123Label().validate('A').value().size() == 1
image('nginx').registry() == 'index.docker.io' && image('nginx').repository() == 'library/nginx' && !isImage('A b')
image('ghcr.io/a/b:1').identifier() == '1' && !image('a').containsDigest() && image('a').tag() == 'latest'
parseServiceAccount('system:serviceaccount:ns:sa') == {'Name': 'sa', 'Namespace': 'ns'}
json.marshal({'b': [d.f, d.z, 0.5], 'a': '<'}) == r'{"a":"\u003c","b":[2,null,0.5]}' && json.marshal(d.s) == '"text"'
regex.replace('a.io/x', r'^a\.io/(.*)', r'b\\\1\0') == r'b\xa.io/x' && regex.replace('aaa', 'a', '$1', 2) == '$1$1a'
regex.replace('ab', '', '-') == '-a-b-' && regex.replace('a', 'a', 'b', 0) == 'a'
regex.replace('a', 'x', r'\9') == 'a'
regex.extract('a1 b2', r'b(\d)').value() == '2' && !regex.extract('a', 'b').hasValue()
regex.extract('ab', 'b').value() == 'b'
regex.extractAll('a1 b a2', r'a(\d)|b') == ['1', '2'] && regex.extractAll('a1 b2', r'\w\d') == ['a1', 'b2']
gzip.decompress(gzip.compress('é') + gzip.compress('') + gzip.compress(d.s)) == 'étext'
gzip.decompress(base64.decode('H4sIAAAAAAACA8tIzcnJBwCGphA2BQAAAA==')) == 'hello'
json.unmarshal('{"a": [1]}').a[0] + 0.5 == 1.5 && yaml.parse('a: b').a == 'b' && random('[ab]{3}').size() == 3
md5('a').startsWith('0cc175') && sha1('a').startsWith('86f7e4') && sha256('a').startsWith('ca9781')
listObjToMap([{'a': 'k'}], [{'b': 1}], 'a', 'b') == {'k': 1} && Object{a: Object.a{b: 1}} == d.m
"""


@pytest.mark.parametrize("expression", TRUE.strip().splitlines())
def test_true(expression):
    assert evaluate(expression, DATA) is True


@pytest.mark.parametrize(
    ("expression", "kind"),
    [
        ("9223372036854775807 + d.n", "integer overflow"),
        ("-9223372036854775808 / -1", "integer overflow"),
        ("0u - 1u", "unsigned integer overflow"),
        ("1 / 0 == 1 || false", "division by zero"),
        ("d.nope && d.neither", "no such key: nope"),
        ("d.z.a", "no such key: a"),
        ("d.m[d.s]", "no such key"),
        ("d.l[-1]", "index out of bounds"),
        ("d.n + d.f", "no such overload"),
        ("d.t + 1", "no such overload"),
        ("d.n ? 1 : 2", "expected a bool"),
        ("d.s.all(c, true)", "a comprehension needs a list or a map"),
        ("[0, 1].map(x, 1 / x)", "division by zero"),
        ("{'a': 1, 'a': 2}", "the map has a key twice"),
        ("d.?nope.value()", "optional.none() dereference"),
        ("int(d.s)", "the string is not an int"),
        ("d.s.matches(d.s + '(')", "the regular expression is not valid"),
        ("regex.extract(d.s, '(t)(e)')", "the regular expression has more than one capturing group"),
        (r"regex.replace(d.s, 't', r'\1')", "the replacement of regex.replace names a group that the pattern lacks"),
        ("gzip.decompress(bytes(d.s))", "gzip.decompress was given bytes that are not gzip"),
        ("gzip.decompress(base64.decode('H4sIAAAAAAACA8tI'))", "gzip.decompress was given a stream that ends early"),
        ("gzip.decompress(b'')", "gzip.decompress was given a stream that ends early"),
        ("timestamp(0).getHours('../' + d.s)", "unknown time zone"),
    ],
)
def test_an_error_keeps_values_out_of_its_kind(expression, kind):
    with pytest.raises(EvaluationError) as caught:
        evaluate(expression, DATA)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("1 +", "column 4: expected a value, found the end"),
        ("[1\n 2]", "line 2, column 2: expected ',' or ']', found a literal"),
        ("'abc", "column 1: the string has no end"),
        ("d = 1", "column 3: unexpected character '='"),
        ("1 + nope.a", "column 5: undeclared reference to 'nope'"),
        ("d.s.startswith('a')", "column 5: unknown function 'startswith'; did you mean \"startsWith\"?"),
        ("math.cube(1)", "column 6: unknown function 'math.cube'"),
        ("size(1)", "column 1: found no overload for 'size' applied to (int)"),
        ("d.s.matches('(')", "column 5: invalid regular expression"),
        ("has(d)", "column 5: has() takes a field selection"),
        ("d.l.all(1, true)", "column 9: expected a name"),
        ("9223372036854775808", "column 1: the number is out of range"),
        ("JSONPatch{pth: ''}", "column 11: JSONPatch has no field 'pth'"),
    ],
)
def test_a_compile_error_points_at_its_column(expression, complaint):
    with pytest.raises(CompileError) as caught:
        evaluate(expression, DATA)
    assert f"{caught.value.place(expression)}: {caught.value.message}".startswith(complaint)


def test_text_of_a_policy_never_becomes_code():
    text = "\"]); raise SystemExit #\n'"
    assert evaluate("{x: 1}[x] == 1 && " + f"{text!r} == x", {"x": text})
    with pytest.raises(EvaluationError, match="no such key: __class__"):
        evaluate("d.s.__class__", DATA)
