"""Parsing an API server path once, so that what is authorized and what is sent cannot differ.

The author's text alone decides which part each variable stands in. Values are put into those parts and never parsed.
"""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple
from urllib.parse import unquote, unquote_plus

from proxy.model.lookup import HOLE, ApiPath

MAX_PART: Final = 1024
MAX_QUERY: Final = 8192

ENDPOINTS: Final = frozenset(
    {"api", "apis", "version", "openapi/v2", "openapi/v3", ".well-known/openid-configuration", "openid/v1/jwks"}
)
# The API server reads these as something other than a resource when they follow a version or a namespace.
_VERBS: Final = ("watch", "proxy")
_NAMESPACE_SUBRESOURCES: Final = ("status", "finalize")
_SELECTORS: Final = ("labelSelector", "fieldSelector")

_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_VERSION = re.compile(r"v\d+((alpha|beta)\d+)?")


class PathRefused(ValueError):
    """The message is in our own words and quotes nothing, so anyone may see it."""


class NamesNothing(Exception):
    """A variable left a part empty. Sent as it is, the path would name something wider."""


class _PathPart(NamedTuple):
    role: str
    pieces: list[str]
    """Decoded text, with one variable between each two pieces."""

    def fill(self, values: list[str]) -> str:
        """The text, taking values from the end of the list."""
        text = self.pieces[0]
        for piece in self.pieces[1:]:
            value = values.pop()
            if "," in value and self.role in _SELECTORS and "=" in text.rpartition(",")[2]:
                raise PathRefused("a value would add a term to the selector")
            text += value + piece
        return text


class PathTemplate:
    """A path with HOLE for each variable. `expressions` are the variables as the author wrote them."""

    def __init__(self, text: str, expressions: Sequence[str] = ()) -> None:
        if text.count(HOLE) != len(expressions) or not text.replace(HOLE, "").isprintable():
            raise PathRefused("the path holds a control character")
        if "#" in text:
            raise PathRefused("the path holds a fragment")
        path, _, query = text.partition("?")
        segments = path.removeprefix("/").removesuffix("/").split("/")
        if "" in segments:
            raise PathRefused("the path has an empty segment")
        pieces = [_decode(segment, in_query=False) for segment in segments]
        decoded = [HOLE.join(each) for each in pieces]
        self._parts = [_PathPart(*pair) for pair in zip(_roles(decoded, expressions), pieces, strict=True)]
        self._query = [_parameter(parameter) for parameter in query.split("&") if parameter]
        self.outline = self._build([HOLE] * len(expressions), outline=True)
        """The path as far as it is known at load: a part that depends on a variable holds HOLE."""
        check_parts(ApiPath(*(_stand_in(part) for part in self.outline)))  # type: ignore[arg-type]

    def _build(self, values: Sequence[str], *, outline: bool = False) -> ApiPath:
        left = list(reversed(values))
        found: dict[str, str] = {}
        for part in self._parts:
            text = part.fill(left)
            if not text:
                raise NamesNothing
            found[part.role] = f"{found[part.role]}/{text}" if part.role in found else text
        prefix = found.pop("prefix", "")
        if api_version := found.pop("api_version", ""):
            group, version = (HOLE, HOLE) if outline else _split_api_version(api_version, prefix, "resource" in found)
            found.update(group=group, version=version)
        return ApiPath(
            found.get("group", ""),
            found.get("version", ""),
            found.get("resource", ""),
            found.get("namespace", ""),
            found.get("name", ""),
            found.get("subresource", ""),
            tuple((part.role, part.fill(left)) for part in self._query),
            found.get("endpoint", ""),
        )


def fill_path(template: PathTemplate, values: tuple[str, ...]) -> ApiPath:
    """The path with these values in it. Raises PathRefused or NamesNothing."""
    return check_parts(template._build(values))


def parse_api_path(text: str) -> ApiPath:
    """A path without variables. Raises PathRefused."""
    return PathTemplate(text).outline


