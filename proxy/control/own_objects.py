"""Reading and writing one object of ours."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Final

from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.informer import Informer
from proxy.kube.installation import DEFAULT_NAME, LABELS, ObjectRef
from proxy.kube.paths import name_selector
from proxy.values.json import Json, dig, map_at

MERGE_PATCH: Final = "application/merge-patch+json"


class Watched(Informer):
    """One object. A Role that names it is enough to watch it."""

    def __init__(self, client: KubeClient, place: ObjectRef, on_change: Callable[[], None]) -> None:
        query = {"fieldSelector": name_selector(place.name)}
        super().__init__(client, place.collection, query=query, on_change=on_change)
        self.place = place

    @property
    def value(self) -> Json:
        return self.items.get((self.place.namespace, self.place.name))


async def fetch(client: KubeClient, place: ObjectRef) -> Json:
    """The object as it is now, or None."""
    return await _unless_absent(client, "GET", place)


async def remove(client: KubeClient, place: ObjectRef) -> bool:
    """Whether it was there."""
    return await _unless_absent(client, "DELETE", place) is not None


async def _unless_absent(client: KubeClient, method: str, place: ObjectRef) -> Json:
    try:
        return await client.request(method, place.path)
    except ApiError as error:
        if error.status != 404:
            raise
        return None


async def ownership(client: KubeClient, place: ObjectRef) -> dict[str, Json]:
    """The metadata by which an object is collected with the one at `place`, if we may see that."""
    try:
        uid = dig(await fetch(client, place), "metadata", "uid")
    except ApiError as error:
        if error.status != 403:
            raise
        uid = None
    owner = {"apiVersion": place.api_version, "kind": place.kind, "name": place.name, "uid": uid}
    return {"ownerReferences": [owner]} if uid else {}


def blank(place: ObjectRef) -> Json:
    metadata = {"name": place.name, "labels": LABELS}
    return {"apiVersion": place.api_version, "kind": place.kind, "metadata": metadata}


def with_metadata(document: Json, **fields: Json) -> Json:
    """Empty fields are left out. Applying an empty map would claim all of it, and conflict with Helm's keys."""
    metadata = {**map_at(document, "metadata"), **fields}
    return {**document, "metadata": {key: value for key, value in metadata.items() if value}}


async def save(client: KubeClient, place: ObjectRef, document: Json) -> Json:
    """Replaces the version that `document` was read from, or creates it. A change since then is a 409."""
    query = {"fieldManager": DEFAULT_NAME}
    if dig(document, "metadata", "resourceVersion"):
        return await client.request("PUT", place.path, query=query, body=document)
    # Unlike a POST, this carries the name in its path, so the right to create can be limited to that name.
    return await client.request(
        "PATCH", place.path, query=query, body=document, content_type="application/apply-patch+yaml"
    )


def timestamp(precision: str = "seconds") -> str:
    return datetime.now(UTC).isoformat(timespec=precision).replace("+00:00", "Z")
