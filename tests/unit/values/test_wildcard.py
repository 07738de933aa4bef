import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.values.wildcard import has_wildcard, matcher, matches


@settings(max_examples=1500)
@given(
    st.text("ab*?[\n", max_size=8) | st.text("a*?", max_size=8),
    st.text("ab[\n", max_size=8) | st.text("ab", max_size=8),
)
def test_agrees_with_a_regular_expression(pattern, text):
    regex = "".join({"*": ".*", "?": "."}.get(character, re.escape(character)) for character in pattern)
    assert matches(pattern, text) == matcher(pattern)(text) == bool(re.fullmatch(regex, text, re.DOTALL))


@pytest.mark.parametrize("offset", range(250, 262))
def test_a_part_with_gaps_is_found_across_windows(offset):
    text = "a" * offset + "b-c" + "a" * 300
    assert matches("*ab?ca*", text)
    assert not matches("*ab?ca*b*", text)


@pytest.mark.parametrize("pattern", ["*a" * 200 + "*b*", "*" + "a?" * 500 + "b*"], ids=["stars", "gaps"])
def test_no_backtracking(pattern):
    assert not matches(pattern, "a" * 200_000)


def test_has_wildcard():
    assert [has_wildcard(text) for text in ("a*", "?", "[a]", "")] == [True, True, False, False]
