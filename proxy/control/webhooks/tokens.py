"""Tokens, and the keyring on our webhook configurations from which they are made.

A token is a serial number with its HMAC, so a replica can verify one that it has never seen. The API server quotes
tokens in its errors. It never quotes the keyring.
"""

import hashlib
import hmac
import secrets
from typing import Final, NamedTuple

import orjson

from proxy.kube.redaction import TOKEN
from proxy.values.json import Json, text_at

KEYRING_ANNOTATION: Final = "admission-proxy/callers"


def new_key() -> str:
    return secrets.token_hex(32)


def key_id(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:8]


def sign(key: str, serial: int) -> str:
    digest = hmac.digest(key.encode(), b"%d" % serial, "sha256")
    return f"/t-{key_id(key)}-{serial}-{digest[:16].hex()}"


class Keyring(NamedTuple):
    """The fields are the keys of the annotation's JSON."""

    key: str
    next_key: str
    """Published a key's lifetime before it is used, for replicas that are cut off by then."""
    previous_key: str
    """Empty once none of its tokens counts."""
    key_since: int
    """The first serial that `key` signed."""
    serial: int
    """It rises with every change."""
    oldest: int
    """The lowest serial that still counts."""
    in_use: bool
    """Whether the webhooks are to carry the token."""
    plain: bool
    """Whether a path with no token still counts."""

    @classmethod
    def of(cls, configuration: Json) -> "Keyring | None":
        """None if it is missing or damaged, and then the leader writes it again."""
        try:
            stored = orjson.loads(text_at(configuration, "metadata", "annotations", KEYRING_ANNOTATION))
            keyring = cls(*(stored[name] for name in cls._fields))
        except (ValueError, KeyError, TypeError):
            return None
        well_typed = tuple(map(type, keyring)) == (str, str, str, int, int, int, bool, bool)
        return keyring if well_typed and keyring.key and keyring.next_key else None

    @property
    def annotation(self) -> str:
        return orjson.dumps(self._asdict()).decode()

    @property
    def keys(self) -> list[str]:
        return list(filter(None, (self.key, self.next_key, self.previous_key)))

    @property
    def prefix(self) -> str:
        """What goes before the path of each webhook."""
        return sign(self.key, self.serial) if self.in_use else ""


def prefix_of(hook: Json) -> str:
    found = TOKEN.search(text_at(hook, "clientConfig", "url") or text_at(hook, "clientConfig", "service", "path"))
    return found[0] if found else ""


def with_prefix(hook: Json, prefix: str, webhook_url: str) -> Json:
    client = hook["clientConfig"]
    if webhook_url:
        address = {"url": webhook_url + prefix + client["url"].removeprefix(webhook_url)}
    else:
        address = {"service": client["service"] | {"path": prefix + client["service"]["path"]}}
    return hook | {"clientConfig": client | address}
