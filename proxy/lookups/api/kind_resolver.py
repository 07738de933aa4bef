"""The resource that serves a kind."""

from time import monotonic
from typing import Final

from proxy.kube.discovery import Discovery
from proxy.kube.errors import KubeError
from proxy.kube.read_only_client import ReadOnlyClient
from proxy.lookups.api.live import failure_of
from proxy.lookups.single_flight import SingleFlight
from proxy.model.lookup import LookupFailure, Reply, ResourceOfKind
from proxy.model.request import Request

_LIFETIME: Final = 300.0
_UNKNOWN: Final = Reply(failure=LookupFailure.NOT_FOUND, cause="the cluster has no such kind")


class KindResolver:
    def __init__(self, client: ReadOnlyClient) -> None:
        self._discovery = Discovery(client)
        self._single_flight: SingleFlight[Reply | None] = SingleFlight()
        self._asked_at = float("-inf")

    def peek(self, read: ResourceOfKind, request: Request, live: bool) -> Reply | None:
        """Discovery is large, so a request has it read at most once, however many unknown kinds it asks for."""
        if self._asked_at >= request.received:
            return self._find(read) or _UNKNOWN
        return self._find(read) if monotonic() < self._asked_at + _LIFETIME else None

    async def load(self, read: ResourceOfKind, request: Request, live: bool) -> Reply:
        failure, _ = await self._single_flight.share(None, self._refresh, request.received)
        return self._find(read) or failure or _UNKNOWN

    def _find(self, read: ResourceOfKind) -> Reply | None:
        fitting = (each for each in self._discovery.resources if read.names(each.api_version, each.kind, each.plural))
        found = self._discovery.find(read.api_version, read.kind) or next(fitting, None)
        if found is None:
            return None
        names = {"apiVersion": found.api_version, "kind": found.kind, "resource": found.plural}
        return Reply({**names, "namespaced": found.namespaced})

    async def _refresh(self) -> Reply | None:
        began = monotonic()
        try:
            await self._discovery.refresh()
        except KubeError as error:
            return failure_of(error)
        self._asked_at = max(self._asked_at, began)
        return None
