"""When this process may write: while it holds the Lease, and Kyverno's background controller does not run."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Final, NamedTuple

import structlog

from proxy.control.own_objects import blank, fetch, ownership, with_metadata
from proxy.control.stamps.format import beacon_place
from proxy.kube.errors import KubeError
from proxy.kube.kyverno_presence import KyvernoController, KyvernoPresence
from proxy.kube.reconciler import describe
from proxy.model.sample import Sample
from proxy.reconcile.ledger import WriteLedger
from proxy.reconcile.moment import present_moment
from proxy.reconcile.term import Facilities, WritingTerm

log = structlog.get_logger()

_RETRY: Final = 1.0
_LAST_SAVE: Final = 3.0


class _Leave(NamedTuple):
    """What Kyverno leaves to us."""

    writes: bool
    cleans_up: bool


class ReconcileController:
    def __init__(self, around: Facilities) -> None:
        self._around = around
        self._kyverno_changed = asyncio.Event()
        controllers = (KyvernoController.BACKGROUND, KyvernoController.CLEANUP)
        self._kyverno = KyvernoPresence(around.client, controllers, self._kyverno_changed.set)
        self._term: WritingTerm | None = None
        self._has_waited = False

    async def note_start(self) -> None:
        with suppress(KubeError):  # Policies from files then count from when they are first run.
            self._around.start = await present_moment(self._around.client)
        await asyncio.Future()

    def changed(self) -> None:
        if self._term:
            self._term.changed()

    def samples(self) -> Iterable[Sample]:
        waits = self._kyverno.runs(KyvernoController.BACKGROUND)
        yield Sample("reconcile_standing_by", "gauge", "1 while Kyverno's background controller runs.", waits)
        yield from self._term.samples() if self._term else ()
        yield from self._around.events.samples() if self._around.events else ()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._kyverno.run())
            if self._around.events:
                group.create_task(self._around.events.run())
            while True:
                leave = self._leave()
                work = group.create_task(self._work(leave)) if leave.writes else None
                if self._kyverno.runs(KyvernoController.BACKGROUND):
                    self._has_waited = True
                    log.warning("standing by: nothing is written while Kyverno's background controller runs")
                elif leave.writes and not leave.cleans_up:
                    log.warning("cleanup policies and TTL labels are left to Kyverno's cleanup controller")
                await self._until_other_than(leave)
                if work:
                    work.cancel()
                    await asyncio.wait([work])

    async def rehearse(self, announce: Callable[[str], None]) -> tuple[list[str], int]:
        """Gives what stands in the way, and how many pieces of work failed. Raises a KubeError or InputError."""
        around = self._around
        ledger = WriteLedger(around.client, around.installation, read_only=True)
        await ledger.load()
        try:
            async with asyncio.TaskGroup() as group:
                term = WritingTerm(around, group, ledger, after_kyverno=False, cleans_up=True, announce=announce)
                failed = await term.rehearse()
                raise _Rehearsed
        except* _Rehearsed:
            pass
        return term.troubles.lines(), failed

    def _leave(self) -> _Leave:
        kyverno = self._kyverno
        writes = kyverno.known and not kyverno.runs(KyvernoController.BACKGROUND)
        return _Leave(writes, writes and not kyverno.runs(KyvernoController.CLEANUP))

    async def _until_other_than(self, leave: _Leave) -> None:
        runs = self._kyverno.runs(KyvernoController.BACKGROUND)
        while self._leave() == leave and self._kyverno.runs(KyvernoController.BACKGROUND) == runs:
            self._kyverno_changed.clear()
            await self._kyverno_changed.wait()

    async def _work(self, leave: _Leave) -> None:
        ledger = await self._begin()
        try:
            async with asyncio.TaskGroup() as group:
                self._term = WritingTerm(
                    self._around, group, ledger, after_kyverno=self._has_waited, cleans_up=leave.cleans_up
                )
                await self._term.run()
        finally:
            self._term = None
            with suppress(KubeError, TimeoutError):  # The signatures on the objects make up for it.
                async with asyncio.timeout(_LAST_SAVE):
                    await ledger.save()

    async def _begin(self) -> WriteLedger:
        """Raises InputError for a ledger that cannot be understood."""
        around, last_cause = self._around, ""
        while True:
            try:
                ledger = WriteLedger(around.client, around.installation)
                await ledger.load()
                await self._light_beacon()
                return ledger
            except KubeError as error:
                if describe(error) != last_cause:
                    last_cause = describe(error)
                    log.error("the ledger cannot be opened; retrying", cause=last_cause)
                await asyncio.sleep(_RETRY)

    async def _light_beacon(self) -> None:
        """The chart's ClusterRole owns it, so it goes when `reconcile` is turned off."""
        client, installation = self._around.client, self._around.installation
        place = beacon_place(installation)
        if await fetch(client, place) is None:
            owner = await ownership(client, installation.owner._replace(name=f"{installation.name}:reconcile"))
            await client.request(
                "PATCH",
                place.path,
                query={"fieldManager": installation.name},
                body=with_metadata(blank(place), **owner) | {"revision": 0, "data": {"installed": True}},
                content_type="application/apply-patch+yaml",
            )


class _Rehearsed(Exception):
    """Ends the watches and workers of a dry run."""
