"""Our reports in the cluster: a digest of each that is stored, and a queue of those that are to change."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing
from time import time
from typing import Final, NamedTuple

import structlog

from proxy.findings.admitted import ANNOTATION, AdmittedFinding
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.informer import Informer, Key, key_of
from proxy.kube.paths import DEFINITIONS
from proxy.kube.rate_limiter import RateLimiter
from proxy.kube.reconciler import describe
from proxy.kube.work_queue import WorkQueue
from proxy.model.sample import Sample
from proxy.scan.formats import FORMATS, ReportKind
from proxy.scan.report import OWNER_LABEL, ObjectReport, ReportStyle, ReportSubject, content_digest, succeeding
from proxy.scan.settings import ScanSettings
from proxy.values.json import Json, dig, text_at

log = structlog.get_logger()

_WRITERS: Final = 8
_MOST_WAITING: Final = 2000
_BURST_SECONDS: Final = 5
_RESERVED_PART: Final = 0.2
_FEW_REPORTS: Final = 20
"""The last part of the cluster's cap is for namespaces with fewer, so that a few full ones cannot take it all."""


class StoredReport(NamedTuple):
    subject: ReportSubject
    digest: bytes
    version: str
    sealed_findings: str

    @classmethod
    def of(cls, document: Json) -> "StoredReport":
        subject = ReportSubject.of(document.get("scope"))
        shared = {field: sys.intern(getattr(subject, field)) for field in ("api_version", "kind", "namespace")}
        return cls(
            subject._replace(**shared),
            content_digest(document),
            text_at(document, "metadata", "resourceVersion"),
            text_at(document, "metadata", "annotations", ANNOTATION),
        )


class _PendingWrite(NamedTuple):
    report: ObjectReport | None
    """None to delete it."""
    is_urgent: bool


class _ReportWatch(Informer):
    def __init__(self, client: KubeClient, kind: ReportKind, store: "ReportStore") -> None:
        super().__init__(client, kind.collection(), query=store.selector, on_change=store.watch_changed)
        self.kind = kind
        self._store = store

    def _keep(self, key: Key, item: Json) -> Json:
        return StoredReport.of(item)

    def _listed(self) -> None:
        self._store.relisted(self.kind, self.items, self.version)
        self.items = {}  # The store holds them, with its own writes.
        super()._listed()

    def _put(self, key: Key, item: Json) -> None:
        self._store.watched(key, item)

    def _remove(self, key: Key) -> None:
        self._store.missed(key, self.version)


