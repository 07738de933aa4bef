"""Python for the values that surely pass a scalar pattern, so that the usual value costs no call."""

import re
from typing import Final

from proxy.lang.codegen import Source
from proxy.rules.scalar import ScalarTest
from proxy.values.json import Json
from proxy.values.wildcard import has_wildcard

_MOST_CHOICES: Final = 16
_TEXT_TERM: Final = re.compile(r"(!?)(\*?)([^*?|&<>!\s][^*?|&\s]*)(\*?)")


def surely_passes(source: Source, value: str, pattern: Json, test: ScalarTest) -> list[str]:
    """Tests of the variable `value`, of which any one is enough. `test` is the pattern's, and decides the rest."""
    tests = [f"{value} is {constant}" for constant in (False, True) if test(constant)]
    if type(pattern) is int:
        tests.append(f"type({value}) is int and {value} == {source.const(pattern)}")
    if type(pattern) is not str or pattern.count("|") > _MOST_CHOICES or pattern.count("&") > _MOST_CHOICES:
        return tests
    choices = [choice.strip(" ") for choice in pattern.split("|")]
    words = [each for each in choices if not (each.startswith((">", "<", "!")) or has_wildcard(each)) and test(each)]
    if words:
        tests.append(f"{value} in {source.const(tuple(words))}")
    of_text = []
    for choice in choices:
        terms = [_of_text(source, value, term.strip(" ")) for term in choice.split("&") if choice not in words]
        if terms and all(terms):
            of_text.append(" and ".join(terms))
    return [*tests, f"type({value}) is str and ({' or '.join(of_text)})"] if of_text else tests


def _of_text(source: Source, text: str, term: str) -> str:
    """The test of a string for a simple term that compares it as text. Empty for any other term."""
    if term in ("?*", "*?"):
        return text
    found = _TEXT_TERM.fullmatch(term)
    if found is None:
        return ""
    negated, before, word, after = found.groups()
    if not (before or after or word[0].isalpha() or word[0] == "/"):
        return ""  # It may be a quantity, a duration or a range.
    word = source.const(word)
    if before:
        test = f"{word} in {text}" if after else f"{text}.endswith({word})"
    else:
        test = f"{text}.startswith({word})" if after else f"{text} == {word}"
    return f"not {test}" if negated else test
