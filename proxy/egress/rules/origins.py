"""Which origins and addresses a call may go to. The checks at load and the guard that dials share these verdicts."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Final, NamedTuple

from proxy.egress.rules.forbidden_addresses import (
    forbidden_address,
    forbidden_name,
    is_loopback,
    is_loopback_name,
    is_public,
)
from proxy.egress.rules.url import Address, Origin, parse_origin_pattern


class Trust(Enum):
    """Who chose the origin."""

    OPERATOR = auto()
    """A setting names it: the upstream."""
    AUTHOR = auto()
    """A cluster-scoped policy writes it out."""
    PUBLIC = auto()
    """A requester chose this image registry, or a registry named this host. Unless listed, it must be public HTTPS."""
    ANYONE = auto()
    """It came from a variable, or through the egress listener."""


class Refusal(NamedTuple):
    reason: str
    """Quotes neither host nor address."""
    allowable: bool = False
    """Whether naming the origin in --allow-egress would lift it."""


_LOOPBACK: Final = Refusal("the host is loopback, and --allow-egress does not name this exact origin", allowable=True)
_NOT_PUBLIC: Final = Refusal(
    "the host is not a public one on HTTPS port 443, and --allow-egress does not list the origin", allowable=True
)
_UNLISTED: Final = Refusal("--allow-egress does not list the origin", allowable=True)


class EgressRules:
    def __init__(self, allow: Iterable[str] = (), strict: bool = False) -> None:
        self.patterns = [parse_origin_pattern(text) for text in allow]
        self._exact = {pattern.origin for pattern in self.patterns if not pattern.subdomains}
        self._strict = strict

    def judge_origin(self, origin: Origin, trust: Trust) -> Refusal | None:
        """All that can be said before a name is resolved."""
        address = origin.address
        if address is not None:
            if refusal := self.judge_address(address, origin, trust):
                return refusal
        elif reason := forbidden_name(origin.host):
            return Refusal(reason)
        elif is_loopback_name(origin.host) and not self._may_be_loopback(origin, trust):
            return _LOOPBACK
        if trust is Trust.OPERATOR or (trust is Trust.AUTHOR and not self._strict):
            return None
        if self._is_listed(origin):
            return None
        if trust is not Trust.PUBLIC or self._strict:
            return _UNLISTED
        return None if origin.scheme == "https" and origin.port == 443 else _NOT_PUBLIC

    def judge_address(self, address: Address, origin: Origin, trust: Trust) -> Refusal | None:
        """The verdict on one address that the origin's host stands for."""
        if reason := forbidden_address(address):
            return Refusal(reason)
        if is_loopback(address) and not self._may_be_loopback(origin, trust):
            return _LOOPBACK
        return _NOT_PUBLIC if trust is Trust.PUBLIC and not (is_public(address) or self._is_listed(origin)) else None

    def _is_listed(self, origin: Origin) -> bool:
        return any(pattern.matches(origin) for pattern in self.patterns)

    def _may_be_loopback(self, origin: Origin, trust: Trust) -> bool:
        return trust is Trust.OPERATOR or origin in self._exact
