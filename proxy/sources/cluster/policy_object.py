"""What is remembered of each policy object in the cluster. Its size does not depend on the object's."""

from dataclasses import dataclass
from hashlib import blake2b
from math import inf
from sys import intern
from typing import Final, NamedTuple

import orjson
import structlog

from proxy.documents.fields import FieldError
from proxy.documents.files import Document
from proxy.model.memory_budget import Account, Holding
from proxy.policy.meaning import meaning_of
from proxy.policy.metadata import expiry
from proxy.policy.stand_in import WIDEST_CLAIM, Claim, claim_of
from proxy.policy.weight import weigh
from proxy.sources.cluster.stored_status import StoredStatus, summarize_status
from proxy.values.json import Json, text_at

log = structlog.get_logger()

OBJECT_WEIGHT: Final = 1500
"""Bytes for a PolicyObject, its place in the watch and what became of it."""
LONGEST_MESSAGE: Final = 4096

_EARLIER_VERSIONS: Final = 4
_BODY_OVERHEAD: Final = 200


def as_document(meaning: Json) -> Document:
    return Document(meaning, "/".join(filter(None, identity_of(meaning)[1:])))


def identity_of(item: Json) -> tuple[str, str, str, str]:
    """Group, kind, namespace and name."""
    group = text_at(item, "apiVersion").partition("/")[0]
    return group, text_at(item, "kind"), text_at(item, "metadata", "namespace"), text_at(item, "metadata", "name")


def encode(meaning: Json) -> bytes:
    return orjson.dumps(meaning, option=orjson.OPT_SORT_KEYS)


def digest_of(body: bytes) -> bytes:
    return blake2b(body, digest_size=20).digest()


class PolicyVersion(NamedTuple):
    """One state of a policy object's meaning."""

    digest: bytes
    revision: int
    """A resourceVersion at which the object had it. Those of one object rise."""
    weight: int


@dataclass(frozen=True, slots=True)
class PolicyObject:
    uid: str
    kind: str
    namespace: str
    name: str
    created: str
    generation: Json
    version: PolicyVersion
    earlier: tuple[PolicyVersion, ...]
    """The last few before it, since edits can come faster than they are compiled."""
    claim: Claim | None
    """For a namespaced policy."""
    expires: float
    """For an exception, in seconds since the epoch."""
    status: StoredStatus

    @property
    def source(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


class Bodies:
    """The JSON of the versions that watches brought last. One that has been dropped is read again if it is needed."""

    def __init__(self, account: Account, heaviest: int) -> None:
        self.heaviest = heaviest
        """No namespaced policy that weighs more can run."""
        self._most = account.budget.total // 64
        self._held = Holding(account, "")
        self._bodies: dict[bytes, bytes] = {}

    def get(self, version: PolicyVersion) -> bytes | None:
        return self._bodies.get(version.digest)

    def note(
        self, meaning: Json, revision: int, *, known: PolicyVersion | None = None, counts: bool = True
    ) -> PolicyVersion:
        body = encode(meaning)
        digest = digest_of(body)
        if known and known.digest == digest:
            return known._replace(revision=revision)
        most = self.heaviest if is_tenants(meaning) else float("inf")
        weight = weigh(meaning, most) if counts else 0
        if counts and weight <= most and digest not in self._bodies:
            self._bodies[digest] = bytes(memoryview(body))  # orjson leaves spare room in what it returns.
            size = self._held.size + len(body) + _BODY_OVERHEAD
            while size > self._most:
                size -= len(self._bodies.pop(next(iter(self._bodies)))) + _BODY_OVERHEAD
            self._held.resize(size)
        return PolicyVersion(digest, revision, weight)


def is_tenants(item: Json) -> bool:
    """Whether it counts against a namespace's limit. Exceptions count only where administrators write them."""
    return bool(text_at(item, "metadata", "namespace")) and text_at(item, "kind") != "PolicyException"


def summarize(item: Json, before: PolicyObject | None, bodies: Bodies, *, counts: bool) -> PolicyObject:
    """`counts` is false for an object in a namespace where it has no effect."""
    metadata, meaning = item["metadata"], meaning_of(item)
    before = before if before and before.uid == metadata["uid"] else None
    known = before.version if before else None
    version = bodies.note(meaning, int(metadata["resourceVersion"]), known=known, counts=counts)
    if before and before.version.digest == version.digest:
        earlier, claim = before.earlier, before.claim
    else:
        earlier = (before.version, *before.earlier)[:_EARLIER_VERSIONS] if before else ()
        claim = _claim_or_widest(meaning) if counts and is_tenants(item) else None
    return PolicyObject(
        metadata["uid"],
        intern(item["kind"]),
        intern(text_at(metadata, "namespace")),
        metadata["name"],
        text_at(metadata, "creationTimestamp"),
        metadata.get("generation"),
        version,
        earlier,
        claim,
        _expiry_of(item),
        summarize_status(item.get("status")),
    )


def _claim_or_widest(meaning: Json) -> Claim | None:
    try:
        return claim_of(meaning)
    except Exception:
        # A watch that fails ends the process. One tenant's object must not do that to every replica.
        log.exception("cannot tell what a policy matches", policy=as_document(meaning).source)
        return WIDEST_CLAIM


def _expiry_of(item: Json) -> float:
    try:
        return expiry(item) if item["kind"] == "PolicyException" else inf
    except FieldError:
        return inf  # The loader reports it, and such an exception excuses nothing.
