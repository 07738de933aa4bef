"""The Namespace object of a request, for selectors and `namespaceObject`."""

from functools import lru_cache
from typing import Final

from proxy.lookups.api.freshness import ApiReads
from proxy.model.lookup import ApiCall, ApiPath, LookupFailure, NamespaceRead, Reply
from proxy.model.request import Request
from proxy.policy.lookups.api_path import PathRefused, check_parts

OUTSIDE_SIDECAR: Final = Reply(failure=LookupFailure.FORBIDDEN, cause="a sidecar reads nothing outside its namespace")
_NO_NAMESPACE: Final = Reply(failure=LookupFailure.NOT_FOUND, cause="the request names no valid namespace")


class Namespaces:
    """A request proves that its namespace exists, so a cache that lacks it is behind, and a live read follows."""

    def __init__(self, api: ApiReads, sidecar_namespace: str) -> None:
        self._api = api
        self._sidecar_namespace = sidecar_namespace

    def peek(self, read: NamespaceRead, request: Request, live: bool) -> Reply | None:
        call = _namespace_call(read.namespace, self._sidecar_namespace)
        if isinstance(call, Reply):
            return call
        reply = self._api.peek(call, request, live)
        return None if reply and reply.failure else reply

    async def load(self, read: NamespaceRead, request: Request, live: bool) -> Reply:
        call = _namespace_call(read.namespace, self._sidecar_namespace)
        if isinstance(call, Reply):
            return call
        reply = self._api.peek(call, request, live) or await self._api.load(call, request, live)
        return await self._api.load(call, request, True) if reply.failure and reply.cached and not live else reply


@lru_cache(maxsize=4096)
def _namespace_call(namespace: str, sidecar_namespace: str) -> ApiCall | Reply:
    if sidecar_namespace and namespace != sidecar_namespace:
        return OUTSIDE_SIDECAR
    try:
        path = check_parts(ApiPath("", "v1", "namespaces", name=namespace))
    except PathRefused:
        return _NO_NAMESPACE
    return ApiCall(path) if namespace else _NO_NAMESPACE
