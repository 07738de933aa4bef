"""The names and the text of stamps. See docs/stored-formats.md."""

from enum import StrEnum
from typing import Final, NamedTuple

import orjson

from proxy.kube.installation import Installation, ObjectRef
from proxy.values.json import Json

REQUESTER_STAMP: Final = "admission-proxy/requester"
TTL_STAMP: Final = "admission-proxy/ttl"
TTL_LABEL: Final = "cleanup.kyverno.io/ttl"
KEY_LABEL: Final = "admission-proxy/stamp-key"
NOTE_LABEL: Final = "admission-proxy/note"
"""On the Event that carries a note: the uid of what is deleted, or `connect`."""
NOTE_ANNOTATION: Final = "admission-proxy/note"
CONNECT_NOTE: Final = "connect"


class Purpose(StrEnum):
    REQUESTER = "requester"
    TTL = "ttl"
    NOTE = "note"


class StampPath(StrEnum):
    REQUESTER = "/stamp/requester"
    TTL = "/stamp/ttl"
    """For a requester who may delete the object."""
    NO_TTL = "/stamp/no-ttl"
    NOTE = "/stamp/note"


class Claims(NamedTuple):
    purpose: str
    group: str
    resource: str
    namespace: str
    name: str
    generate_name: str
    """For an object whose name the API server was yet to choose."""
    uid: str
    """Empty for a CREATE, whose object has none yet."""
    time: int
    says: Json

    @property
    def signed_bytes(self) -> bytes:
        return orjson.dumps(self._asdict(), option=orjson.OPT_SORT_KEYS)


class SignedClaims(NamedTuple):
    claims: Claims
    key: str
    signature: bytes

    def __str__(self) -> str:
        return orjson.dumps(self.claims._asdict() | {"key": self.key, "signature": self.signature.hex()}).decode()

    @classmethod
    def parse(cls, text: Json) -> "SignedClaims | None":
        try:
            fields = orjson.loads(text)
            key, signature = fields.pop("key"), bytes.fromhex(fields.pop("signature"))
            return cls(Claims(**fields), bytes.fromhex(key).hex(), signature) if len(key) == 16 else None
        except (AttributeError, KeyError, TypeError, ValueError):
            return None


def _revision(installation: Installation, suffix: str) -> ObjectRef:
    return ObjectRef("apps/v1", "ControllerRevision", installation.namespace, f"{installation.name}-{suffix}")


def key_place(installation: Installation, key: str) -> ObjectRef:
    """Where a replica publishes the public half of its key. `serve` may already create objects of this kind there."""
    return _revision(installation, f"stamp-key-{key}")


def beacon_place(installation: Installation) -> ObjectRef:
    """`reconcile` makes it, and `serve` knows by it that `reconcile` is installed, even through an outage."""
    return _revision(installation, "reconcile")


def notes_path(installation: Installation) -> str:
    return ObjectRef("v1", "Event", installation.namespace, "").collection
