"""The leader's decision of which keyring the webhook configurations should hold."""

import asyncio
from collections.abc import Callable
from time import time
from typing import Final

from proxy.control.callers.gate import Gate
from proxy.control.webhooks.tokens import Keyring, new_key

KEY_LIFETIME: Final = 12 * 3600
"""A replica can be cut off for this long. Whoever read the keyring can make tokens for twice as long."""
_PLAIN_GRACE: Final = 15.0
"""Seconds for which plain paths count after the webhooks have left them, for an API server that lags."""
_NOTICE: Final = 2.0
"""Seconds for every replica to learn that plain paths are coming back."""


class Issuer:
    """`all_know_tokens` says whether every replica that serves is known to take a token."""

    def __init__(self, gate: Gate, all_know_tokens: Callable[[], bool], *, required: bool, rotation: float) -> None:
        self._gate = gate
        self._all_know_tokens = all_know_tokens
        self._required = required
        self._rotation = rotation
        self._first_keys = new_key(), new_key()
        self._inherited: Keyring | None = None

    async def run(self) -> None:
        """One term as leader. It may follow an outage, in which users saw the token, so that token is replaced."""
        self._inherited = self._gate.keyring
        await asyncio.Future()

    def wanted(self) -> Keyring:
        gate, stored = self._gate, self._gate.keyring
        held_back = not self._required or (gate.registered_plain and not self._all_know_tokens())
        if stored is None:
            key, next_key = self._first_keys
            serial = _next_serial(0)
            return Keyring(key, next_key, "", serial, serial, serial, not held_back, held_back or gate.registered_plain)
        age = gate.age(stored.serial)
        if held_back:
            noticed = gate.registered_plain or (stored.plain and age >= _NOTICE)
            changed = stored._replace(plain=True, in_use=stored.in_use and not noticed)
        elif gate.registered_plain and not (stored.in_use and stored.plain):
            changed = stored._replace(plain=True, in_use=True)
        elif not gate.settled:
            changed = stored
        elif stored.plain and age >= min(_PLAIN_GRACE, self._rotation):
            changed = stored._replace(plain=False)
        elif age >= self._rotation:
            return _rotated(stored)
        elif stored == self._inherited:
            return stored._replace(serial=_next_serial(stored.serial))
        else:
            changed = stored
        return stored if changed == stored else changed._replace(serial=_next_serial(stored.serial))


def _rotated(stored: Keyring) -> Keyring:
    """The token in use has had its time, so every API server has it, and those before it can end."""
    serial = _next_serial(stored.serial)
    rotated = stored._replace(serial=serial, oldest=stored.serial, previous_key="")
    if serial - stored.key_since < KEY_LIFETIME:
        return rotated
    return rotated._replace(key=stored.next_key, next_key=new_key(), previous_key=stored.key, key_since=serial)


def _next_serial(last: int) -> int:
    """It follows the clock, so that none comes twice after a restore from backup. Clocks need not agree."""
    return max(last + 1, int(time()))
