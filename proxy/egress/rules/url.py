"""URLs and origins, read strictly: text that two parsers could take for different hosts is refused."""

import re
from ipaddress import IPv4Address, IPv6Address
from typing import Final, NamedTuple
from urllib.parse import quote

Address = IPv4Address | IPv6Address

DEFAULT_PORTS: Final = {"http": 80, "https": 443}
MAX_URL_LENGTH: Final = 16384

_URL: Final = re.compile(r"([^:/?#]*)://([^/?#]*)([^#]*)")
_AUTHORITY: Final = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::(.*))?")
_NAME: Final = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_ENDS_IN_NUMBER: Final = re.compile(r"(?:\A|\.)(?:[0-9]+|0x[0-9a-f]*)\.?\Z")
_PORT: Final = re.compile(r"[1-9][0-9]{0,4}")
_CONTROL: Final = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_BAD_ESCAPE: Final = re.compile(r"%(?![0-9A-Fa-f]{2})")
_DOT_SEGMENT: Final = re.compile(r"(?:\A|[/\\])\.\.?(?:\Z|[/\\;])")


class UrlRefused(ValueError):
    """Its message never quotes the URL, which may have been made from fetched data."""


class Origin(NamedTuple):
    scheme: str
    host: str
    """A name in lower case, or an address as Python prints it, without brackets."""
    port: int

    @property
    def address(self) -> Address | None:
        """The host, if it is not a name."""
        if ":" in self.host:
            return IPv6Address(self.host)
        return IPv4Address(self.host) if self.host.rpartition(".")[2].isdigit() else None

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class Url(NamedTuple):
    origin: Origin
    target: str
    """The path and query, as they are sent."""

    def __str__(self) -> str:
        return f"{self.origin}{self.target}"


class OriginPattern(NamedTuple):
    """An origin, or with `subdomains` every name below its host."""

    origin: Origin
    subdomains: bool

    def matches(self, origin: Origin) -> bool:
        if not self.subdomains:
            return origin == self.origin
        scheme, host, port = self.origin
        return origin.scheme == scheme and origin.port == port and origin.host.endswith(f".{host}")


def parse_url(text: str) -> Url:
    """An absolute http or https URL. Its fragment is dropped, since none is ever sent."""
    origin, rest = split_url(text)
    target = encode_target(rest.partition("#")[0])
    return Url(origin, target if target.startswith("/") else f"/{target}")


def parse_origin(text: str) -> Origin:
    origin, rest = split_url(text)
    if rest not in ("", "/"):
        raise UrlRefused("an origin is a scheme, a host and a port, with no path, query or fragment")
    return origin


def parse_origin_pattern(text: str) -> OriginPattern:
    """`https://example.com:8443` or `https://*.example.com`."""
    plain = text.replace("://*.", "://", 1)
    if "*" in plain:
        raise UrlRefused("a wildcard can only be the first label of a name, as in https://*.example.com")
    pattern = OriginPattern(parse_origin(plain), subdomains=plain != text)
    if pattern.subdomains and pattern.origin.address is not None:
        raise UrlRefused("a wildcard cannot stand in an address")
    return pattern


def encode_target(text: str) -> str:
    """A path or query with the characters escaped that a request line cannot hold. Its own escapes stay."""
    if _CONTROL.search(text):
        raise UrlRefused("the URL holds a control character")
    if _BAD_ESCAPE.search(text):
        raise UrlRefused("the URL holds a malformed % escape")
    return quote(text, safe="%/?:@!$&'()*+,;=[]")


def has_dot_segment(path: str) -> bool:
    """Whether some server would take a part of this decoded path for `.` or `..`."""
    return _DOT_SEGMENT.search(path) is not None


def split_url(text: str) -> tuple[Origin, str]:
    """The origin, and all that follows it as it was written."""
    if len(text) > MAX_URL_LENGTH:
        raise UrlRefused(f"the URL is longer than {MAX_URL_LENGTH} characters")
    if _CONTROL.search(text):
        raise UrlRefused("the URL holds a control character")
    url = _URL.match(text)
    if url is None or (scheme := url[1].lower()) not in DEFAULT_PORTS:
        raise UrlRefused("the URL must begin with http:// or https://")
    if "@" in url[2]:
        raise UrlRefused("the URL holds user info")
    authority = _AUTHORITY.fullmatch(url[2])
    if authority is None:
        raise UrlRefused("the host is malformed")
    host, port = parse_host(authority[1]), authority[2]
    if port is not None and not (_PORT.fullmatch(port) and int(port) < 65536):
        raise UrlRefused("the port is not a plain number from 1 to 65535")
    return Origin(scheme, host, int(port or DEFAULT_PORTS[scheme])), text[url.end(2) :]


def parse_host(text: str) -> str:
    """As `Origin.host` holds it."""
    # Before lower(), which turns the Kelvin sign into a k.
    if not text.isascii():
        raise UrlRefused("the host is not ASCII; write an international name in its xn-- form")
    text = text.lower()
    if text.startswith("["):
        if "%" in text:
            raise UrlRefused("the address has a zone id")
        try:
            return str(IPv6Address(text[1:-1]))
        except ValueError:
            raise UrlRefused("the host is not an IPv6 address") from None
    if len(text) > 254 or not _NAME.fullmatch(text):
        raise UrlRefused("the host is malformed" if text else "the URL has no host")
    if not _ENDS_IN_NUMBER.search(text):
        return text
    try:
        return str(IPv4Address(text))
    except ValueError:
        raise UrlRefused("a numeric host must be four plain decimal numbers") from None
