import gzip

import pytest

from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.overloads import Library
from proxy.model.errors import Abort, DeadlineExceeded, Pending
from tests.support.cel import evaluate
from tests.support.scopes import lone_scope


def doubled(seed, step, times, use="x"):
    expression = use
    for _ in range(times):
        expression = f"cel.bind(x, {step}, {expression})"
    return f"cel.bind(x, {seed}, {expression})"


@pytest.mark.parametrize(
    "expression",
    [
        "l.all(a, l.all(b, l.all(c, true)))",
        "l.exists(a, l.exists(b, l.exists(c, 1 / 0 == 1)))",
        "l.all(a, l.all(b, l.indexOf(-1) < 0))",
        doubled("[1]", "[x, x]", 50, "x == x"),
        doubled("[1]", "[x, x]", 50, "sets.contains([x], [x])"),
    ],
)
def test_the_deadline_binds_computation_and_cannot_be_absorbed(expression):
    with pytest.raises(DeadlineExceeded):
        evaluate(f"({expression}) || true", {"l": list(range(10_000))}, scope=lone_scope(0.02))


@pytest.mark.parametrize(
    "expression",
    [
        doubled("s", "x + x", 40),
        doubled("l", "x + x", 40),
        "s.replace('', s)",
        "l.map(a, regex.replace(s, 'a+', s))",
        "json.marshal(l.map(a, s))",
        "l.map(a, s).join(s)",
        "lists.range(9223372036854775807)",
        "l.map(a, l).flatten()",
        "l.map(a, l.map(b, [a, b]))",
        "'%s'.format([l.map(a, s)])",
    ],
)
def test_memory_is_bounded(expression, monkeypatch):
    monkeypatch.setattr("proxy.model.build_budget.MAX_BUILT", 4 << 20)
    with pytest.raises(Abort, match="built more than 4 MiB"):
        evaluate(f"size({expression}) > 0 || true", {"s": "a" * 10_000, "l": list(range(10_000))}, scope=lone_scope(60))


@pytest.mark.parametrize(
    "wrap",
    ["[1].all(x, x == y && {})", "(y == 0 || {})", "(y == 1 ? {} : false)", "[{}].map(x, x)[0]", "d.?a.orValue({})"],
)
def test_nesting_is_not_bound_by_pythons(wrap):
    expression = "true"
    for _ in range(60):
        expression = wrap.replace("{}", expression)
    assert evaluate(f"[1].all(y, {expression})", {"d": {}}) is True


def test_a_match_that_could_not_be_interrupted_is_refused():
    with pytest.raises(Abort, match="over the limit"):
        evaluate(r"s.matches(r'\pL{100}x') || true", {"s": "a" * 1_000_000})


def test_long_chains():
    assert evaluate(" && ".join(["n == 1"] * 800), {"n": 1}) is True
    assert evaluate(f"n in {list(range(10_000))}", {"n": 1}) is True
    assert evaluate(" + ".join(["n"] * 199), {"n": 1}) == 199
    assert evaluate("n == 0 ? 0 : " * 190 + "7", {"n": 1}) == 7
    assert evaluate("l" + ".map(x, x)" * 190, {"l": [1]}) == [1]
    assert evaluate("d" + ".?a.optMap(x, x)" * 95 + ".hasValue()", {"d": {}}) is False


@pytest.mark.parametrize(
    "expression",
    ["(" * 65 + "1" + ")" * 65, "[" * 5000, "1" + " + 1" * 201, "1" + " " * 100_000, "1 == 1 && " * 900 + "true"],
)
def test_past_the_limits_an_expression_is_refused(expression):
    with pytest.raises(CompileError, match=r"more than|at most"):
        evaluate(expression)


def waiting_for(known):
    def fetch(_, key):
        if key not in known:
            raise Pending([key])
        return known[key]

    library = Library()
    library.add("fetch", (int,), object, fetch, fetches=True)
    return library


@pytest.mark.parametrize(
    "expression",
    ["l.all(x, fetch(x))", "l.exists(x, fetch(x) || true)", "l.map(x, fetch(x))", "[l].all(m, m.all(x, fetch(x)))"],
)
def test_a_comprehension_asks_for_all_its_lookups_at_once(expression):
    with pytest.raises(Pending) as caught:
        evaluate(expression, {"l": [1, 2, 2, 3]}, functions=waiting_for({}))
    assert caught.value.lookups == [1, 2, 3]


@pytest.mark.parametrize("expression", ["[1, 2].all(x, fetch(x))", "[1, 2].map(x, fetch(x) + 1)"])
def test_a_later_element_decides_nothing_while_an_earlier_one_waits(expression):
    with pytest.raises(Pending):
        evaluate(expression, functions=waiting_for({2: False}))


def test_gathering_stops_at_the_limit_on_lookups():
    with pytest.raises(Abort, match="max-lookups"):
        evaluate("lists.range(5000).all(x, fetch(x))", functions=waiting_for({}))


def test_the_deadline_binds_a_sort():
    keys = ["a" * 4_000_000 + end for end in "xy"] * 2000
    with pytest.raises(DeadlineExceeded):
        evaluate("keys.sort()", {"keys": keys}, scope=lone_scope(0.05))


def test_a_large_sort_is_stable():
    numbers = list(range(20_000))
    assert evaluate("l.sortBy(x, x % 3)", {"l": numbers}, scope=lone_scope(60)) == sorted(numbers, key=lambda x: x % 3)


def test_gzip_gives_large_texts_whole_and_stops_a_bomb_while_it_unpacks(monkeypatch):
    text = "".join(f"{number} " for number in range(100_000))
    given = {"text": text, "packed": gzip.compress(text.encode())}
    assert gzip.decompress(evaluate("gzip.compress(text)", given, scope=lone_scope(60))).decode() == text
    assert evaluate("gzip.decompress(packed)", given, scope=lone_scope(60)) == text
    monkeypatch.setattr("proxy.model.build_budget.MAX_BUILT", 4 << 20)
    with pytest.raises(Abort, match="built more than 4 MiB"):
        evaluate("gzip.decompress(bomb)", {"bomb": gzip.compress(bytes(1 << 20)) * 10_000}, scope=lone_scope(60))
