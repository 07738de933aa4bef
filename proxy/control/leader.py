"""Choosing the one replica that writes."""

import asyncio
import math
import os
import secrets
from collections.abc import Sequence
from time import monotonic

import structlog

from proxy.control.chore import Chore, Task
from proxy.control.installation import Place
from proxy.control.stored import blank, fetch, timestamp
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError, KubeError
from proxy.values.data import Json, dig, map_at, text_at

log = structlog.get_logger()


class Leader:
    """Runs `tasks` while it holds the Lease. Expiry is timed on our own clock, so clocks need not agree."""

    def __init__(self, client: KubeClient, place: Place, duration: float, tasks: Sequence[Task]) -> None:
        self.identity = f"{os.uname().nodename}_{secrets.token_hex(4)}"
        self.chore = Chore("lease", self._contend)
        self._client = client
        self._place = place
        self._duration = duration
        self._tasks = tasks
        self._seen: Json = None
        self._seen_at = 0.0
        self._renewed = asyncio.Event()
        self._held_until = 0.0
        self._term: asyncio.Timeout | None = None
        self._resigned = False
        self._turn = asyncio.Lock()

    @property
    def leading(self) -> bool:
        return self._term is not None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.chore.run())
            while True:
                await self._renewed.wait()
                await self._lead()
                self._renewed.clear()

    async def resign(self) -> None:
        """For good. The Lease is handed back, so that the next leader need not wait for it to run out."""
        self._resigned = True
        try:
            async with asyncio.timeout(2), self._turn:
                self._hold(0)
                lease = await fetch(self._client, self._place)
                if text_at(lease, "spec", "holderIdentity") == self.identity:
                    await self._write(lease, holderIdentity="")
        except (KubeError, TimeoutError):
            log.warning("the Lease was not handed back, and will run out")

    async def _lead(self) -> None:
        log.info("leading", identity=self.identity)
        try:
            async with asyncio.timeout(self._held_until - monotonic()) as self._term, asyncio.TaskGroup() as group:
                for task in self._tasks:
                    group.create_task(task())
                await asyncio.Future()
        except TimeoutError:
            log.info("no longer leading", identity=self.identity)
        finally:
            self._term = None

    def _hold(self, until: float) -> None:
        self._held_until = until
        left = until - monotonic()
        if self._term is not None and not self._term.expired():
            self._term.reschedule(asyncio.get_running_loop().time() + left)
        if left > 0:
            self._renewed.set()

    async def _contend(self) -> float | None:
        async with self._turn:
            if self._resigned:
                return None
            async with asyncio.timeout(self._duration / 2):
                await self._renew_or_take()
        return self._duration / (5 if self.leading else 10)

    async def _renew_or_take(self) -> None:
        began = monotonic()
        lease = await fetch(self._client, self._place) or blank(self._place)
        spec = map_at(lease, "spec")
        if spec != self._seen:
            self._seen, self._seen_at = spec, monotonic()
        holder = spec.get("holderIdentity")
        now = timestamp("microseconds")
        claim: dict[str, Json] = {"renewTime": now, "leaseDurationSeconds": math.ceil(self._duration)}
        if holder != self.identity:
            self._hold(0)
            if holder and began - self._seen_at < spec.get("leaseDurationSeconds", self._duration):
                return
            transitions = spec.get("leaseTransitions", -1) + 1
            claim |= {"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions}
        try:
            await self._write(lease, **claim)
        except ApiError as error:
            if error.status == 404 and not dig(lease, "metadata", "uid"):
                # Run from outside the cluster, nothing has made our namespace yet.
                namespace = Place("v1", "Namespace", "", self._place.namespace)
                await self._client.request("POST", namespace.collection, body=blank(namespace))
                self.chore.wake()
            elif error.status != 422 or dig(lease, "metadata", "uid"):  # Else another replica created it first.
                raise
            return
        # We stop a third of the duration before another may start.
        self._hold(began + self._duration * 2 / 3)

    async def _write(self, lease: Json, **changes: Json) -> None:
        """A PUT creates a Lease that is missing, and never overwrites one that we have not read."""
        await self._client.request(
            "PUT", self._place.path, body={**lease, "spec": {**map_at(lease, "spec"), **changes}}
        )
