"""What the API server serves, followed by polling, which needs no right on CRDs."""

import asyncio
from collections.abc import Callable
from typing import Final

from proxy.kube.client import KubeClient
from proxy.kube.discovery import Discovery, Resource
from proxy.kube.errors import ApiError
from proxy.kube.reconciler import Reconciler

_INTERVAL: Final = 0.5
"""A poll that finds no change is two empty replies, however large the cluster is."""


class DiscoveryPoller:
    def __init__(self, client: KubeClient, on_change: Callable[[], None]) -> None:
        self.resources: list[Resource] = []
        """Replaced when it changes. Empty until the first answer."""
        self.current = False
        self.reconciler = Reconciler("discovery", self.refresh)
        self._client = client
        self._discovery = Discovery(client)
        self._on_change = on_change
        self._turn = asyncio.Lock()

    async def refresh(self) -> float:
        async with self._turn:
            before = self.current, self.resources
            try:
                await self._refresh()
            except BaseException:
                self.current = False
                raise
            finally:
                if (self.current, self.resources) != before:
                    self._on_change()
        return _INTERVAL

    async def _refresh(self) -> None:
        if self.current and not await self._discovery.refresh():
            return
        # An API server that is starting lists only some of its resources. To believe it would drop policies.
        try:
            await self._client.read("GET", "/readyz", accept="*/*")
        except ApiError as error:
            if error.status not in (403, 404):
                raise
        await self._discovery.refresh()
        if self.resources != self._discovery.resources:
            self.resources = self._discovery.resources
        self.current = True
