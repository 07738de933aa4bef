import pytest

from proxy.model import build_budget
from proxy.model.errors import Abort, DeadlineExceeded
from tests.support.expressions import query

BIG = "a" * 100_000


def piped(stage, times=60):
    return " | ".join([stage] * times)


@pytest.mark.parametrize(
    "expression",
    [
        piped("[@, @][]"),
        piped("[@, @]"),
        piped("[*].[@, @]"),
        piped("{a: @, b: @}"),
        piped("merge({a: @}, {b: @})"),
        piped("map(&[@, @], @)[]"),
        f"to_string({piped('[@, @]')})",
        f"({piped('[@, @]')}) == ({piped('[@, @]')})",
        piped("[].not_null(`[1, 2, 3, 4, 5, 6, 7, 8]`)"),
        f"({piped('[@, @]')})[] || 'not forgiven'",
    ],
    ids=range(10),
)
def test_doubling_ends_at_the_limit_on_values(expression, monkeypatch):
    monkeypatch.setattr(build_budget, "MAX_VALUES", 20_000)
    with pytest.raises(Abort, match="limit of 20,000 values"):
        query(expression, [1])


@pytest.mark.parametrize(
    ("expression", "limit"),
    [
        ("replace_all(@, 'a', @)", "64 MiB of text"),
        ("replace(@, '', @, `-1`)", "64 MiB of text"),
        ("join(@, split(@, ''))", "64 MiB of text"),
        ("regex_replace_all('a', @, @)", "64 MiB of text"),
        (piped("join('', [@, @])"), "64 MiB of text"),
        (piped("base64_encode(@)"), "64 MiB of text"),
        (f"split(@, '')[].replace_all(@, 'a', '{BIG}')", "64 MiB of text"),
        (f"split({piped('join(``, [@, @])', 5).replace('``', chr(39) * 2)}, '')", "2,000,000 values"),
        (piped("[@]", 2000), "256 levels"),
        (f"parse_json('{'[' * 1000}{']' * 1000}')", "256 levels"),
        ("random('(a{1000})*' ) | random('(((((a+)+)+)+)+)+')", "65536 characters"),
        ("random(@)", "1024 characters"),
        ("regex_match('\\pL{100}x', @)", "500,000,000"),
        (f"parse_yaml(replace_all(@, 'a', '{'a' * 11}'))", "1 MiB"),
    ],
    ids=range(14),
)
def test_growth_names_its_limit(expression, limit):
    with pytest.raises(Abort, match=limit):
        query(expression, BIG)


@pytest.mark.parametrize(
    "expression",
    [
        "a[*]",
        "a[]",
        "a[?@]",
        "map(&@, a)",
        "a == b",
        "sort(a)",
        "sum(a)",
        "contains(a, `0.5`)",
        "regex_replace_all('a', s, '')",
    ],
)
def test_loops_keep_to_the_deadline(expression):
    with pytest.raises(DeadlineExceeded):
        query(expression, {"a": list(range(9000)), "b": list(range(9000)), "s": BIG[:1000]}, timeout=-1)


def test_large_input_is_not_growth():
    numbers = [1] * (build_budget.MAX_VALUES + 1)
    assert query("length([a, b][])", {"a": numbers, "b": [2]}) == len(numbers) + 1
