"""Signing and checking stamps. Each replica has its own key, whose private half never leaves its memory."""

import asyncio
import hashlib
from contextlib import suppress
from datetime import datetime
from time import time
from typing import Final

import orjson
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from proxy.control.own_objects import blank, fetch, remove, with_metadata
from proxy.control.stamps.format import KEY_LABEL, Claims, SignedClaims, key_place
from proxy.kube.client import KubeClient
from proxy.kube.errors import KubeError
from proxy.kube.installation import LABELS, Installation
from proxy.values.json import Json, list_at, text_at

_SIGNS_FOR: Final = 86400
KEY_LIFETIME: Final = 90 * 86400
"""How long a public key is kept. `reconcile` copies what a stamp says into its ledger when it first sees it."""


class StampSigner:
    """It makes a key only once it has something to sign."""

    def __init__(self, client: KubeClient, installation: Installation) -> None:
        self._client = client
        self._installation = installation
        self._private: Ed25519PrivateKey | None = None
        self._name = ""
        self._ends = 0.0
        self._turn = asyncio.Lock()

    async def sign(self, claims: Claims) -> SignedClaims:
        """Raises a KubeError if no key can be published."""
        async with self._turn:
            if self._private is None or time() > self._ends:
                self._private = await self._publish_key()
        return SignedClaims(claims, self._name, self._private.sign(claims.signed_bytes))

    async def _publish_key(self) -> Ed25519PrivateKey:
        private = Ed25519PrivateKey.generate()
        public = private.public_key().public_bytes_raw()
        name = hashlib.sha256(public).hexdigest()[:16]
        place = key_place(self._installation, name)
        record = with_metadata(blank(place), labels=LABELS | {KEY_LABEL: self._installation.name})
        await self._client.request(
            "POST", place.collection, body=record | {"revision": 0, "data": {"ed25519": public.hex()}}
        )
        self._name, self._ends = name, time() + _SIGNS_FOR
        with suppress(KubeError):  # The next key's turn will do.
            listed = await self._client.request(
                "GET", place.collection, query={"labelSelector": f"{KEY_LABEL}={self._installation.name}"}
            )
            for each in list_at(listed, "items"):
                if datetime.fromisoformat(each["metadata"]["creationTimestamp"]).timestamp() < time() - KEY_LIFETIME:
                    await remove(self._client, place._replace(name=each["metadata"]["name"]))
        return private


class StampChecker:
    def __init__(self, client: KubeClient, installation: Installation) -> None:
        self._client = client
        self._installation = installation
        self._keys: dict[str, Ed25519PublicKey] = {}

    async def claims_of(self, text: Json) -> Claims | None:
        """None unless a replica of ours signed them. Raises a KubeError if that cannot be told now."""
        stamp = SignedClaims.parse(text)
        if stamp is None:
            return None
        if stamp.key not in self._keys:
            public = text_at(await fetch(self._client, key_place(self._installation, stamp.key)), "data", "ed25519")
            if not public:
                return None
            self._keys[stamp.key] = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public))
        try:
            self._keys[stamp.key].verify(stamp.signature, stamp.claims.signed_bytes)
        except (InvalidSignature, orjson.JSONEncodeError):
            return None
        return stamp.claims
