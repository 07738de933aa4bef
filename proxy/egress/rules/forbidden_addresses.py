"""The addresses and names that nothing may call. It is a table because `ipaddress`'s own predicates miss several."""

import re
from ipaddress import IPv4Address, IPv6Network, ip_network
from typing import Final

from proxy.egress.rules.url import Address

# The first row that holds an address names it.
_NETWORKS: Final = tuple(
    (ip_network(network), what)
    for network, what in (
        ("169.254.0.0/16", "link-local, where cloud metadata services listen"),
        ("0.0.0.0/8", "an alias of this host"),
        ("224.0.0.0/4", "multicast"),
        ("240.0.0.0/4", "reserved or broadcast"),
        ("192.0.0.0/24", "reserved for protocol assignments"),
        ("168.63.129.16/32", "Azure's platform service"),
        ("100.100.100.200/32", "Alibaba Cloud's metadata service"),
        ("fe80::/10", "link-local"),
        ("::/96", "unspecified or IPv4-compatible"),
        ("ff00::/8", "multicast"),
        ("fd00:ec2::/32", "an AWS instance service"),
        ("fd20:ce::254/128", "Google Cloud's metadata service"),
        ("fd00:c1::a9fe:a9fe/128", "Oracle Cloud's metadata service"),
        ("fd00:a9fe:a9fe::1/128", "Akamai's metadata service"),
        ("fd00:42::42/128", "Scaleway's metadata service"),
        ("2002::/16", "a 6to4 tunnel"),
        ("2001::/32", "a Teredo tunnel"),
        ("64:ff9b:1::/48", "a local IPv4 translation"),
        ("::ffff:0:0:0/96", "a stateless IPv4 translation"),
    )
)
_NOT_PUBLIC: Final = tuple(
    map(
        ip_network,
        (
            *("10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15"),
            *("192.0.2.0/24", "192.88.99.0/24", "198.51.100.0/24", "203.0.113.0/24"),
            *("::/3", "4000::/2", "8000::/1", "2001::/23", "2001:db8::/32", "3fff::/20"),
        ),
    )
)
"""Clusters use the ranges for documentation and benchmarks too. Of IPv6, only 2000::/3 is given out."""
_CARRIERS_OF_IPV4: Final = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))

_METADATA_NAME: Final = re.compile(
    r"metadata(\.google\.internal|\.goog|\.tencentyun\.com|\.platformequinix\.com|\.packet\.net)?"
    r"|instance-data(\..+\.internal)?"
    r"|api\.metadata\.cloud\.ibm\.com"
)
_API_SERVER_NAME: Final = re.compile(r"kubernetes(\.default(\.svc(\..+)?)?)?")
_LOOPBACK_NAME: Final = re.compile(r"(.+\.)?localhost|localhost\.localdomain|ip6-(localhost|loopback)")


def unwrapped(address: Address) -> Address:
    """The IPv4 address that a mapped or NAT64 address leads to. Any other address is itself."""
    if any(address in network for network in _CARRIERS_OF_IPV4):
        return IPv4Address(address.packed[-4:])
    return address


def is_loopback(address: Address) -> bool:
    return unwrapped(address).is_loopback


def is_public(address: Address) -> bool:
    inner = unwrapped(address)
    return not (forbidden_address(address) or any(inner in network for network in _NOT_PUBLIC))


def is_loopback_name(name: str) -> bool:
    return _LOOPBACK_NAME.fullmatch(name.removesuffix(".")) is not None


def forbidden_address(address: Address) -> str:
    """Why no setting can allow this address, or nothing."""
    if getattr(address, "scope_id", None):
        return "the address has a zone id"
    address = unwrapped(address)
    if not address.is_loopback:
        for network, what in _NETWORKS:
            if address in network:
                return f"the address is {what}"
    return ""


def forbidden_name(name: str) -> str:
    """Why no setting can allow this host name, or nothing."""
    name = name.removesuffix(".")
    if _METADATA_NAME.fullmatch(name):
        return "the host is a cloud metadata service"
    return "the host is the API server" if _API_SERVER_NAME.fullmatch(name) else ""
