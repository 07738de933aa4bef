"""Kubernetes' URL library, which reads URLs as Go's `net/url` does."""

import re
from dataclasses import dataclass
from typing import ClassVar, Final
from urllib.parse import quote, unquote, unquote_plus, unquote_to_bytes

from proxy.lang.cel.library.conversions import cannot_convert
from proxy.lang.cel.library.network import succeeds
from proxy.lang.cel.overloads import Library
from proxy.model.build_budget import ITEM, build
from proxy.model.scope import Scope

LIBRARY: Final = Library()

_SCHEME: Final = r"([A-Za-z][A-Za-z0-9+.-]*+):"
_BAD_ESCAPE: Final = r"%(?![0-9a-fA-F]{2})"
_USER: Final = r"[A-Za-z0-9._:~!$&'()*+,;=%@-]*+"
_HOST: Final = r"""(?:[A-Za-z0-9._:~!$&'()*+,;=\[\]<>"\x80-\U0010ffff-]|%25|%[89a-fA-F][0-9a-fA-F])*+"""
_ESCAPED_PATH: Final = r"[A-Za-z0-9._:~!$&'()*+,;=%@/\[\]-]*+"


@dataclass(frozen=True, slots=True)
class CelUrl:
    cel_name: ClassVar[str] = "kubernetes.URL"

    scheme: str
    user: str
    host: str
    path: str
    query: str
    fragment: str
    opaque: str = ""


def _split(text: str, fragment: str = "", *, request: bool) -> CelUrl | None:
    """A request's URL has no fragment, and without a scheme no host."""
    if re.search(r"[\x00-\x1f\x7f]", text) or re.search(_BAD_ESCAPE, fragment):
        return None
    found = re.match(_SCHEME, text)
    scheme = found[1].lower() if found else ""
    rest, _, query = text[found.end() if found else 0 :].partition("?")
    if not rest.startswith("/") and text != "*":
        return CelUrl(scheme, "", "", "", query, fragment, rest) if scheme else None
    user = host = ""
    if rest.startswith("//") and (scheme or not (request or rest.startswith("///"))):
        authority, slash, path = rest[2:].partition("/")
        user, _, host = authority.rpartition("@")
        rest = slash + path
        port = host.rpartition("]")[2] if host.startswith("[") else "".join(host.rpartition(":")[1:]) * (":" in host)
        if not (re.fullmatch(_USER, user) and re.fullmatch(_HOST, host) and re.fullmatch("(:[0-9]*+)?", port)):
            return None
    if re.search(_BAD_ESCAPE, rest) or re.search(_BAD_ESCAPE, user):
        return None
    return CelUrl(scheme, user, unquote(host), rest, query, fragment)


def request_url(scope: Scope, text: str) -> CelUrl:
    """An absolute URL or an absolute path."""
    build(scope, 8 * len(text))
    url = _split(text, request=True)
    if url is None:
        raise cannot_convert(text, "a URL")
    return url


@LIBRARY.define("url", str, returns=CelUrl, scoped=True)
def _url(scope: Scope, text: str) -> CelUrl:
    request_url(scope, text)
    before, _, fragment = text.partition("#")
    url = _split(before, fragment, request=False)
    if url is None:
        raise cannot_convert(text, "a URL")
    return url


def _hostname(scope: Scope, url: CelUrl) -> str:
    host, _ = _host_and_port(scope, url)
    return host


def _port(scope: Scope, url: CelUrl) -> str:
    _, port = _host_and_port(scope, url)
    return port


def _host_and_port(scope: Scope, url: CelUrl) -> tuple[str, str]:
    build(scope, len(url.host))
    host, colon, port = url.host.rpartition(":")
    if not colon or not re.fullmatch("[0-9]*+", port):
        host, port = url.host, ""
    return host[1:-1] if host.startswith("[") and host.endswith("]") else host, port


@LIBRARY.define(".getEscapedPath", CelUrl, returns=str, scoped=True)
def _escaped_path(scope: Scope, url: CelUrl) -> str:
    build(scope, 12 * len(url.path))
    return url.path if re.fullmatch(_ESCAPED_PATH, url.path) else quote(unquote_to_bytes(url.path), safe="$&+,/:;=@")


@LIBRARY.define(".getQuery", CelUrl, returns=dict, scoped=True)
def _query(scope: Scope, url: CelUrl) -> dict[str, list[str]]:
    build(scope, len(url.query) + 4 * ITEM * url.query.count("&"))
    values: dict[str, list[str]] = {}
    for parameter in scope.each(url.query.split("&")):
        if parameter and ";" not in parameter and not re.search(_BAD_ESCAPE, parameter):
            name, _, value = parameter.partition("=")
            values.setdefault(unquote_plus(name), []).append(unquote_plus(value))
    return values


LIBRARY.add("isURL", (str,), bool, succeeds(request_url), scoped=True)
LIBRARY.add(".getScheme", (CelUrl,), str, lambda url: url.scheme)
LIBRARY.add(".getHost", (CelUrl,), str, lambda url: url.host)
LIBRARY.add(".getHostname", (CelUrl,), str, _hostname, scoped=True)
LIBRARY.add(".getPort", (CelUrl,), str, _port, scoped=True)
