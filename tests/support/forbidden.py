"""Forbidden hosts in every spelling, listed apart from the product's table. Only for classifiers and PaperNetwork."""

from ipaddress import IPv4Address, IPv6Address

_IPV4 = """
    169.254.169.254 169.254.0.0 169.254.170.2 169.254.255.255 0.0.0.0 0.0.0.1 0.255.255.255 224.0.0.1 239.255.255.255
    240.0.0.0 255.255.255.255 192.0.0.0 192.0.0.192 192.0.0.255 168.63.129.16 100.100.100.200
"""
_IPV6 = """
    fe80::1 febf:ffff::1 :: ::2 ::a9fe:a9fe ::7f00:1 ::a00:1 ff02::1 fd00:ec2::254 fd00:ec2:ffff::23 fd20:ce::254
    fd00:c1::a9fe:a9fe fd00:a9fe:a9fe::1 fd00:42::42 2002:a9fe:a9fe::1 2002:808:808:: 2001::1 2001:0:ffff::1
    64:ff9b:1::808:808 64:ff9b:1:ffff::1 ::ffff:0:a9fe:a9fe
"""
_NAMES = """
    metadata metadata.google.internal metadata.goog instance-data instance-data.ec2.internal
    instance-data.eu-west-1.compute.internal metadata.tencentyun.com metadata.platformequinix.com metadata.packet.net
    api.metadata.cloud.ibm.com kubernetes kubernetes.default kubernetes.default.svc kubernetes.default.svc.cluster.local
"""
_FULL_WIDTH = str.maketrans("0123456789.", "０１２３４５６７８９。")


def _carried(address):
    return [address, f"::ffff:{address}", f"64:ff9b::{address}"]


def _plain(address):
    return f"[{address}]" if ":" in address else address


def odd_spellings(address):
    """What some resolver or parser reads as this IPv4 address."""
    number, (a, b, c, d) = int(IPv4Address(address)), IPv4Address(address).packed
    return [
        *(str(number), hex(number), f"0{number:o}", f"{a}.{number & 0xFFFFFF}", f"{a}.{b}.{number & 0xFFFF}"),
        *(f"{a:#x}.{b:#x}.{c:#x}.{d:#x}", f"0X{a:X}.{b}.{c}.{d}", f"0{a:o}.0{b:o}.0{c:o}.0{d:o}", f"{a}.{b}.{c}.0{d}"),
        *(f"{address}.", address.translate(_FULL_WIDTH), address.replace(".", "%2e"), f"[{address}]"),
        *(f"example.com@{address}", f"example.com:80@{address}", f"{address}\\@example.com", f"{address}\t"),
    ]


def _spellings(address):
    if ":" not in address:
        return [address, *odd_spellings(address)]
    parsed = IPv6Address(address)
    return [f"[{form}]" for form in (address, parsed, parsed.exploded.upper(), f"{address}%25eth0", f"{address}%1")]


ADDRESSES = [form for address in _IPV4.split() for form in _carried(address)] + _IPV6.split()
LOOPBACK_ADDRESSES = [*_carried("127.0.0.1"), "127.255.255.254", "::1"]

PLAIN_HOSTS = [*map(_plain, ADDRESSES), *_NAMES.split()]
"""Those that --allow-egress can name, to no effect."""

HOSTS = list(
    dict.fromkeys(
        [form for address in ADDRESSES for form in _spellings(address)]
        + [form for name in _NAMES.split() for form in (name, name.upper(), f"{name}.")]
        + [*odd_spellings("127.0.0.1"), *odd_spellings("10.0.0.1"), "[fd12::1%25eth0]"]
    )
)
LOOPBACK_HOSTS = [*map(_plain, LOOPBACK_ADDRESSES), "[0:0:0:0:0:0:0:1]", "localhost", "LOCALHOST.", "app.localhost"]

PLAIN_ORIGINS = [f"{scheme}://{host}" for host in PLAIN_HOSTS for scheme in ("http", "https")]
