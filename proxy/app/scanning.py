"""Builds the parts of `scan`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from proxy.app.background import Background, Work
from proxy.control.component import Job
from proxy.control.own_objects import fetch
from proxy.documents.files import InputError
from proxy.findings.record import ObjectFinding
from proxy.kube.access_review import Rights
from proxy.kube.errors import KubeError
from proxy.kube.reconciler import describe
from proxy.scan.keeper import Keeper
from proxy.scan.scanner import Scanner, Surroundings
from proxy.scan.settings import ScanSettings
from proxy.scan.summary import PassSummary
from proxy.server.settings import ServerLimits
from proxy.values.json import dig

_PATIENCE: Final = 60.0
_OTHER_SCAN: Final = "Another scan holds the Lease and keeps the reports, so this one wrote none."


def scan_for_good(process: Background) -> None:
    writes = process.settings[ScanSettings].reports
    keeper = _keeper(process, writes=writes)
    process.subscribe(keeper.wake)

    async def run() -> None:
        await process.loaded.wait()
        await keeper.run()

    process.add(Job(run, keeper.samples), leader_only=writes)


def scan_once(process: Background, findings: list[ObjectFinding] | None, show: Callable[[PassSummary], int]) -> Work:
    """`findings` is filled if it is given. `show` prints the outcome, and gives the exit status."""
    writes = process.settings[ScanSettings].reports
    leading = asyncio.Event()
    ended: asyncio.Future[Scanner] = asyncio.Future()

    async def lead() -> None:
        if not leading.is_set():
            leading.set()
            try:
                ended.set_result(await _keeper(process, writes=True).run_once(findings))
            except InputError as error:
                ended.set_exception(error)
            finally:
                if not ended.done():
                    ended.set_exception(InputError("the Lease was lost before the pass ended"))

    async def work() -> int:
        try:
            await _await_policies(process)
            is_ours = writes and await _wins_lease(process, leading)
        except KubeError as error:
            raise InputError(describe(error)) from None
        if is_ours:
            return show(PassSummary.of(await ended, []))
        leading.set()  # Should the Lease come free now, this pass stays the only one.
        scanner = await _keeper(process, writes=False).run_once(findings)
        return show(PassSummary.of(scanner, [_OTHER_SCAN] if writes else []))

    if writes:
        process.add(Job(lead), leader_only=True)
    return work


def _keeper(process: Background, *, writes: bool) -> Keeper:
    around = Surroundings(
        client=process.client,
        identity=process.leader.identity,
        lease=process.lease,
        store=process.store,
        follower=process.follower,
        lookups=process.lookups,
        max_lookups=process.settings[ServerLimits].max_lookups,
        jurisdiction=process.jurisdiction,
        policies_are_current=process.policies_are_current,
    )
    return Keeper(around, process.settings[ScanSettings], writes=writes)


async def _await_policies(process: Background) -> None:
    """A process that runs for good waits for the cluster. One that somebody is waiting for says what is wrong."""
    await process.follower.served.refresh()
    for _ in range(int(_PATIENCE)):
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await process.loaded.wait()
            return
        await process.policies_are_current()  # Raises the cause, such as a missing right.
    raise InputError(f"the cluster's policies were not loaded within {_PATIENCE:.0f}s")


async def _wins_lease(process: Background, leading: asyncio.Event) -> bool:
    """False once its holder is seen to renew it. One that has died is waited out."""
    place = process.lease
    if not await Rights(process.client).allows("update", "coordination.k8s.io", "leases", place.namespace, place.name):
        raise InputError(f"reports are written under {place}, which we may not update\n--no-reports scans without them")
    renewals = set()
    for _ in range(int(_PATIENCE * 4)):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.25):
                await leading.wait()
            return True
        lease = await fetch(process.client, place)
        if dig(lease, "spec", "holderIdentity") not in (None, "", process.leader.identity):
            renewals.add(dig(lease, "spec", "renewTime"))
        if len(renewals) > 1:
            return leading.is_set()
    raise InputError(f"{place} could not be taken within {_PATIENCE:.0f}s")
