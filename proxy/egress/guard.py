"""The one place that opens connections for policies, the upstream and the egress listener."""

import asyncio
import errno
import os
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from time import monotonic
from typing import Final, NamedTuple

import aiohappyeyeballs

from proxy.egress.rules.forbidden_addresses import unwrapped
from proxy.egress.rules.origins import EgressRules, Trust
from proxy.egress.rules.url import Address, Origin
from proxy.egress.settings import EgressSettings
from proxy.model.sample import Sample

Resolve = Callable[[str], Awaitable[Sequence[Address]]]
Dial = Callable[[Sequence[Address], int], Awaitable[socket.socket]]
"""Connects to one of the addresses."""

_OURS: Final = "the address is the API server or one of our own listeners"
_OWN_NAMES_TTL: Final = 30.0


class EgressRefused(Exception):
    """Its message quotes neither host nor address."""


class _HostAndPort(NamedTuple):
    host: str
    port: int


@dataclass(slots=True)
class _OwnName:
    addresses: set[Address] = field(default_factory=set)
    resolved: float = 0.0
    lookup: asyncio.Task[None] | None = None


async def resolve_name(name: str) -> list[Address]:
    answers = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(host) for *_, (host, *_) in answers))


async def dial_addresses(addresses: Sequence[Address], port: int) -> socket.socket:
    targets = [(_family(address), socket.SOCK_STREAM, 0, "", (str(address), port)) for address in addresses]
    connection = await aiohappyeyeballs.start_connection(targets, happy_eyeballs_delay=0.25)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class EgressGuard:
    def __init__(self, settings: EgressSettings, resolve: Resolve = resolve_name, dial: Dial = dial_addresses) -> None:
        self.settings = settings
        self._rules = EgressRules(settings.allow_egress, settings.egress_strict)
        self._resolve = resolve
        self._dial = dial
        self._own_addresses: set[tuple[Address, int]] = set()
        self._own_ports: set[int] = set()
        """Of listeners on every local address."""
        self._own_names: dict[_HostAndPort, _OwnName] = {}
        self._dials = 0
        self._refusals = 0
        # In a Pod the API server is in reach even when we have no client for it.
        if host := os.environ.get("KUBERNETES_SERVICE_HOST"):
            self.forbid(host, int(os.environ.get("KUBERNETES_SERVICE_PORT") or 443))

    def forbid(self, host: str, port: int) -> None:
        """Puts the API server or a listener of ours out of reach, under any name that leads to it."""
        try:
            address = unwrapped(ip_address(host.strip("[]") or "::"))
        except ValueError:
            self._own_names.setdefault(_HostAndPort(host.lower().removesuffix("."), port), _OwnName())
            return
        if address.is_unspecified:
            self._own_ports.add(port)
        else:
            self._own_addresses.add((address, port))

    def permits(self, origin: Origin, trust: Trust) -> bool:
        """Whether the settings leave this origin open. Its addresses may still be refused."""
        return self._rules.judge_origin(origin, trust) is None

    def check(self, origin: Origin, trust: Trust) -> None:
        """Raises EgressRefused for all that can be refused without resolving."""
        if refusal := self._rules.judge_origin(origin, trust):
            raise self._refused(refusal.reason)
        address = origin.address
        if (origin.host.removesuffix("."), origin.port) in self._own_names or (
            address is not None and self._is_ours(address, origin.port)
        ):
            raise self._refused(_OURS)

    async def addresses(self, origin: Origin, trust: Trust) -> Sequence[Address]:
        """Resolves once. One forbidden answer refuses them all."""
        self.check(origin, trust)
        literal = origin.address
        answers = await self._resolve(origin.host) if literal is None else [literal]
        await self._resolve_own_names(origin.port)
        for address in answers:
            if refusal := self._rules.judge_address(address, origin, trust):
                raise self._refused(refusal.reason)
            if self._is_ours(address, origin.port):
                raise self._refused(_OURS)
        return answers

    async def connect(self, origin: Origin, trust: Trust) -> socket.socket:
        """A connection to a checked address. Raises EgressRefused or OSError."""
        addresses = await self.addresses(origin, trust)
        self._dials += 1
        return await self._dial(addresses, origin.port)

    def samples(self) -> Iterable[Sample]:
        yield Sample("egress_dials", "counter", "Connections that the egress guard let through.", self._dials)
        yield Sample("egress_refusals", "counter", "Calls that the egress guard refused.", self._refusals)

    def _refused(self, reason: str) -> EgressRefused:
        self._refusals += 1
        return EgressRefused(reason)

    def _is_ours(self, address: Address, port: int) -> bool:
        address = unwrapped(address)
        return (
            (address, port) in self._own_addresses
            or (port in self._own_ports and _is_local(address))
            or any(key.port == port and address in own.addresses for key, own in self._own_names.items())
        )

    async def _resolve_own_names(self, port: int) -> None:
        """The lookups outlive a call that runs out of time, so a slow resolver does not fail every call."""
        lookups = []
        for key, own in self._own_names.items():
            if key.port == port:
                if own.lookup is None or (own.lookup.done() and monotonic() - own.resolved > _OWN_NAMES_TTL):
                    own.lookup = asyncio.create_task(self._resolve_own_name(key.host, own))
                lookups.append(own.lookup)
        if lookups:
            await asyncio.wait(lookups)

    async def _resolve_own_name(self, name: str, own: _OwnName) -> None:
        with suppress(OSError):  # The last answers stay forbidden.
            own.addresses = {unwrapped(address) for address in await self._resolve(name)}
        own.resolved = monotonic()


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _is_local(address: Address) -> bool:
    """Only an address of this host can be bound. Nothing is sent."""
    if address.is_loopback:
        return True
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        # Any other failure, such as running out of descriptors, says nothing, and must not open the way.
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True
