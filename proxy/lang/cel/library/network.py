"""Kubernetes' IP and CIDR libraries."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import ClassVar, Final

from proxy.lang.cel.library.conversions import cannot_convert
from proxy.lang.cel.overloads import Library
from proxy.model.errors import EvaluationError

LIBRARY: Final = Library()

_LONGEST: Final = 64


@dataclass(frozen=True, slots=True)
class Ip:
    cel_name: ClassVar[str] = "net.IP"

    address: IPv4Address | IPv6Address

    def __str__(self) -> str:
        return str(self.address)


@dataclass(frozen=True, slots=True)
class Cidr:
    cel_name: ClassVar[str] = "net.CIDR"

    ip: Ip
    length: int

    def __str__(self) -> str:
        return f"{self.ip}/{self.length}"

    def mask(self, ip: Ip) -> Ip:
        address = ip.address
        spare = address.max_prefixlen - self.length
        return Ip(type(address)(int(address) >> spare << spare))


@LIBRARY.define("ip", str, returns=Ip)
def _ip(text: str) -> Ip:
    try:
        address = ip_address(text[:_LONGEST])
    except ValueError:
        raise cannot_convert(text, "an IP address") from None
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise cannot_convert(text, "an IP address without a zone or a mapped IPv4 address")
    return Ip(address)


@LIBRARY.define("cidr", str, returns=Cidr)
def _cidr(text: str) -> Cidr:
    address, _, length = text.rpartition("/")
    if not re.fullmatch("0|[1-9][0-9]{0,2}", length) or int(length) > (ip := _ip(address)).address.max_prefixlen:
        raise cannot_convert(text, "a CIDR")
    return Cidr(ip, int(length))


def succeeds(parse: Callable[..., object]) -> Callable[..., bool]:
    """`isIP` for `ip`, and so on."""

    def test(*arguments: object) -> bool:
        try:
            parse(*arguments)
        except EvaluationError:
            return False
        return True

    return test


@LIBRARY.define(".containsIP", Cidr, (Ip, str), returns=bool)
def _contains_ip(network: Cidr, given: Ip | str) -> bool:
    ip = _ip(given) if isinstance(given, str) else given
    return ip.address.version == network.ip.address.version and network.mask(ip) == network.mask(network.ip)


@LIBRARY.define(".containsCIDR", Cidr, (Cidr, str), returns=bool)
def _contains_cidr(network: Cidr, given: Cidr | str) -> bool:
    inner = _cidr(given) if isinstance(given, str) else given
    return inner.length >= network.length and _contains_ip(network, inner.ip)


@LIBRARY.define(".isLinkLocalMulticast", Ip, returns=bool)
def _is_link_local_multicast(ip: Ip) -> bool:
    packed = ip.address.packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0x0F == 2


@LIBRARY.define(".isGlobalUnicast", Ip, returns=bool)
def _is_global_unicast(ip: Ip) -> bool:
    """As Go has it: private addresses count."""
    address = ip.address
    special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not special and address.packed != b"\xff" * 4


LIBRARY.add("isIP", (str,), bool, succeeds(_ip))
LIBRARY.add("isCIDR", (str,), bool, succeeds(_cidr))
LIBRARY.add("string", ((Ip, Cidr),), str, str)
LIBRARY.add("ip.isCanonical", (str,), bool, lambda text: str(_ip(text)) == text)
LIBRARY.add(".family", (Ip,), int, lambda ip: ip.address.version)
LIBRARY.add(".isUnspecified", (Ip,), bool, lambda ip: ip.address.is_unspecified)
LIBRARY.add(".isLoopback", (Ip,), bool, lambda ip: ip.address.is_loopback)
LIBRARY.add(".isLinkLocalUnicast", (Ip,), bool, lambda ip: ip.address.is_link_local)
LIBRARY.add(".ip", (Cidr,), Ip, lambda network: network.ip)
LIBRARY.add(".masked", (Cidr,), Cidr, lambda network: Cidr(network.mask(network.ip), network.length))
LIBRARY.add(".prefixLength", (Cidr,), int, lambda network: network.length)