class ReportStore:
    """`on_tampered` is given the object whose report somebody else has changed or deleted."""

    def __init__(
        self,
        client: KubeClient,
        settings: ScanSettings,
        style: ReportStyle,
        on_tampered: Callable[[ReportSubject], None],
    ) -> None:
        self.style = style
        self.selector = {"labelSelector": f"{OWNER_LABEL}={style.install_name}"}
        self.problem = ""
        """Why reports cannot be read or written, as last seen."""
        self.writes = dict.fromkeys(("create", "update", "delete"), 0)
        self._client = client
        self._settings = settings
        self._on_tampered = on_tampered
        self._stored: dict[Key, StoredReport] = {}
        self._changes: dict[Key, _PendingWrite] = {}
        self._rescued: dict[Key, StoredReport] = {}
        """Reports with findings of admission, as they were before somebody else changed or deleted them."""
        self._places: dict[str, set[str]] = {}
        """By namespace, the names of the reports that are stored or about to be."""
        self._count = 0
        self._dropped: dict[Key, str] = {}
        self._dropped_total = Counter(dict.fromkeys(("max-reports", "max-namespace-reports", "max-report-results"), 0))
        self._watches = [_ReportWatch(client, kind, self) for kind in style.format]
        self._watch_changed = asyncio.Event()
        self._limiter = RateLimiter(settings.report_write_rate, settings.report_write_rate * _BURST_SECONDS)
        self._queue: WorkQueue[Key] = WorkQueue("reports", self._write, workers=_WRITERS, lane=self._lane)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for task in (self._queue.run, *(watch.run for watch in self._watches)):
                group.create_task(task())

    async def load(self) -> bool:
        """Whether the stored reports are known. It creates the CRDs that are missing, if it may. `run` must run."""
        for watch in self._watches:
            await watch.settled.wait()
        for watch in self._watches:
            if watch.error:
                self.problem = f"{watch.kind.plural}.{watch.kind.group} cannot be read: {describe(watch.error)}"
                return False
            if watch.missing and not await self._define(watch.kind):
                return False
        while any(watch.missing or not watch.synced for watch in self._watches):
            self._watch_changed.clear()
            await self._watch_changed.wait()
            if any(watch.error for watch in self._watches):
                return await self.load()
        self.problem = ""
        return True

    async def _define(self, kind: ReportKind) -> bool:
        try:
            await self._client.request("POST", DEFINITIONS, body=kind.definition())
            log.info("created a missing CRD", name=f"{kind.plural}.{kind.group}")
        except KubeError as error:
            if not (isinstance(error, ApiError) and error.status == 409):
                lack = f"the cluster lacks the CRD {kind.plural}.{kind.group}"
                self.problem = f"{lack}, and it could not be created ({error}): see docs/reports.md"
                return False
        return True

    @property
    def waiting(self) -> int:
        """How many writes are yet to succeed."""
        return len(self._changes)

    @property
    def dropped(self) -> int:
        """How many objects should have a report, and have none because of a cap."""
        return len(self._dropped)

    async def drain(self) -> None:
        """Returns when every write has been tried."""
        await self._queue.join()

    async def catch_up(self) -> None:
        """Holds a pass back while many reports wait for their turn, since each of those is in memory whole."""
        if (excess := len(self._queue) - _MOST_WAITING) > 0:
            await asyncio.sleep(excess / self._settings.report_write_rate)

    def admitted(self, namespace: str, uid: str) -> Iterable[AdmittedFinding]:
        key = namespace, self.style.name_for(uid)
        if key in self._changes and key not in self._rescued:
            report = self._changes[key].report
            return report.admitted if report else ()
        stored = self._rescued.get(key) or self._stored.get(key)
        return self.style.seal.open(stored.sealed_findings, uid) if stored and stored.sealed_findings else ()

    def keep(self, report: ObjectReport, *, is_urgent: bool, may_create: bool = True) -> bool:
        """Has the object's report say this, and tells whether that is news. With no results, it has no report."""
        key = report.subject.namespace, self.style.name_for(report.subject.uid)
        self._rescued.pop(key, None)
        if not report.results:
            self._discard(key, is_urgent=is_urgent)
            return False
        if key not in self._stored and not (may_create and self._find_place(key)):
            return False
        # A write that is under way may be about to replace what is stored.
        stored = None if key in self._changes else self._stored.get(key)
        if stored is not None and stored.digest == content_digest(self.style.render(report)):
            return False
        self._change(key, _PendingWrite(report, is_urgent))
        return True

    def discard(self, namespace: str, uid: str, *, is_urgent: bool) -> None:
        key = namespace, self.style.name_for(uid)
        self._rescued.pop(key, None)
        self._discard(key, is_urgent=is_urgent)

    def discard_unless(self, is_wanted: Callable[[ReportSubject], bool]) -> None:
        for key, subject in list(self._subjects()):
            if not is_wanted(subject) or key != (subject.namespace, self.style.name_for(subject.uid)):
                self._discard(key, is_urgent=False)

    async def discard_other_formats(self) -> None:
        """They are left from before `report-format` changed, and nothing keeps them current."""
        for kind in (kind for each in FORMATS.values() if each != self.style.format for kind in each):
            try:
                async with aclosing(self._client.list_pages(kind.collection(), query=self.selector)) as pages:
                    keys = [key_of(item) async for page in pages for item in page["items"]]
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                continue
            for namespace, name in keys:
                await self._delete(f"{kind.collection(namespace)}/{name}")

    def samples(self) -> Iterable[Sample]:
        yield Sample("reports", "gauge", "Reports of ours in the cluster.", len(self._stored))
        yield Sample(
            "reports_missing", "gauge", "Objects with findings that a cap leaves with no report.", self.dropped
        )
        for verb, count in self.writes.items():
            yield Sample("report_writes", "counter", "Writes of reports.", count, {"verb": verb})
        for limit, count in self._dropped_total.items():
            yield Sample(
                "reports_dropped", "counter", "Reports or results that a cap left out.", count, {"limit": limit}
            )
        yield from self._queue.samples()

    # What follows is called by the watches.

    def watch_changed(self) -> None:
        self._watch_changed.set()

    def relisted(self, kind: ReportKind, found: dict[Key, StoredReport], version: str) -> None:
        for key in [key for key in self._stored if bool(_namespace_in(key)) == kind.namespaced and key not in found]:
            self.missed(key, version)
        for key, report in found.items():
            self.observed(key, report)
        self._queue.retry_now()  # Their CRD may have come back.

    def watched(self, key: Key, report: StoredReport) -> None:
        """One that we did not make would show forged findings, and take a place under the caps."""
        is_stranger = key not in self._stored and key not in self._changes
        self.observed(key, report)
        if is_stranger:
            self._discard(key, is_urgent=True)
            self._on_tampered(report.subject)  # It may yet be wanted, as the last write of an earlier leader is.

    def missed(self, key: Key, version: str) -> None:
        """The report did not exist at this version, which may be from before we wrote it."""
        if (stored := self._stored.get(key)) and not _is_older(version, stored.version):
            self.observed(key, None)

    def observed(self, key: Key, report: StoredReport | None) -> None:
        before = self._stored.get(key)
        if before and report and _is_older(report.version, before.version):
            return
        self._note(key, report)
        if before and key not in self._changes and (report is None or report.digest != before.digest):
            if before.sealed_findings:
                self._rescued.setdefault(key, before)
            self._on_tampered(before.subject)

    def _subjects(self) -> Iterator[tuple[Key, ReportSubject]]:
        for key, stored in self._stored.items():
            if key not in self._changes:
                yield key, stored.subject
        yield from ((key, change.report.subject) for key, change in self._changes.items() if change.report)

    def _find_place(self, key: Key) -> bool:
        namespace, name = key
        names = self._places.get(namespace, ())
        if name in names:
            return True
        reserved = self._settings.max_reports * _RESERVED_PART if len(names) >= _FEW_REPORTS else 0
        if self._count >= self._settings.max_reports - reserved:
            limit = "max-reports"
        elif namespace and len(names) >= self._settings.max_namespace_reports:
            limit = "max-namespace-reports"
        else:
            return True
        if key not in self._dropped:
            if not self._dropped_total[limit]:
                log.warning("reports are past a cap, so some are left out", limit=limit, namespace=namespace)
            self._dropped_total[limit] += 1
        self._dropped[key] = limit
        return False

    def _discard(self, key: Key, *, is_urgent: bool) -> None:
        self._dropped.pop(key, None)
        if key in self._stored or key in self._changes:
            self._change(key, _PendingWrite(None, is_urgent))

    def _change(self, key: Key, change: _PendingWrite) -> None:
        self._changes[key] = change
        self._count_place(key)
        self._queue.add(key)

    def _note(self, key: Key, report: StoredReport | None) -> None:
        if report is None:
            self._stored.pop(key, None)
        else:
            self._stored[key] = report
        self._count_place(key)

    def _count_place(self, key: Key) -> None:
        """A report that is about to be deleted gives its place up at once."""
        namespace, name = key
        names = self._places.setdefault(namespace, set())
        self._count -= len(names)
        if self._changes[key].report if key in self._changes else key in self._stored:
            names.add(name)
            self._dropped.pop(key, None)
        else:
            names.discard(name)
        self._count += len(names)
        if not names:
            del self._places[namespace]

    def _lane(self, key: Key) -> str | None:
        """All the writes of a pass take one turn, so that a fix to an object does not wait behind them."""
        change = self._changes.get(key)
        return _namespace_in(key) if change and change.is_urgent else None

    async def _write(self, key: Key) -> None:
        if (change := self._changes.get(key)) is None:
            return
        namespace, name = key
        collection = self.style.format.kind_for(namespace).collection(namespace)
        try:
            if change.report is None:
                if key in self._stored:
                    await self._delete(f"{collection}/{name}")
                    self._note(key, None)
            else:
                await self._save(key, collection, change.report)
        except KubeError as error:
            # Not the API server's words, which may quote the report.
            self.problem = f"the report {'/'.join(filter(None, key))} was not written: {error}"
            raise
        if self._changes.get(key) is change:
            del self._changes[key]
            self._count_place(key)

    async def _delete(self, path: str) -> None:
        await self._limiter.wait()
        try:
            await self._client.request("DELETE", path)
            self.writes["delete"] += 1
        except ApiError as error:
            if error.status != 404:
                raise

    async def _save(self, key: Key, collection: str, report: ObjectReport) -> None:
        document = self.style.render(report)
        if key in self._stored and self._stored[key].digest == content_digest(document):
            return
        await self._limiter.wait()
        stored = await self._update(collection, document, report) if key in self._stored else None
        if stored is None:
            self._note(key, None)
            stored = await self._create(collection, document, report)
        if stored is not None:
            self._dropped_total["max-report-results"] += len(report.results) - len(document["results"])
            self._note(key, StoredReport.of(stored))

    async def _create(self, collection: str, document: Json, report: ObjectReport) -> Json:
        """None if its namespace takes no new objects."""
        try:
            stored = await self._client.request(
                "POST", collection, body=succeeding(None, document, report, int(time()))
            )
        except ApiError as error:
            if error.status == 403 and "is being terminated" in error.message:
                return None
            if error.status == 409 and (stored := await self._update(collection, document, report)):
                return stored
            raise
        self.writes["create"] += 1
        return stored

    async def _update(self, collection: str, document: Json, report: ObjectReport) -> Json:
        """None if it does not exist, or goes before it is written."""
        path = f"{collection}/{document['metadata']['name']}"
        try:
            stored = await self._client.request("GET", path)
            successor = succeeding(stored, document, report, int(time()))
            is_labelled = dig(stored, "metadata", "labels", OWNER_LABEL) == self.style.install_name
            if is_labelled and content_digest(successor) == content_digest(stored):
                return stored
            stored = await self._client.request("PUT", path, body=successor)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        self.writes["update"] += 1
        return stored


def _is_older(version: str, other: str) -> bool:
    """A watch may bring a version that a write of ours has already replaced."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


def _namespace_in(key: Key) -> str:
    namespace, _ = key
    return namespace
