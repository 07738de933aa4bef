"""Sizes, counts, periods and listening addresses as settings spell them."""

from typing import NamedTuple

from proxy.values.go.duration import parse_seconds
from proxy.values.kubernetes.quantity import parse_quantity


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """`HOST:PORT`, `[IPV6]:PORT`, or `:PORT` for every interface."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise ValueError(f'"{text}" is not HOST:PORT')
    return Address(host.removeprefix("[").removesuffix("]"), int(port))


def parse_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise ValueError(f'"{text}" is not a whole number above 0')
    return int(text)


def parse_period(text: str) -> float:
    seconds = parse_seconds(text)
    if seconds < 1:
        raise ValueError("it must be 1s or more")
    return seconds


def parse_size(text: str) -> int:
    """Bytes, written as a Kubernetes quantity."""
    quantity = parse_quantity(text.removesuffix("B"))
    if quantity is None or quantity.value < 1:
        raise ValueError(f'"{text}" is not a size such as 65536, 512Ki or 32Mi')
    return int(quantity.value)


def format_size(size: int) -> str:
    for suffix, unit in (("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)):
        if size >= unit and size % unit == 0:
            return f"{size // unit}{suffix}"
    return str(size)
