"""What `scan` and `reconcile` stand on: the policies of `serve` and its lookups, with no webhook."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack

import structlog

from proxy.app.foundation import Foundation
from proxy.app.settings import PolicySettings
from proxy.app.supervision import Signals, catch_signals, first_of, run_process, supervise
from proxy.control.component import Component
from proxy.control.leader_election import LeaderElection
from proxy.control.policy_follower import PolicyFollower
from proxy.control.settings import ClusterSettings
from proxy.documents.files import InputError
from proxy.kube.reconciler import Task
from proxy.model.sample import Sample
from proxy.reconcile.settings import ReconcileSettings
from proxy.review.driver import Driver
from proxy.review.exclusions import Exclusions, ExclusionSettings
from proxy.review.reviewer import Reviewer
from proxy.review.routing import Jurisdiction
from proxy.review.runner import Mode
from proxy.server.endpoints import Health
from proxy.server.settings import ListenSettings, ServerLimits
from proxy.settings.parser import Settings

log = structlog.get_logger()

Work = Callable[[], Awaitable[int]]
"""What a process does before it ends by itself. It gives the exit status."""


class Background(Foundation):
    """`command` names the process, and its Lease."""

    def __init__(self, command: str, settings: Settings, cleanup: AsyncExitStack) -> None:
        super().__init__(settings, cleanup)
        self.command = command
        self.loaded = asyncio.Event()
        """Set once the policies that were there at the start are in force, and the served resources are known."""
        self._subscribers: list[Callable[[], object]] = []
        self._on_leader: list[Task] = []

    async def assemble(self) -> None:
        """Raises InputError for settings or policies that cannot work."""
        client = await self._connect()
        if client is None:
            raise InputError(f"{self.command} needs a cluster: give --kubeconfig, or run in a Pod")
        chosen, paths = self.settings[ClusterSettings], self.settings[PolicySettings].policies
        self.client = client
        tenant_writes = self.settings[ReconcileSettings].tenant_writes if self.command == "reconcile" else ("*",)
        self.store = store = self._make_store(for_reports=self.command == "scan", tenant_writes=tenant_writes)
        self.lookups = self._make_lookups(client, store)
        self.driver = Driver(self.lookups, self.settings[ServerLimits].max_lookups)
        excluded = self.settings[ExclusionSettings]
        self.follower = follower = PolicyFollower(
            chosen, client, store, self._changed, optional=bool(paths), selector=excluded.policy_selector
        )
        self.installation = installation = follower.installation
        self.jurisdiction = Jurisdiction(installation.namespace, exclusions=Exclusions.of(excluded))
        self._forbid_own_webhook(installation)
        if paths:
            await self._follow_files(paths, store)
        store.subscribe(self._changed)
        self.lease = lease = installation.lease._replace(name=f"{installation.name}-{self.command}")
        self.leader = LeaderElection(client, lease, chosen.lease_duration, self._on_leader)
        self.jobs += *follower.tasks(), self._stand_for_election
        self._sources += follower.samples, self._leader_samples
        self.health = Health({"the cluster's policies are not loaded": self.loaded.is_set})
        self._listen_for_metrics()

    def reviewer(self, mode: Mode) -> Reviewer:
        """It runs the policies in force, and leaves out what the webhook leaves out."""
        return Reviewer(lambda: self.store.current, self.driver, mode, self.jurisdiction)

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Have it called when policies, exceptions, their status or the served resources may have changed."""
        self._subscribers.append(callback)

    def add(self, component: Component, *, leader_only: bool = False) -> None:
        """With `leader_only` it starts on winning the Lease, is cancelled on losing it, and may start again."""
        (self._on_leader if leader_only else self.jobs).append(component.run)
        self._sources.append(component.samples)

    async def policies_are_current(self) -> bool:
        """Whether live reads find just the resources and policies that are in force. Raises a KubeError."""
        await self.follower.served.refresh()
        return self.follower.policies is None or await self.follower.policies.confirmed()

    async def _stand_for_election(self) -> None:
        # A process that has not read the policies would take everything for unwanted.
        await self.loaded.wait()
        if self._on_leader:
            await self.leader.run()

    async def step_down(self) -> None:
        if self._on_leader and self.loaded.is_set():
            await self.leader.resign()

    def _leader_samples(self) -> Iterable[Sample]:
        yield Sample("leader", "gauge", "1 on the replica that writes to the cluster.", self.leader.leading)
        yield self.leader.reconciler.sample()

    def _changed(self) -> None:
        if self.follower.loaded and self.follower.served.current:
            self.loaded.set()
        for callback in self._subscribers:
            callback()


def run_in_background(command: str, settings: Settings, build: Callable[[Background], Work | None]) -> int:
    """`build` adds the command's components. The process runs until a signal comes, or the work that it gave ends."""
    return run_process(lambda: _live(command, settings, build), settings[ListenSettings].log_level)


async def _live(command: str, settings: Settings, build: Callable[[Background], Work | None]) -> int:
    signals = catch_signals()
    async with AsyncExitStack() as cleanup:
        process = Background(command, settings, cleanup)
        await process.assemble()
        work = build(process)

        async def until_stopped() -> int:
            log.info("started", command=command, **process.facts)
            if settings.unused:
                log.info("the settings file has keys that only serve uses", keys=settings.unused)
            try:
                return await first_of(*([work()] if work else []), _signalled(signals, is_cut_short=bool(work)))
            finally:
                process.health.stopping = True
                await process.step_down()

        return await supervise(process.jobs, until_stopped)


async def _signalled(signals: Signals, *, is_cut_short: bool) -> int:
    received = await signals.get()
    log.info("shutting down", signal=received.name)
    return 128 + received if is_cut_short else 0
