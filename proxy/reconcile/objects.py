"""Where a stored object is, and which part of it counts as its content."""

from collections.abc import Mapping
from datetime import datetime
from typing import Final, NamedTuple

from proxy.control.stamps.format import REQUESTER_STAMP, TTL_STAMP
from proxy.values.json import Json, dig, list_at, map_at, text_at

OWNER_ANNOTATION: Final = "admission-proxy/owner"
HANDLED_ANNOTATION: Final = "admission-proxy/handled"
OWN_ANNOTATIONS: Final = (OWNER_ANNOTATION, HANDLED_ANNOTATION, REQUESTER_STAMP, TTL_STAMP)

_RECORD_KEEPING: Final = (
    *OWN_ANNOTATIONS,
    "deployment.kubernetes.io/",
    "deprecated.daemonset.",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "kubernetes.io/service-account.uid",
)
_NOT_BODY: Final = ("apiVersion", "kind", "metadata", "status")


class Locator(NamedTuple):
    """The same for every version in which an object is served."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, item: Json) -> "Locator":
        group = text_at(item, "apiVersion").rpartition("/")[0]
        namespace, name = text_at(item, "metadata", "namespace"), text_at(item, "metadata", "name")
        return cls(group, text_at(item, "kind"), namespace, name)

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


def uid_of(item: Json) -> str:
    return text_at(item, "metadata", "uid")


def labels_of(item: Json) -> Mapping[str, Json]:
    return map_at(item, "metadata", "labels")


def annotations_of(item: Json) -> Mapping[str, Json]:
    return map_at(item, "metadata", "annotations")


def is_terminating(item: Json) -> bool:
    return bool(dig(item, "metadata", "deletionTimestamp"))


def is_record_keeping(annotation: str) -> bool:
    """Whether we or a controller of Kubernetes keep a record in it. To take it away would start a tug of war."""
    return annotation.startswith(_RECORD_KEEPING)


def body_of(item: Json) -> dict[str, Json]:
    return {key: part for key, part in item.items() if key not in _NOT_BODY}


def content_of(item: Json) -> dict[str, Json]:
    """What an author decides: no status, and of the metadata only labels and annotations."""
    annotations = {key: text for key, text in annotations_of(item).items() if not is_record_keeping(key)}
    return body_of(item) | {"metadata": {"labels": dict(labels_of(item)), "annotations": annotations}}


def epoch_of(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0


def created_at(item: Json) -> float:
    return epoch_of(text_at(item, "metadata", "creationTimestamp"))


def changed_at(item: Json, subresource: str = "") -> float:
    """When it was last written to, as far as its managed fields tell."""
    entries = list_at(item, "metadata", "managedFields")
    times = [text_at(each, "time") for each in entries if text_at(each, "subresource") == subresource]
    return max(created_at(item), epoch_of(max(times, default="")))


def revision_of(item: Json) -> int:
    text = text_at(item, "metadata", "resourceVersion")
    return int(text) if text.isdecimal() else 0
