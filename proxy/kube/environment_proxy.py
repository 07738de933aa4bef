"""The proxy that kubectl would take from HTTPS_PROXY, HTTP_PROXY and NO_PROXY.

Python's own reading differs from Go's: it prefers lower case, knows no CIDR ranges, and sends loopback to the proxy.
"""

import os
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from proxy.kube.errors import ConfigError


def proxy_from_environment(server: str) -> str | None:
    """Raises ConfigError, which does not quote the value, since that may hold a password."""
    url = urlsplit(server)
    name = f"{url.scheme.upper()}_PROXY"
    proxy = _variable(name)
    if not proxy or _is_direct(url.hostname or "", url.port or (443 if url.scheme == "https" else 80)):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not is_http_url(proxy):
        raise ConfigError(f"{name} must be an http:// or https:// URL")
    return proxy


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _is_direct(host: str, port: int) -> bool:
    address = _address(host)
    if host == "localhost" or (address is not None and address.is_loopback):
        return True
    entries = (each.strip().lower() for each in _variable("NO_PROXY").split(","))
    return any(_covers(entry, host, port) for entry in entries if entry)


def _covers(entry: str, host: str, port: int) -> bool:
    address = _address(host)
    if entry == "*":
        return True
    if "/" in entry:
        try:
            return address is not None and address in ip_network(entry, strict=False)
        except ValueError:
            return False
    if ":" in entry and _address(entry) is None:
        entry, _, listed_port = entry.rpartition(":")
        if listed_port not in ("", str(port)):
            return False
    if address is not None:
        return address == _address(entry.strip("[]"))
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}")


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None
