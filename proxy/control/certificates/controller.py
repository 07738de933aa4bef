"""Our serving certificate, kept in a Secret that every replica watches.

A renewal has three steps, so that no call fails: trust the next CA, serve the next certificate, forget the old CA.
The Secret alone says which step is due, so any leader can carry on.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from time import monotonic
from typing import Final, NamedTuple

import structlog
from cryptography import x509

from proxy.control.certificates.issue import CLOCK_SKEW, Pair, issue, names_all, signed_by
from proxy.control.own_objects import Watched, blank, fetch, save, with_metadata
from proxy.control.settings import ClusterSettings
from proxy.documents.files import InputError
from proxy.kube.ca_bundle import read_bundle, write_bundle
from proxy.kube.client import KubeClient
from proxy.kube.installation import ObjectRef
from proxy.kube.reconciler import Reconciler
from proxy.values.json import Json, map_at, text_at

log = structlog.get_logger()

ROTATE_ANNOTATION: Final = "admission-proxy/rotate"

_KEYS: Final = ("ca.crt", "tls.crt", "tls.key", "next.crt", "next.key")
_NO_PAIR: Final = Pair(b"", b"")
_LONGEST_SPREAD: Final = 5.0
"""Seconds for every API server to learn of a new caBundle."""


class Keys(NamedTuple):
    bundle: bytes = b""
    serving: Pair = _NO_PAIR
    next: Pair = _NO_PAIR

    @classmethod
    def of(cls, secret: Json) -> "Keys":
        bundle, *parts = (b64decode(text_at(secret, "data", key)) for key in _KEYS)
        return cls(bundle, Pair(*parts[:2]), Pair(*parts[2:]))

    def stored_in(self, secret: Json) -> Json:
        values = zip(_KEYS, (self.bundle, *self.serving, *self.next), strict=True)
        others = {key: value for key, value in map_at(secret, "data").items() if key not in _KEYS}
        return {**secret, "data": others | {key: b64encode(value).decode() for key, value in values if value}}


class Renewal(NamedTuple):
    hosts: Sequence[str]
    lifetime: float
    overlap: float

    def usable(self, pair: Pair, bundle: bytes) -> x509.Certificate | None:
        certificate = pair.parsed()
        if certificate is None or certificate.not_valid_after_utc <= datetime.now(UTC):
            return None
        trusted = any(signed_by(certificate, authority) for authority in read_bundle(bundle))
        return certificate if trusted and names_all(certificate, self.hosts) else None

    def advance(self, keys: Keys, *, forced: bool, registered_for: float) -> Keys:
        """The next step, or the same keys. `registered_for` is how long the webhooks have held these keys' bundle."""
        serving = self.usable(keys.serving, keys.bundle)
        if self.usable(keys.next, keys.bundle):
            spread = registered_for >= min(self.overlap, _LONGEST_SPREAD)
            return Keys(keys.bundle, keys.next) if spread or serving is None else keys
        if serving is None or forced or _is_due(serving):
            authority, pair = issue(self.hosts, self.lifetime)
            bundle = write_bundle(read_bundle(keys.bundle)) + authority
            return Keys(bundle, keys.serving, pair) if serving else Keys(bundle, pair)
        if registered_for >= self.overlap:
            issuers = (authority for authority in read_bundle(keys.bundle) if signed_by(serving, authority))
            return Keys(write_bundle(issuers), keys.serving)
        return keys


def _is_due(certificate: x509.Certificate) -> bool:
    end = certificate.not_valid_after_utc
    return end - datetime.now(UTC) < (end - certificate.not_valid_before_utc - CLOCK_SKEW) / 3


class CertificateController:
    """Every replica runs `secret`; the leader runs `chore` too.

    `registered_bundles` gives the caBundle of each of our webhooks, or None while they are not known.
    """

    def __init__(
        self,
        client: KubeClient,
        place: ObjectRef,
        settings: ClusterSettings,
        hosts: Sequence[str],
        install: Callable[[bytes, bytes], object],
        registered_bundles: Callable[[], set[bytes] | None],
        on_change: Callable[[], None],
    ) -> None:
        self.secret = Watched(client, place, self._secret_changed)
        self.reconciler = Reconciler("certificate", self._renew)
        self.in_use = Keys()
        """The last good contents of the Secret."""
        self._client = client
        self._renewal = Renewal(hosts, settings.certificate_lifetime, settings.certificate_overlap)
        self._install = install
        self._registered_bundles = registered_bundles
        self._on_change = on_change
        self._registered: tuple[Keys, float] | None = None

    def bundle(self) -> bytes | None:
        """What the webhooks should trust, or None while that is not known."""
        current = self.secret.synced and self.in_use.bundle and Keys.of(self.secret.value) == self.in_use
        return self.in_use.bundle if current else None

    def _secret_changed(self) -> None:
        keys = Keys.of(self.secret.value)
        # Any host will do: during a rollout that changes the address, the leader may be of the other generation.
        if keys != self.in_use and (certificate := self._renewal._replace(hosts=()).usable(keys.serving, keys.bundle)):
            try:
                if keys.serving != self.in_use.serving:
                    self._install(*keys.serving)
                    log.info("certificate in use", expires=certificate.not_valid_after_utc.isoformat())
                self.in_use = keys
            except InputError as error:
                log.error("the Secret's certificate cannot be used", cause=str(error))
        self.reconciler.wake()
        self._on_change()

    async def _renew(self) -> float:
        pause = min(self._renewal.overlap / 4, 2)
        registered = self._registered_bundles()
        if not self.secret.synced or registered is None:
            self._registered = None
            return 0.1
        place = self.secret.place
        secret = self.secret.value or await fetch(self._client, place) or blank(place)
        stored = keys = Keys.of(secret)
        annotations = dict(map_at(secret, "metadata", "annotations"))
        forced = annotations.pop(ROTATE_ANNOTATION, None) is not None
        if not self._renewal.usable(stored.serving, stored.bundle):
            # Deleted or damaged. What replicas still serve stays trusted, and gives way in an orderly renewal.
            trusted = (stored.bundle, self.in_use.bundle, *sorted(registered))
            bundle = write_bundle(authority for each in trusted for authority in read_bundle(each))
            keys, forced = Keys(bundle, self.in_use.serving, stored.next), True
        keys = self._renewal.advance(keys, forced=forced, registered_for=self._registered_for(keys, registered))
        if keys != stored or forced:
            await save(self._client, place, keys.stored_in(with_metadata(secret, annotations=annotations)))
        return pause

    def _registered_for(self, keys: Keys, registered: set[bytes]) -> float:
        if not registered <= {keys.bundle}:
            self._registered = None
            return 0
        if self._registered is None or self._registered[0] != keys:
            self._registered = keys, monotonic()
        return monotonic() - self._registered[1]
