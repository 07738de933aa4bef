"""How a custom resource's lists and maps merge, from its CustomResourceDefinition."""

from functools import partial
from time import monotonic
from typing import Final, NamedTuple

import orjson

from proxy.kube.definitions import definition_path
from proxy.kube.errors import KubeError
from proxy.kube.read_only_client import ReadOnlyClient
from proxy.lookups.api.live import failure_of
from proxy.lookups.single_flight import SingleFlight
from proxy.model.lookup import CustomSchemaRead, LookupFailure, Reply
from proxy.model.request import Request
from proxy.rules.patch.custom_schema import merge_entry

_LIFETIME: Final = 10.0
_MOST_TEXT: Final = 1 << 20
"""Of all entries together, as JSON."""
_KEY_SIZE: Final = 512


class _Cached(NamedTuple):
    reply: Reply
    expires: float
    size: int


class CustomSchemas:
    """A TTL cache, from which the oldest entries leave first."""

    def __init__(self, client: ReadOnlyClient) -> None:
        self._client = client
        self._single_flight: SingleFlight[Reply] = SingleFlight()
        self._cache: dict[CustomSchemaRead, _Cached] = {}

    def peek(self, read: CustomSchemaRead, request: Request, live: bool) -> Reply | None:
        cached = self._cache.get(read)
        return cached.reply if cached and monotonic() < cached.expires else None

    async def load(self, read: CustomSchemaRead, request: Request, live: bool) -> Reply:
        reply, _ = await self._single_flight.share(read, partial(self._fetch, read), monotonic() - _LIFETIME)
        return reply

    async def _fetch(self, read: CustomSchemaRead) -> Reply:
        try:
            reply = Reply(merge_entry(await self._client.get(definition_path(read.group, read.resource)), read.version))
        except KubeError as error:
            reply = failure_of(error)
            if reply.failure not in (LookupFailure.NOT_FOUND, LookupFailure.FORBIDDEN):
                return self._cache[read].reply if read in self._cache else reply
        self._cache.pop(read, None)
        self._cache[read] = _Cached(reply, monotonic() + _LIFETIME, _KEY_SIZE + len(orjson.dumps(reply.value)))
        while len(self._cache) > 1 and sum(each.size for each in self._cache.values()) > _MOST_TEXT:
            del self._cache[next(iter(self._cache))]
        return reply
