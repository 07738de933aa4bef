"""Choosing the one replica that writes."""

import asyncio
import math
import os
import secrets
from collections.abc import Sequence
from time import monotonic
from typing import Final

import structlog

from proxy.control.own_objects import Watched, blank, fetch, timestamp, with_metadata
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.installation import ObjectRef
from proxy.kube.reconciler import Reconciler, Task
from proxy.values.json import Json, dig, map_at, text_at

log = structlog.get_logger()

_OFFERED_BY: Final = "admission-proxy/offered-by"
"""Names the leader while the Lease shows no holder. It holds `leaseTransitions` too, so a takeover voids it."""


class _WatchedLease(Watched):
    """It only spares a waiting replica its polling, so an account may lack the right to it."""

    _is_optional = True


class LeaderElection:
    """Runs `tasks` while it holds the Lease. Expiry is timed on our own clock, so clocks need not agree."""

    def __init__(self, client: KubeClient, place: ObjectRef, duration: float, tasks: Sequence[Task]) -> None:
        self.identity = f"{os.uname().nodename}_{secrets.token_hex(4)}"
        self.reconciler = Reconciler("lease", self._contend)
        self._client = client
        self._place = place
        self.duration = duration
        self._tasks = tasks
        self._watched = _WatchedLease(client, place, self._lease_changed)
        self._written: Json = None
        """The Lease as our last renewal left it."""
        self._seen: Json = None
        self._seen_at = 0.0
        self._renewed = asyncio.Event()
        self._held_until = 0.0
        self._term: asyncio.Timeout | None = None
        self._resigned = False
        self._turn = asyncio.Lock()
        self._offering = False
        self._offered_since: float | None = None
        self.offered_for = 0.0
        """Seconds for which the Lease has been on offer and has not been taken."""

    @property
    def leading(self) -> bool:
        return self._term is not None

    def offer(self, offering: bool) -> None:
        """Goes on leading, with a Lease that looks free to a replica of release 0.1.0 and held to any later one."""
        if offering != self._offering:
            self._offering, self._offered_since, self.offered_for = offering, None, 0.0
            self.reconciler.wake()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.reconciler.run())
            group.create_task(self._watched.run())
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
                if _holder(lease) == self.identity:
                    await self._write(lease, offered=False, holderIdentity="")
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
            self.offer(False)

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
            if (left := self._left_to_another()) > 0:
                return left
            async with asyncio.timeout(self.duration / 2):
                await self._renew_or_take()
        return self.duration / (5 if self.leading else 10)

    def _lease_changed(self) -> None:
        self._see(map_at(self._watched.value, "spec"))
        if _holder(self._watched.value) != self.identity:
            self.reconciler.wake()

    def _see(self, spec: Json) -> None:
        if spec != self._seen:
            self._seen, self._seen_at = spec, monotonic()

    def _left_to_another(self) -> float:
        """By the watch. That may lag, so it is only ever a reason to wait, and a takeover follows a live read."""
        lease = self._watched.value
        if self.leading or not self._watched.synced or _holder(lease) in ("", self.identity):
            return 0
        duration: float = map_at(lease, "spec").get("leaseDurationSeconds", self.duration)
        return self._seen_at + duration - monotonic()

    async def _renew_or_take(self) -> None:
        began = monotonic()
        # A renewal needs no read, since the write fails if the Lease has changed. The next attempt then reads it.
        written, self._written = self._written, None
        lease = written or await fetch(self._client, self._place) or blank(self._place)
        spec = map_at(lease, "spec")
        self._see(spec)
        holder = _holder(lease)
        now = timestamp("microseconds")
        claim: dict[str, Json] = {"renewTime": now, "leaseDurationSeconds": math.ceil(self.duration)}
        if holder != self.identity:
            self._hold(0)
            self.offer(False)
            if holder and began - self._seen_at < spec.get("leaseDurationSeconds", self.duration):
                return
            transitions = spec.get("leaseTransitions", -1) + 1
            claim |= {"acquireTime": now, "leaseTransitions": transitions}
        offered = self._offering
        try:
            shown = "" if offered else self.identity
            self._written = await self._write(lease, offered=offered, holderIdentity=shown, **claim)
        except ApiError as error:
            if error.status == 404 and not dig(lease, "metadata", "uid"):
                # Run from outside the cluster, nothing has made our namespace yet.
                namespace = ObjectRef("v1", "Namespace", "", self._place.namespace)
                await self._client.request("POST", namespace.collection, body=blank(namespace))
                self.reconciler.wake()
            elif error.status != 422 or dig(lease, "metadata", "uid"):  # Else another replica created it first.
                raise
            return
        # We stop a third of the duration before another may start.
        self._hold(began + self.duration * 2 / 3)
        if offered and self._offering:
            self._offered_since = self._offered_since or monotonic()
            self.offered_for = began - self._offered_since

    async def _write(self, lease: Json, *, offered: bool, **changes: Json) -> Json:
        """A PUT creates a Lease that is missing, and never overwrites one that we have not read."""
        spec = {**map_at(lease, "spec"), **changes}
        annotations = {
            key: value for key, value in map_at(lease, "metadata", "annotations").items() if key != _OFFERED_BY
        }
        if offered:
            annotations[_OFFERED_BY] = f"{self.identity}/{spec.get('leaseTransitions')}"
        return await self._client.request(
            "PUT", self._place.path, body=with_metadata(lease, annotations=annotations) | {"spec": spec}
        )


def _holder(lease: Json) -> str:
    identity, _, transitions = text_at(lease, "metadata", "annotations", _OFFERED_BY).rpartition("/")
    still_offered = transitions == str(dig(lease, "spec", "leaseTransitions"))
    return text_at(lease, "spec", "holderIdentity") or (identity if still_offered else "")
