"""Calls of every function, and expressions with every operator, on odd operands."""

import json
from typing import NamedTuple

from proxy.lang.jmespath.functions.catalog import FUNCTIONS
from tests.support.certificates import sample_pems

NUMBERS = [
    0,
    1,
    -1,
    2,
    3,
    7,
    -7,
    10,
    100,
    1024,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    0.1,
    3.14159,
    1e-7,
    1e6,
    123456789,
    1e15,
    1e21,
]
QUANTITIES = [
    "0",
    "1",
    "-1",
    "7",
    "1.5",
    ".5",
    "5.",
    "+3",
    "100m",
    "250m",
    "-250m",
    "5m",
    "1500m",
    "1k",
    "2M",
    "3G",
    "1T",
    "1E",
    "1Ki",
    "1Mi",
    "512Mi",
    "1.5Gi",
    "-2Gi",
    "1000Ki",
    "0.5Ki",
    "1Ti",
    "7Ei",
    "1e3",
    "1E3",
    "12e-3",
    "1.5e6",
    "1n",
    "5u",
    "0.1n",
    "0Gi",
    "007",
    "1.10",
    "Ki",
    "m",
    ".",
    "-",
    "1K",
    "1ki",
    "1KiB",
    "1e",
    "1e1.5",
    "12345678901234567890",
]
DURATIONS = [
    "0s",
    "1s",
    "-1s",
    "90s",
    "1.5h",
    "1h30m",
    "-2h45m",
    "24h",
    "168h",
    "100ms",
    "1us",
    "1µs",
    "3ns",
    ".5s",
    "1.s",
    "+5s",
    "1m1s",
    "0.001ms",
    "2000000h",
    "1d",
    "1H",
    "h",
]
WORDS = [
    *["", " ", "a", "b", "A", "ab", "abc", "aaa", "a,b,,c", ",", " a b ", "foo-bar", "foo.bar", "Foo", "a\nb", "<&>"],
    *[
        "é",
        "É",
        "ß",
        "İ",
        "ı",
        "ǅ",
        "ſ",
        "K",
        "ΣΑΣ",
        "σας",
        "ᾳ",
        "日本語",
        "😀",
        "\u2028",
        "\x7f\b",
        "'",
        '"',
        "\\",
        "`",
    ],
    *["true", "False", "TRUE", "yes", "null", "1", "-1", "1.0", "1e3", " 1", "0x10", "0x1p4", "1_000", "٣", "+.5"],
]
CONTAINERS = [
    *[[], [1], [3, 1, 2], [1.5, -2, 0], ["b", "a", "B"], ["a"], [1, "a"], [None], [True, False], [0, False, ""]],
    *[[[1, 2], [3], [], None], [{"a": 2}, {"a": 1}, {"a": 2, "b": 0}], [{"a": "y"}, {"a": "x"}], [{"a": 1}, {"b": 2}]],
    *[{}, {"a": 1}, {"a": True}, {"a": "1"}, {"a": None}, {"b": 2, "a": 1}, {"a": {"b": [1]}}, {"": "", "<": 1.5}],
]
ANYTHING = [None, True, False, *NUMBERS[:14], *WORDS[:8], "1", "1Gi", "1h", *CONTAINERS]
TIMES = [
    "2021-01-02T15:04:05Z",
    "2021-01-02T15:04:05-07:00",
    "2021-01-02T22:04:05+00:00",
    "2020-02-29T23:59:59.999Z",
    "2023-12-31T00:00:00+05:30",
    "1969-12-31T23:59:59.5Z",
    "0001-01-01T00:00:00Z",
    "0000-01-01T00:00:00Z",
    "9999-12-31T23:59:59Z",
    "2021-01-02T5:04:05Z",
    "2021-01-02T15:04:05,5Z",
    "2024-06-09T12:30:00-00:30",
    "2021-02-29T00:00:00Z",
    "2021-01-02T24:00:00Z",
    "2021-01-02t15:04:05z",
    "2021-01-02",
    "2021-01-02T15:04:60Z",
    "2021-01-02T15:04:05+25:00",
]
LAYOUTS = {
    "Mon Jan 02 2006 15:04:05 -0700": ["Fri Jun 22 2022 17:45:00 +0100", "sat JAN 02 2021 1:04:05.25 -0730"],
    "Mon Jan _2 15:04:05 MST 2006": ["Mon Jan  2 15:04:05 MST 2021", "Tue Mar 14 01:02:03 UTC 2023"],
    "02 Jan 06 15:04 MST": [
        "02 Jan 68 15:04 CEST",
        "02 Jan 69 15:04 GMT+3",
        "31 Apr 21 15:04 GMT",
        "02 Jan 21 15:04 +03",
    ],
    "Monday, January 2, 2006 3:04PM": ["Sunday, May 9, 2021 12:00AM", "Sunday, may 19, 2021 12:30PM"],
    "2006-01-02": ["2021-01-02", "2021-1-2", "2021-13-01", "2021-01-02 "],
    "1/2/06 03:4:5 pm": ["1/2/21 03:4:5 pm", "12/31/99 11:59:59 am", "1/2/21 13:4:5 pm"],
    "2006 002": ["2020 060", "2021 366", "2020 366", "2021 000"],
    "20060102150405Z0700": ["20210102150405Z", "20210102150405-0130"],
    "15:04:05.000": ["01:02:03.456", "01:02:03", "01:02:03,456"],
    "Jan __2 15:04:05.999999 Z07": ["Feb  45 01:02:03.4 +02", "Jan   1 01:02:03 Z"],
    "1702691171": ["1702691171", "-1", "0", "1.5", "253402300800"],
    "": ["", *TIMES[:4]],
}
REGEXES = [
    r"a",
    r"^a",
    r"a$",
    r"^$",
    r"a*",
    r"a+?",
    r"b*",
    r".",
    r".*",
    r"\d+",
    r"\w+",
    r"\b",
    r"(a)(b)?",
    r"(?P<n>[a-z])-?",
    r"(?i)FOO",
    r"[[:alpha:]]+",
    r"\pL",
    r"[^a]",
    r"a|ab",
    r"^(\d)\.(\d+)$",
    r"é",
    r"(?s).",
    r"(",
    r"a{2}",
    r"(?=a)",
    r"\1",
    r"[a-",
]
REPLACEMENTS = [
    "",
    "x",
    "$1",
    "${1}x",
    "$1x",
    "$2$1",
    "$0$0",
    "${n}",
    "$n",
    "$$",
    "$",
    "${",
    "$9",
    "$01",
    "\\1",
    7,
    1.5,
]
WILDCARDS = [
    "*",
    "?",
    "?*",
    "a*",
    "*a",
    "*a*",
    "a?c",
    "???",
    "*.*",
    "f*-b?r",
    "*o?b*",
    "*?a?*",
    "a**c",
    "[a]",
    "1*",
    "é?",
    "\\*",
]
PATHS = [
    "/",
    "//",
    ".",
    "..",
    "a/",
    "/a//b/",
    "/a/./b",
    "/a/../..",
    "../a/../..",
    "a/../b",
    "//a",
    "/var/run/../run/docker.sock",
    "a\\b",
    "./",
]
VERSIONS = [
    "1.2.3",
    "0.0.0",
    "1.0.0",
    "2.0.0",
    "1.10.0",
    "1.2.0",
    "1.3.0",
    "1.0.0-alpha",
    "1.0.0-alpha.1",
    "1.0.0-1",
    "1.0.0-rc.10",
    "1.2.3+build",
    "4.1.3",
    "v1.2.3",
    "1.2",
    "01.2.3",
    "1.0.0-01",
    "latest",
]
RANGES = [
    *[
        "1.2.3",
        "=1.2.3",
        "==1.2.3",
        "!1.2.3",
        "!=1.2.3",
        ">1.2.3",
        ">=1.0.0",
        "<1.0.0",
        "<=1.2.3",
        ">1.0.0-alpha",
        "<1.0.0-rc.2",
        "1.x",
        "1.2.x",
    ],
    *[
        ">1.x",
        ">=1.2.x",
        "<1.2.x",
        "<=1.x",
        "!=1.x",
        "1.x.x",
        ">=1.0.0-linux",
        "^1.2.3",
        "~1.2.3",
        "1.2",
        ">=v1.0.0",
        "*",
    ],
    *[">= 1.2.3", ">1.0.0 <2.0.0", "<1.0.0 || >=2.0.0", ">1.0.0 <2.0.0 || >4.0.0 !4.1.3", "|| 1.2.3", ""],
]
DIGEST = "sha256:" + "ab" * 32
IMAGES = [
    *[
        "nginx",
        "nginx:1.2",
        "a/b",
        "a.io/b",
        "localhost/a",
        "localhost:5000/a:b",
        "a:5000",
        "Nginx",
        "A/b",
        "a/B",
        "a__b",
        "a___b",
        "a--b",
        "a.b",
        "a/b/c/d",
    ],
    *[
        "[::1]:5000/a",
        "a_b.io/c",
        "docker.io/library/a",
        "index.docker.io/a",
        "a:",
        ":a",
        "a:-b",
        "a//b",
        "a@sha256:ab",
    ],
    *[f"a@{DIGEST}", f"a.io/b:c@{DIGEST}", f"a@{DIGEST.upper()}", "a" * 250, "a" * 256, "", "a b"],
]
# Addresses only, which Kyverno classifies without the network. It would resolve a name.
URLS = [
    f"https://{host}/a"
    for host in [
        "8.8.8.8",
        "10.1.2.3:80",
        "172.31.0.1",
        "172.32.0.1",
        "192.168.0.1",
        "127.0.0.2",
        "u:p@10.0.0.1",
        "100.64.0.1",
        "[::1]",
        "[fd00::1]:1",
        "[2001:db8::1]",
        "[::ffff:10.0.0.1]",
    ]
]
BASE64 = [
    "",
    "YQ==",
    "YWI=",
    "YWJj",
    "YQ",
    "YQ=",
    "YR==",
    "YW\nJj",
    "YW Jj",
    "====",
    "YQ==YQ==",
    "w6k=",
    "/w==",
    "-_-_",
    "4oI=",
]
JSON_TEXTS = ["1", "1.0", "-0.5e1", '"a"', "null", " true ", '{"a":1,"a":[2]}', "[1,]", "{a:1}", "", "01", "NaN", "1 2"]
YAML_TEXTS = [
    "a: 1",
    "- a\n- 1.0",
    "a: yes",
    "y",
    "~",
    "0o17",
    "017",
    "1e3",
    "a: [b",
    "1: 2",
    "a: &x 1\nb: *x",
    "a: 1\n---\nb: 2",
]
KEYS = ["&a", "&@", "&b", "&to_string(@)", "&a.b", "&length(@)"]
FIXED_PATTERNS = ["a", "a{3}", "(ab){2}c", "[a]{4}", "^a$", "a\\.b", "[[:digit:]]{0}", "(", ""]
WILDCARD_CALL = "d.*.type(@)"

