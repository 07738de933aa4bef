"""Regular expressions with Go's syntax, on RE2, which matches in linear time."""

from collections.abc import Callable
from threading import Lock
from typing import Any, Final, NamedTuple

LONGEST_PATTERN: Final = 65536

_ROOMS: Final = (192 << 10, 1 << 20, 8 << 20)
"""The bytes that RE2 may take for one pattern. It fills them with states as it matches, whatever the pattern's size."""
_ROOM_AN_INSTRUCTION: Final = 512
"""With less, RE2 has no room for states and takes its slow path."""
_ROOM_FOR_ALL: Final = 32 << 20


class _Kept(NamedTuple):
    regex: Any
    room: int


_kept: Final[dict[str | bytes, _Kept]] = {}
_keeping: Final = Lock()


def compile_regex(pattern: str | bytes) -> Any:
    """An `re2` pattern, for text of the pattern's own type. The ValueError may quote the pattern."""
    kept = _kept.get(pattern)
    if kept is None:
        kept = _compile(pattern)
        with _keeping:
            _kept[pattern] = kept
            while sum(each.room for each in _kept.values()) > _ROOM_FOR_ALL:
                del _kept[next(iter(_kept))]
    return kept.regex


def _compile(pattern: str | bytes) -> _Kept:
    import re2  # Few policies need it.

    if len(pattern) > LONGEST_PATTERN:
        raise ValueError(f"a regular expression has at most {LONGEST_PATTERN} characters")
    cause: str | bytes = ""
    for room in _ROOMS:
        options = re2.Options()
        options.log_errors = False
        options.max_mem = room
        try:
            regex = re2.compile(pattern, options)
        except re2.error as error:
            cause = error.args[0]
            continue
        finally:
            re2.purge()  # Its own cache goes by count.
        if max(regex.programsize, len(pattern)) * _ROOM_AN_INSTRUCTION <= room or room == _ROOMS[-1]:
            return _Kept(regex, room)
    raise ValueError(cause.decode(errors="replace") if isinstance(cause, bytes) else cause)


def regex_test(pattern: str) -> Callable[[str], bool]:
    """Whether the pattern matches anywhere in a text. On bytes, RE2 is spared working out character offsets."""
    search = compile_regex(pattern.encode()).search
    return lambda text: search(text.encode()) is not None