def check_parts(path: ApiPath) -> ApiPath:
    """The path, if the API server will read each of its parts as that part. Raises PathRefused."""
    group, version, resource, namespace, name, subresource, query, endpoint = path
    for role, text in zip(("group", "version", "resource", "namespace", "name", "subresource"), path[:6], strict=True):
        if text in (".", "..") or "/" in text or "%" in text or not text.isprintable():
            raise PathRefused(f'the {role} is "." or "..", or holds "/", "%" or a control character')
        if len(text) > MAX_PART:
            raise PathRefused(f"the {role} is longer than {MAX_PART} characters")
    if endpoint:
        if endpoint not in ENDPOINTS or any(path[:6]):
            raise PathRefused("the path names no resource, and is not a discovery or version path")
    elif not (version or group) or (resource and not version) or (subresource and not name):
        raise PathRefused("the path is incomplete")
    if (namespace or name) and not resource:
        raise PathRefused("the path is incomplete")
    if resource in _VERBS or any(key in ("watch", "follow") for key, _ in query):
        raise PathRefused("a lookup cannot watch or proxy")
    if (namespace and resource in _NAMESPACE_SUBRESOURCES) or (
        resource == "namespaces" and subresource and subresource not in _NAMESPACE_SUBRESOURCES
    ):
        raise PathRefused("a value would change the meaning of the path")
    if not all((key + value).isprintable() for key, value in query):
        raise PathRefused("the query holds a control character")
    if sum(len(key) + len(value) + 2 for key, value in query) > MAX_QUERY:
        raise PathRefused(f"the query is longer than {MAX_QUERY} characters")
    return path


def _stand_in(part: object) -> object:
    if isinstance(part, tuple):
        return tuple(_stand_in(each) for each in part)
    return str(part).replace(HOLE, "x")


def _decode(text: str, *, in_query: bool) -> list[str]:
    pieces = text.split(HOLE)
    if any(_BAD_ESCAPE.search(piece) for piece in pieces):
        raise PathRefused("the path holds a malformed % escape")
    try:
        decoded = [(unquote_plus if in_query else unquote)(piece, errors="strict") for piece in pieces]
    except UnicodeDecodeError:
        raise PathRefused("the path holds an escape that is not UTF-8") from None
    if not "".join(decoded).isprintable():
        raise PathRefused("the path holds a control character")
    if not in_query and any("/" in piece for piece in decoded):
        raise PathRefused('the path holds an escaped "/"')
    return decoded


def _parameter(text: str) -> _PathPart:
    key, _, value = text.partition("=")
    if HOLE in key:
        raise PathRefused("a variable may fill the value of a query parameter, but not its name")
    return _PathPart(_decode(key, in_query=True)[0], _decode(value, in_query=True))


def _roles(segments: list[str], expressions: Sequence[str]) -> list[str]:
    head = segments[0]
    if head == HOLE and segments[1:2] == [HOLE]:
        roles = ["prefix", "api_version"]
    elif HOLE in head:
        raise PathRefused("a variable fills one segment, so the path must start with /api/ or /apis/")
    elif head not in ("api", "apis") or len(segments) == 1:
        return ["endpoint"] * len(segments)
    elif head == "api":
        roles = ["prefix", "version"]
    elif segments[1] == HOLE and _stands_for_api_version(segments[2:], expressions):
        roles = ["prefix", "api_version"]
    else:
        roles = ["prefix", "group", "version"]
    rest = segments[len(roles) :]
    if len(rest) > 2 and rest[0] == "namespaces" and rest[2] not in _NAMESPACE_SUBRESOURCES:
        roles += ["keyword", "namespace"]
    roles += ["resource", "name", "subresource"]
    if len(segments) > len(roles):
        raise PathRefused("the path goes on past a subresource")
    return roles[: len(segments)]


def _stands_for_api_version(after: list[str], expressions: Sequence[str]) -> bool:
    """Whether the variable after /apis/ is a group and a version, and not a group alone."""
    if not after:
        return True
    if after[1:2] == ["namespaces"]:
        return False
    if HOLE not in after[0]:
        return not _VERSION.fullmatch(after[0])
    own, following = expressions[0].lower(), expressions[1].lower()
    return "version" not in following and ("version" in own or "group" not in own)


def _split_api_version(text: str, prefix: str, has_resource: bool) -> tuple[str, str]:
    if prefix not in ("api", "apis"):
        raise PathRefused("the path must start with /api/ or /apis/")
    first, slash, second = text.partition("/")
    if slash:
        if not (first and second):
            raise PathRefused("the apiVersion is malformed")
        if prefix == "api":
            raise NamesNothing
        return first, second
    if prefix == "api":
        return "", first
    if has_resource:
        raise NamesNothing
    return first, ""