DOCUMENT = {
    "a": {"a": {"a": 1, "b": [1, 2]}, "b": None, "c": "x"},
    "b": [{"a": 1, "b": [{"a": 0}, {"b": ""}]}, {"a": "1", "c": [[1], [2, [3]]]}, None, 2, [{"a": True}], {}],
    "c": [0, 1, -1.5, "", "a", False, True, None, [], {}],
    "d": {"a": [3, 1, 2]},
    "zero": 0,
    "no": False,
    "nil": None,
}


class Case(NamedTuple):
    expression: str
    function: str = ""
    arguments: tuple = ()


class Code(str):
    """An argument that is written as it is."""


def literal(value):
    return value if isinstance(value, Code) else "`" + json.dumps(value).replace("`", "\\`") + "`"


def _pools(name, random):
    operands = random.choice([NUMBERS, QUANTITIES, DURATIONS])
    layout = random.choice(list(LAYOUTS))
    stamps = LAYOUTS[layout if random.random() < 0.9 else random.choice(list(LAYOUTS))]
    texts = WORDS + NUMBERS
    keys = [Code(key) for key in KEYS]
    lists = [value for value in CONTAINERS if isinstance(value, list)]
    if name in ("add", "subtract", "multiply", "divide", "modulo"):
        return [operands, random.choice([operands, operands, NUMBERS, NUMBERS + QUANTITIES + DURATIONS])]
    special = {
        "sum": [[random.choices(operands, k=random.randrange(5))]],
        "contains": [WORDS + lists, ANYTHING],
        "map": [keys, lists],
        **{by: [lists, keys] for by in ("sort_by", "max_by", "min_by")},
        **{regex: [REGEXES, texts, REPLACEMENTS] for regex in FUNCTIONS if regex.startswith("regex_")},
        "pattern_match": [WILDCARDS, texts],
        "random": [FIXED_PATTERNS],
        "to_number": [texts + QUANTITIES],
        "path_canonicalize": [PATHS + WORDS[:3]],
        "semver_compare": [VERSIONS, RANGES],
        "image_normalize": [IMAGES],
        "is_external_url": [URLS],
        "base64_decode": [BASE64],
        "parse_json": [JSON_TEXTS],
        "parse_yaml": [YAML_TEXTS + JSON_TEXTS],
        "x509_decode": [[*sample_pems().values(), "", "-----BEGIN CERTIFICATE-----\nYQ==\n-----END CERTIFICATE-----"]],
        "time_add": [TIMES, DURATIONS],
        "time_truncate": [TIMES, DURATIONS],
        "time_parse": [[layout], stamps],
        "time_since": [[layout], stamps, [stamp for stamp in stamps if stamp]],
    }
    by_type = {
        "string": TIMES if name.startswith("time_") else WORDS,
        "number": NUMBERS,
        "array": lists,
        "object": [value for value in CONTAINERS if isinstance(value, dict)],
        "any": ANYTHING,
    }
    function = FUNCTIONS[name]
    count = random.randint(1, 3) if function.parameters[-1].endswith("...") else len(function.parameters)
    if name in special:
        return special[name][:count]
    return [[value for kind in function.parameter(i).split("|") for value in by_type[kind]] for i in range(count)]


