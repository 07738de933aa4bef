"""Suggestions for misspelt names."""

from collections.abc import Iterable


def suggestion(word: str, known: Iterable[str]) -> str:
    """`; did you mean "x"?` for the nearest known name, or nothing when none is near."""
    import difflib  # Only errors pay for this import.

    by_lower_case = {name.lower(): name for name in reversed(list(known))}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f'; did you mean "{by_lower_case[near[0]]}"?' if near else ""
