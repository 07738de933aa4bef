"""Runs a scanner, with all that it needs around it: stored reports, Kyverno's presence and the policies' status."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Final

import structlog

from proxy.control.own_objects import fetch
from proxy.control.policy_conditions import Trouble, TroubleCondition
from proxy.documents.files import InputError
from proxy.findings.record import ObjectFinding
from proxy.kube.errors import KubeError
from proxy.kube.installation import DEFAULT_NAME
from proxy.kube.kyverno_presence import KyvernoController, KyvernoPresence
from proxy.model.sample import Sample
from proxy.scan.followed_kind import FollowedKind
from proxy.scan.formats import FORMATS
from proxy.scan.metrics import scanner_samples
from proxy.scan.report import ReportStyle
from proxy.scan.report_store import ReportStore
from proxy.scan.scanner import Scanner, Surroundings
from proxy.scan.seal import FindingSeal
from proxy.scan.settings import ScanSettings
from proxy.values.json import text_at

log = structlog.get_logger()

CONDITION: Final = "Scanned"
_RETRY: Final = 3.0
_PROGRESS_EVERY: Final = 5.0
_LAST_TRIES: Final = 3


class Keeper:
    """Without `writes` it changes nothing in the cluster."""

    def __init__(self, around: Surroundings, settings: ScanSettings, *, writes: bool) -> None:
        self._around = around
        self._settings = settings
        self._writes = writes
        self._scanner: Scanner | None = None
        self._began = monotonic()

    async def run(self) -> None:
        """Follows the cluster until it is cancelled."""
        async with self._started(follows=True) as scanner:
            said = ""
            while scanner.reports and not await scanner.reports.load():
                if scanner.reports.problem != said:
                    said = scanner.reports.problem
                    log.error("reports cannot be kept; retrying", cause=said)
                await asyncio.sleep(_RETRY)
            await scanner.run(self._tell_policies)

    async def run_once(self, findings: list[ObjectFinding] | None = None) -> Scanner:
        """One pass, whose reports have been tried by the end. Raises InputError if none can be written."""
        async with self._started(follows=False) as scanner:
            scanner.examiner.findings = findings
            if scanner.reports and not await scanner.reports.load():
                raise InputError(f"{scanner.reports.problem}\n--no-reports scans without them")
            await scanner.run(self._tell_policies)
            if scanner.reports:
                await _finish_writing(scanner.reports)
            if self._condition:
                try:
                    await self._condition.write()
                except KubeError as error:
                    log.warning("the status of policies was not written", cause=str(error))
            return scanner

    def wake(self) -> None:
        if self._scanner:
            self._scanner.wake()

    def samples(self) -> Iterable[Sample]:
        if scanner := self._scanner:
            age = monotonic() - (scanner.full_pass_ended or self._began)
            yield Sample("scan_pass_age_seconds", "gauge", "Time since the last full pass, or since the start.", age)
            yield Sample(
                "scan_interval_seconds", "gauge", "The time between full passes.", self._settings.scan_interval
            )
            yield from scanner_samples(scanner)

    @asynccontextmanager
    async def _started(self, *, follows: bool) -> AsyncIterator[Scanner]:
        around, policies = self._around, self._around.follower.policies
        self._began = monotonic()
        self._kyverno_changed = asyncio.Event()
        controllers = (KyvernoController.REPORTS, KyvernoController.ADMISSION)
        self._kyverno = KyvernoPresence(around.client, controllers, self._follow_kyverno)
        self._condition = TroubleCondition(around.client, policies, CONDITION) if policies and self._writes else None
        if self._writes:
            self._seal = await self._read_seal()
        self._scanner = scanner = Scanner(
            around, self._settings, self._style() if self._writes else None, follows=follows
        )
        jobs = [scanner.admitted.run]
        jobs += [scanner.events.run] if scanner.events else []
        jobs += [scanner.reports.run, self._kyverno.run] if scanner.reports else []
        jobs += [self._condition.reconciler.run] if self._condition and follows else []
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(job()) for job in jobs]
                await scanner.admitted.settled.wait()
                # The answer goes into every report, so a guess would have them all written twice.
                while scanner.reports and not (self._kyverno.known or self._kyverno.problem):
                    self._kyverno_changed.clear()
                    await self._kyverno_changed.wait()
                yield scanner
                for task in tasks:
                    task.cancel()
        except* InputError as refusals:
            raise refusals.exceptions[0] from None
        finally:
            self._scanner = None

    async def _read_seal(self) -> FindingSeal:
        """The Lease's uid is random and lasts, and is kept in the namespace of the Events that bring the findings."""
        while True:
            try:
                if uid := text_at(await fetch(self._around.client, self._around.lease), "metadata", "uid"):
                    return FindingSeal(uid)
            except KubeError as error:
                log.warning("the Lease could not be read; retrying", cause=str(error))
            await asyncio.sleep(_RETRY)

    def _style(self) -> ReportStyle:
        """Kyverno's controller takes over any report with its label, and a dashboard would mix ours with its own."""
        chosen = self._settings
        source = chosen.report_source or (DEFAULT_NAME if self._kyverno.runs(KyvernoController.REPORTS) else "")
        name = self._around.follower.installation.name
        return ReportStyle(name, FORMATS[chosen.report_format], source, chosen.max_report_results, self._seal)

    def _follow_kyverno(self) -> None:
        self._kyverno_changed.set()
        if self._scanner and self._kyverno.known:
            self._scanner.restyle(self._style())

    def _tell_policies(self) -> None:
        """Kyverno owns the status of policies for as long as it runs."""
        if not (self._scanner and self._condition) or self._kyverno.runs(KyvernoController.ADMISSION):
            return
        unlisted: dict[str, list[FollowedKind]] = {}
        for kind in self._scanner.unlisted():
            for uid in {text_at(rule.policy.document, "metadata", "uid") for rule in kind.rules}:
                unlisted.setdefault(uid, []).append(kind)
        self._condition.report({uid: trouble_with(kinds) for uid, kinds in unlisted.items()})


def trouble_with(kinds: list[FollowedKind]) -> Trouble:
    names = ", ".join(sorted(f"{each.resource.plural}.{each.resource.group}".removesuffix(".") for each in kinds))
    if all(kind.is_forbidden for kind in kinds):
        return Trouble("Forbidden", f"scan may not list {names}. Earlier findings for these stay as they were")
    return Trouble("ListFailed", f"scan could not list {names}. Earlier findings for these stay as they were")


async def _finish_writing(reports: ReportStore) -> None:
    failures = 0
    while reports.waiting and failures < _LAST_TRIES:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROGRESS_EVERY):
                await reports.drain()
            if reports.waiting:
                failures += 1
                await asyncio.sleep(0.5)
            continue
        log.info("writing reports", waiting=reports.waiting)