def call(name, random):
    if not FUNCTIONS[name].parameters:
        return Case(f"time_before({name}(), time_add(time_now_utc(), '1m'))", name)
    # A string from the wrong pool would be a host name for Kyverno to resolve, or mean "now".
    strays = [
        value for value in ANYTHING if not isinstance(value, str) or name not in ("is_external_url", "time_since")
    ]
    arguments = tuple(random.choice(strays if random.random() < 0.08 else pool) for pool in _pools(name, random))
    return Case(f"{name}({', '.join(map(literal, arguments))})", name, arguments)


def expression(random, depth):
    def inner():
        return expression(random, depth - 1)

    def field():
        return random.choice(["a", "a", "a", "b", "b", "c", "d", "zero", "no", "nil", "absent"])

    def bound():
        return random.choice(["", "", "0", "1", "2", "-1", "-2", "9"])

    if depth == 0:
        return random.choice([field, field, field, lambda: "@", lambda: literal(random.choice(ANYTHING))])()
    forms = [
        lambda: f"{inner()}.{field()}",
        lambda: f"{inner()}.{field()}",
        lambda: f"{inner()}[{bound() or 0}]",
        lambda: f"{inner()}[{bound()}:{bound()}:{random.choice(['', '', '2', '-1'])}]",
        lambda: f"{inner()}[]",
        lambda: f"{inner()}[*]",
        lambda: f"{inner()}[?{inner()}]",
        lambda: f"{random.choice('bc')}[?{inner()}]",
        lambda: f"{inner()}.[{inner()}, {field()}]",
        lambda: f"{inner()}.{{a: {inner()}, b: {field()}}}",
        lambda: f"[{inner()}, {inner()}]",
        lambda: f"({inner()})",
        lambda: f"!{inner()}",
        lambda: f"{inner()} {random.choice(['||', '&&', '|'])} {inner()}",
        lambda: f"{inner()} {random.choice(['||', '&&', '|'])} {inner()}",
        lambda: f"{inner()} {random.choice(['==', '!=', '<', '<=', '>', '>='])} {inner()}",
        lambda: f"{random.choice(['length', 'type', 'to_array', 'not_null', 'to_string', 'reverse'])}({inner()})",
        lambda: f"{inner()}.{random.choice(['length', 'type', 'to_array'])}(@)",
        lambda: f"map(&{inner()}, {random.choice('bc')})",
        # Kyverno's order varies, so a wildcard is given a map with one key.
        lambda: f"({{a: {inner()}}}.*{random.choice(['', '.a', '[0]'])})",
    ]
    return random.choice(forms)()


def comparison(random):
    operator = random.choice(["==", "!=", "<", "<=", ">", ">=", "||", "&&"])
    left, right = (literal(random.choice(ANYTHING)) for _ in range(2))
    return random.choice(
        [f"{left} {operator} {right}", f"[{left}, {right}] | [0] {operator} [1]", f"c[?@ {operator} {right}]"]
    )


def generate(random, count):
    """So many cases, no two alike."""
    names = [*FUNCTIONS, *["add", "subtract", "multiply", "divide", "modulo", "sum", "regex_replace_all"] * 3]
    cases = {WILDCARD_CALL: Case(WILDCARD_CALL)}
    while len(cases) < count:
        roll = random.random()
        if roll < 0.8:
            case = call(random.choice(names), random)
        else:
            case = Case(comparison(random) if roll < 0.84 else expression(random, random.randint(1, 4)))
        cases[case.expression] = case
    return list(cases.values())
