"""A service URL with variables. Each value fills the part that it stands in, and can change no other."""

import re
from collections.abc import Iterator, Sequence
from typing import Final
from urllib.parse import quote, unquote

from proxy.egress.rules.url import (
    MAX_URL_LENGTH,
    Origin,
    Url,
    UrlRefused,
    encode_target,
    has_dot_segment,
    parse_origin,
    parse_url,
)

_HOLE: Final = "\0"
_PARTS: Final = re.compile(r"((?:[^/?#]*://)?[^/?#]*)([^?#]*)(\?[^#]*)?")


class UrlTemplate:
    """Its methods raise UrlRefused."""

    def __init__(self, pieces: Sequence[str | None]) -> None:
        """None stands for a variable."""
        if any(piece and _HOLE in piece for piece in pieces):
            raise UrlRefused("the URL holds a control character")
        outline = "".join(_HOLE if piece is None else piece for piece in pieces)
        parts = _PARTS.match(outline)
        assert parts is not None
        self._is_one_variable = outline == _HOLE
        self._origin_outline, path, query = parts.groups("")
        self._segments = _encoded(path or "/").split("/")
        self._query = _encoded(query)
        if _HOLE in outline[parts.end() :]:
            raise UrlRefused("a variable stands in the fragment, which is never sent")
        if any(_HOLE in parameter.partition("=")[0] for parameter in query.split("&")):
            raise UrlRefused("a variable can fill the value of a query parameter, but not its name")
        self.origin: Origin | None = None
        """Known only if the author wrote it out."""
        if _HOLE not in self._origin_outline:
            self.origin = parse_origin(self._origin_outline)
        elif "@" in self._origin_outline:
            raise UrlRefused("the URL holds user info")
        elif not re.match(r"(?i)https?://|[^:]*\0", self._origin_outline):
            raise UrlRefused("the URL must begin with http:// or https://")

    def fill(self, values: Sequence[str]) -> Url:
        if sum(map(len, values)) > MAX_URL_LENGTH:
            raise UrlRefused(f"the URL is longer than {MAX_URL_LENGTH} characters")
        if self._is_one_variable:
            return parse_url(values[0])
        plain = iter(values)
        escaped = (quote(value, safe="", errors="replace") for value in plain)
        origin = self.origin or parse_origin(_filled(self._origin_outline, plain))
        path = "/".join([_segment(outline, escaped) for outline in self._segments])
        return Url(origin, path + _filled(self._query, escaped))


def _encoded(outline: str) -> str:
    """Piece by piece, so that no value can complete a % escape that the author began."""
    return _HOLE.join(map(encode_target, outline.split(_HOLE)))


def _filled(outline: str, values: Iterator[str]) -> str:
    first, *others = outline.split(_HOLE)
    return first + "".join([next(values) + other for other in others])


def _segment(outline: str, values: Iterator[str]) -> str:
    if _HOLE not in outline:
        return outline
    segment = _filled(outline, values)
    # Many servers decode %2F before they resolve dots, and take an empty segment for none.
    if not unquote(segment).strip("/") or has_dot_segment(unquote(segment)):
        raise UrlRefused('a variable makes a path segment empty, "." or ".."')
    return segment
