"""Regular expressions with Go's syntax, on RE2, which matches in linear time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

LONGEST_PATTERN: Final = 65536


@lru_cache(maxsize=256)
def compile_regex(pattern: str | bytes) -> Any:
    """An `re2` pattern, for text of the pattern's own type. The ValueError may quote the pattern."""
    import re2  # Few policies need it.

    if len(pattern) > LONGEST_PATTERN:
        raise ValueError(f"a regular expression has at most {LONGEST_PATTERN} characters")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(cause.decode(errors="replace") if isinstance(cause, bytes) else cause) from None


@lru_cache(maxsize=256)
def regex_test(pattern: str) -> Callable[[str], bool]:
    """Whether the pattern matches anywhere in a text. On bytes, RE2 is spared working out character offsets."""
    search = compile_regex(pattern.encode()).search
    return lambda text: search(text.encode()) is not None
