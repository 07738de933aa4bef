"""What `serve` has signed about the requests that led to a stored object."""

from time import time
from typing import Final

from proxy.control.stamps.format import (
    NOTE_ANNOTATION,
    NOTE_LABEL,
    REQUESTER_STAMP,
    TTL_LABEL,
    TTL_STAMP,
    Claims,
    Purpose,
    notes_path,
)
from proxy.control.stamps.keys import StampChecker
from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.kube.installation import Installation
from proxy.reconcile.objects import Locator, annotations_of, created_at, labels_of, revision_of, uid_of
from proxy.values.json import Json, list_at, text_at

_CREATED_WITHIN: Final = 60
"""Seconds between a stamp and its object's creation: the rest of admission, and the difference of two clocks."""
_NOTE_LIFETIME: Final = 600
_LONGEST_PREFIX: Final = 58
"""The API server cuts a longer generateName."""


class Testimony:
    """Each method raises a KubeError if it cannot tell now."""

    def __init__(self, client: KubeClient, installation: Installation) -> None:
        self.notes_path = notes_path(installation)
        self._client = client
        self._checker = StampChecker(client, installation)

    async def creator_of(self, item: Json, resource: Resource) -> Json:
        """The `userInfo` of its CREATE, or None."""
        return await self._says(REQUESTER_STAMP, Purpose.REQUESTER, item, resource)

    async def allows_ttl(self, item: Json, resource: Resource) -> bool:
        """Whether its label was given this value by someone who may delete it."""
        says = await self._says(TTL_STAMP, Purpose.TTL, item, resource)
        return says is not None and bool(says == labels_of(item).get(TTL_LABEL))

    async def deleter_of(self, item: Json) -> Json:
        """The `userInfo` of the last DELETE that was asked for this object, or None."""
        listed = await self._client.request(
            "GET", self.notes_path, query={"labelSelector": f"{NOTE_LABEL}={uid_of(item)}"}
        )
        for event in sorted(list_at(listed, "items"), key=revision_of, reverse=True):
            if (claims := await self.note_in(event)) and claims.uid == uid_of(item):
                return claims.says["userInfo"]
        return None

    async def note_in(self, event: Json) -> Claims | None:
        claims = await self._checker.claims_of(annotations_of(event).get(NOTE_ANNOTATION))
        return claims if claims and claims.purpose == Purpose.NOTE and time() < claims.time + _NOTE_LIFETIME else None

    async def _says(self, annotation: str, purpose: Purpose, item: Json, resource: Resource) -> Json:
        claims = await self._checker.claims_of(annotations_of(item).get(annotation))
        return claims.says if claims and claims.purpose == purpose and _is_about(claims, item, resource) else None


def _is_about(claims: Claims, item: Json, resource: Resource) -> bool:
    location = Locator.of(item)
    if (claims.group, claims.resource, claims.namespace) != (resource.group, resource.plural, location.namespace):
        return False
    if claims.uid:
        return claims.uid == uid_of(item)
    prefix = claims.generate_name
    is_generated = (
        text_at(item, "metadata", "generateName") == prefix and location.name[:-5] == prefix[:_LONGEST_PREFIX]
    )
    has_name = claims.name == location.name if claims.name else is_generated
    return has_name and abs(created_at(item) - claims.time) <= _CREATED_WITHIN
