"""What the built-in variables of a rule hold."""

from collections.abc import Collection
from typing import Final

from proxy.model.request import OPERATIONS
from proxy.schemas.catalog import KindCatalog
from proxy.schemas.place import Place
from proxy.values.kubernetes.workloads import CONTAINER_LISTS


def _strings(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "string")


_ENVELOPE: Final = {
    **_strings("uid", "name", "namespace", "subResource", "requestSubResource"),
    **{name: {"fields": _strings("group", "version", "kind")} for name in ("kind", "requestKind")},
    **{name: {"fields": _strings("group", "version", "resource")} for name in ("resource", "requestResource")},
    **{name: {"items": "string"} for name in ("roles", "clusterRoles")},
    "operation": {"enum": OPERATIONS},
    "userInfo": "authentication.v1.UserInfo",
    "dryRun": "boolean",
    "options": "any",
}
_IMAGE: Final = _strings("registry", "name", "path", "tag", "digest", "reference", "referenceWithTag", "jsonPointer")
IMAGES: Final = Place([{"fields": {name: {"values": {"fields": _IMAGE}} for name in CONTAINER_LISTS}}], "images")


def request_of(catalog: KindCatalog, new: Place, old: Place) -> Place:
    return catalog.place({"fields": {**_ENVELOPE, "object": new, "oldObject": old}}, "request")


def unless_only(operation: str, operations: Collection[str], objects: Place, label: str) -> Place:
    """A CREATE has no old object, and a DELETE no new one."""
    return Place([{"null": f"in every {operation}"}], label) if set(operations) == {operation} else objects
