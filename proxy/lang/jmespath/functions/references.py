"""Kyverno's functions on images, URLs and versions."""

import re
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Final
from urllib.parse import urlsplit

from proxy.lang.jmespath.errors import FunctionError, quoted
from proxy.values.kubernetes.image import parse_image
from proxy.values.semver import Version, parse_range, parse_version

_INTERNAL_NETWORKS: Final = tuple(
    map(ip_network, ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1/128", "fc00::/7"))
)
_INTERNAL_DOMAINS: Final = (".localhost", ".local", ".localdomain", ".svc", ".internal", ".home.arpa")
_HOST_NAME: Final = re.compile(r"(?:[a-z0-9_-]++\.)*+(?!0x)[a-z][a-z0-9-]*+")
_LONGEST_URL: Final = 65536


def image_normalize(reference: str) -> str:
    try:
        return parse_image(reference).reference
    except ValueError as error:
        raise FunctionError("the argument is not an image reference", f"{quoted(reference)}: {error}") from None


def is_external_url(url: str) -> bool:
    """A name is judged by its domain. Resolving it would let a requester make us send DNS queries."""
    try:
        host = urlsplit(url).hostname if len(url) <= _LONGEST_URL and url.isprintable() and "\\" not in url else None
        if _HOST_NAME.fullmatch(name := (host or "").removesuffix(".")):
            return "." in name and not name.endswith(_INTERNAL_DOMAINS)
        address = ip_address(host or "")
    except ValueError:
        raise FunctionError("the argument is not a URL with a valid host", quoted(url)) from None
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return not any(address in network for network in _INTERNAL_NETWORKS)


def semver_compare(version: str, versions: str) -> bool:
    """What is not a version is below every version, so that a tag such as `latest` is too old."""
    test = parse_range(versions)
    if test is None:
        raise FunctionError("the second argument is not a range of versions", quoted(versions))
    return test(parse_version(version) or Version(-1, 0, 0))
