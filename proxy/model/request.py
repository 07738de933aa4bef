"""One admission request."""

import os
from collections.abc import Mapping
from time import monotonic, time
from typing import Final, NamedTuple

from proxy.values.json import Json, map_at, text_at

OPERATIONS: Final = ("CREATE", "UPDATE", "DELETE", "CONNECT")
NAME_LABEL: Final = "kubernetes.io/metadata.name"
"""The API server keeps it equal to a Namespace's name."""


class Shape(NamedTuple):
    """The part of a request that rules are indexed by. A plain tuple of these fields is an equal key."""

    group: str
    version: str
    resource: str
    subresource: str
    kind: str
    """The kind of the object that was sent: `Scale` for `deployments/scale`."""
    operation: str
    namespace: str
    """Empty for a cluster-scoped object, Namespaces included."""


class MalformedRequest(ValueError):
    """The document is not an AdmissionRequest."""


class Request:
    """A view of an AdmissionRequest whose envelope has been checked. Its objects may hold anything."""

    __slots__ = (
        "_arrival_time",
        "_name",
        "_seed",
        "group",
        "key",
        "kind",
        "namespace",
        "object",
        "old_object",
        "operation",
        "raw",
        "received",
        "resource",
        "scoped_namespace",
        "uid",
        "version",
    )

    _arrival_time: float
    _seed: str

    def __init__(self, raw: Json) -> None:
        try:
            resource = raw.get("resource") or raw["kind"]
            group = resource.get("group") or ""
            plural = resource.get("resource") or ""
            namespace = raw.get("namespace") or ""
            is_namespace = plural == "namespaces" and not group
            scoped_namespace = "" if is_namespace else namespace
            version, kind, operation = resource["version"], raw["kind"]["kind"], raw["operation"]
            key = (group, version, plural, raw.get("subResource") or "", kind, operation, scoped_namespace)
            uid = raw["uid"]
            "".join(key) + uid + namespace  # The quickest check that all are strings.
        except KeyError as error:
            raise MalformedRequest(f"the request lacks {error}") from None
        except (AttributeError, TypeError):
            raise MalformedRequest(
                "request, request.kind and request.resource must be maps, and uid, operation, namespace and the "
                "parts of kind and resource must be strings"
            ) from None
        if operation not in OPERATIONS:
            raise MalformedRequest(f"request.operation must be one of {', '.join(OPERATIONS)}")
        if is_namespace:
            raw = _without_forged_name(raw)
        self.raw: dict[str, Json] = raw
        self.key: tuple[str, str, str, str, str, str, str] = key
        """The shape as a plain tuple, which is quicker to make. It is for use as a key, and not to be read."""
        self.uid: str = uid
        self.group: str = group
        self.version: str = version
        self.resource: str = plural
        self.kind: str = kind
        self.operation: str = operation
        self.scoped_namespace: str = scoped_namespace
        """Empty for a cluster-scoped object, Namespaces included."""
        self.namespace: str = namespace
        """As the API server sends it: for a Namespace, its own name."""
        self.object: Json = raw.get("object")
        self.old_object: Json = raw.get("oldObject")
        self.received = monotonic()
        self._name = ""

    @property
    def shape(self) -> Shape:
        return Shape(*self.key)

    @property
    def subject(self) -> Json:
        """The object that the request is about: the old one for a DELETE."""
        return self.old_object if self.object is None else self.object

    @property
    def name(self) -> str:
        if not self._name:
            self._name = (
                text_at(self.subject, "metadata", "name")
                or text_at(self.raw, "name")
                or text_at(self.subject, "metadata", "generateName")
            )
        return self._name

    @property
    def username(self) -> str:
        return text_at(self.raw, "userInfo", "username")

    @property
    def groups(self) -> tuple[str, ...]:
        user = self.raw.get("userInfo")
        groups = user.get("groups") if type(user) is dict else None
        return tuple(group for group in groups if type(group) is str) if type(groups) is list else ()

    @property
    def dry_run(self) -> bool:
        return self.raw.get("dryRun") is True

    def changed(self, fields: Mapping[str, Json]) -> "Request":
        """A request that might have come in this one's place: at the same time, but with these fields."""
        other = Request({**self.raw, **fields})
        other.received, other._arrival_time, other._seed = self.received, self.arrival_time(), self.seed()
        return other

    def resume(self, seed: str, arrival_time: float) -> None:
        """Gives rules the random numbers and the time that they had in an earlier call for the same write."""
        self._seed, self._arrival_time = seed, arrival_time

    def arrival_time(self) -> float:
        if not hasattr(self, "_arrival_time"):
            self._arrival_time = time() - (monotonic() - self.received)
        return self._arrival_time

    def seed(self) -> str:
        """Secret, so that a requester who knows the uid cannot predict what `random` gives."""
        if not hasattr(self, "_seed"):
            self._seed = os.urandom(16).hex()
        return self._seed


def _without_forged_name(raw: Json) -> Json:
    """Until a Namespace's name is generated, its name label is whatever the requester wrote. That is never stored."""
    metadata, labels = map_at(raw, "object", "metadata"), map_at(raw, "object", "metadata", "labels")
    if metadata.get("name") or NAME_LABEL not in labels:
        return raw
    labels = {key: value for key, value in labels.items() if key != NAME_LABEL}
    return {**raw, "object": {**raw["object"], "metadata": {**metadata, "labels": labels}}}
