"""Decides what is judged when: changes as watches bring them, and whole kinds in passes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from time import monotonic, time
from typing import Final, NamedTuple

import structlog

from proxy.control.events import Events
from proxy.control.policy_follower import PolicyFollower
from proxy.kube.client import KubeClient
from proxy.kube.errors import KubeError
from proxy.kube.installation import ObjectRef
from proxy.kube.pacing import Pacer
from proxy.kube.stored_objects import stored_pages
from proxy.review.driver import Driver, Resolver
from proxy.review.routing import Jurisdiction
from proxy.scan.changes import AT_ONCE, Changes, ObjectChange
from proxy.scan.examiner import Examiner
from proxy.scan.followed_kind import EVERYWHERE, FollowedKind
from proxy.scan.judge import Judge
from proxy.scan.ledger import KindKey, Ledger, ObjectKey
from proxy.scan.report import ReportStyle, ReportSubject
from proxy.scan.report_store import ReportStore
from proxy.scan.rule_book import RuleBook
from proxy.scan.settings import ScanSettings
from proxy.scan.shared_lookups import PassLookups, WithoutSubject
from proxy.scan.watches import AdmittedWatch, ChangeWatch, NamespaceLabels
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, text_at

log = structlog.get_logger()

_WAIT_FOR_WATCH: Final = 2.0
_LOOKUP_LAG: Final = 0.5
_PROGRESS_EVERY: Final = 5.0
_NAMESPACES_FOR_ONE_LIST: Final = 50


class Surroundings(NamedTuple):
    """What the process gives a scanner."""

    client: KubeClient
    identity: str
    lease: ObjectRef
    store: PolicyStore
    follower: PolicyFollower
    lookups: Resolver
    max_lookups: int
    jurisdiction: Jurisdiction
    policies_are_current: Callable[[], Awaitable[bool]]


class Scanner:
    """It lasts for one term of leadership. Without `follows`, it makes one pass and watches no objects."""

    def __init__(
        self, around: Surroundings, settings: ScanSettings, style: ReportStyle | None, *, follows: bool
    ) -> None:
        self._around = around
        self._client = client = around.client
        self._settings = settings
        self._follows = follows
        self.ledger = Ledger()
        self.kinds: dict[KindKey, FollowedKind] = {}
        self.reports = style and ReportStore(client, settings, style, self._report_tampered)
        self.admitted = AdmittedWatch(client, around.follower.installation, self._judge_again)
        self.events = Events(client, around.identity, "kyverno-scan") if style and follows else None
        self.examiner = Examiner(
            self.ledger,
            self.reports,
            self.admitted,
            self.events,
            self._controller_changed,
            shows_passes=settings.report_passes,
        )
        self.judged = 0
        self.faults = 0
        self.passes = 0
        self.full_pass_ended: float | None = None
        self.full_pass_seconds = 0.0
        self.in_pass = 0
        """How many objects the running pass has read."""
        self.changes = Changes(client, self.kinds, self.ledger, self._take_change)
        self._pass_lookups = PassLookups(around.lookups)
        self._drivers = [
            Driver(WithoutSubject(each), around.max_lookups) for each in (around.lookups, self._pass_lookups)
        ]
        self._open_book()
        self._resources: object = None
        self._epoch = 1
        self._woken = asyncio.Event()
        self._full_pass_began: float | None = None
        self._next_full_pass = 0.0
        self._has_strays = True
        """Whether there may be reports on kinds that no rule matches any more."""
        self._next_progress = 0.0

    def wake(self) -> None:
        self._woken.set()

    def restyle(self, style: ReportStyle) -> None:
        if self.reports and style != self.reports.style:
            self.reports.style, self._next_full_pass = style, 0
            self.wake()

    async def run(self, after_round: Callable[[], None]) -> None:
        """Returns after one round unless it `follows`. Stored reports must have been loaded."""
        async with asyncio.TaskGroup() as self._group:
            if self._follows:
                self._group.create_task(self.changes.queue.run())
                self._group.create_task(NamespaceLabels(self._client, self._relabelled).run())
            while True:
                self._woken.clear()
                pause = await self._round()
                after_round()
                if not self._follows:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._woken.wait()

    # Policies

    def _open_book(self) -> None:
        self.book = RuleBook(self._around.store.bundle, mutations=self._settings.report_passes)
        self._change_judge, self._pass_judge = (
            Judge(self.book, each, self._around.jurisdiction) for each in self._drivers
        )
        self.examiner.forget_rules()

    def _follow_policies(self) -> None:
        resources = self._around.follower.served.resources
        is_outdated = self.book.bundle is not self._around.store.bundle or self.book.expires <= time()
        if not is_outdated and resources is self._resources:
            return
        self._open_book()
        self._resources = resources
        self._epoch += 1
        wanted = self.book.rules_by_resource(resources)
        for kind in [kind for kind in self.kinds.values() if kind.resource not in wanted]:
            del self.kinds[kind.key]
            self._has_strays = True
            if kind.watch:
                kind.watch.cancel()
        for resource, rules in wanted.items():
            kind = self.kinds.get(KindKey(resource.group, resource.kind)) or self._follow(FollowedKind(resource))
            kind.take_rules(rules, self.book, self._epoch)

    def _follow(self, kind: FollowedKind) -> FollowedKind:
        self.kinds[kind.key] = kind
        if self._follows and "watch" in kind.resource.verbs:
            # A pass that began before the watch would leave a gap, so it waits a moment for that.
            kind.retry_at = monotonic() + _WAIT_FOR_WATCH
            watch = ChangeWatch(
                self._client, kind.resource, partial(self.changes.observed, kind), partial(self._close_gap, kind)
            )
            kind.watch = self._group.create_task(watch.run())
        return kind

    def _close_gap(self, kind: FollowedKind) -> None:
        kind.make_due(EVERYWHERE, 0)
        kind.retry_at = 0
        self.wake()

    def _relabelled(self, namespace: str) -> None:
        def make_due() -> None:
            self._epoch += 1
            self._pass_lookups.clear()
            for kind in self.kinds.values():
                if kind.reads_namespaces:
                    kind.make_due(namespace, self._epoch)
            self.wake()

        asyncio.get_running_loop().call_later(_LOOKUP_LAG, make_due)

    # Passes

    async def _round(self) -> float:
        """Passes over what is due, controllers first. Gives the seconds until there is more to do."""
        self._follow_policies()
        if monotonic() >= self._next_full_pass:
            self._epoch += 1
            self._full_pass_began = self._full_pass_began or monotonic()
            self._next_full_pass = float("inf")
            for kind in self.kinds.values():
                kind.make_due(EVERYWHERE, self._epoch)
        for kind in self.kinds.values():
            kind.revisit_doubts()
        strays_are_gone = await self._discard_strays()
        for kind in sorted(self.kinds.values(), key=lambda kind: kind.rank):
            if kind.due and kind.retry_at <= monotonic():
                await self._pass_over_due(kind)
            elif kind.due and not (kind.error or kind.was_listed):
                break  # Its watch is about to be in place, and what it controls comes after it.
        self._pass_lookups.clear()
        self._end_full_pass()
        times = [self._next_full_pass, *(kind.retry_at for kind in self.kinds.values() if kind.due)]
        times += (kind.revisit_at for kind in self.kinds.values())
        return min(min(times) - monotonic(), self.book.expires - time(), 3600 if strays_are_gone else 1)

    def _end_full_pass(self) -> None:
        """A kind that we may not list has an alert of its own, and does not keep a pass from being full."""
        if self._full_pass_began is None:
            return
        if self._next_full_pass == float("inf"):
            self._next_full_pass = monotonic() + self._settings.scan_interval
        if any(not kind.is_forbidden for kind in self.kinds.values() if kind.error or not kind.was_listed):
            return
        self.full_pass_ended = monotonic()
        self.full_pass_seconds, self._full_pass_began = self.full_pass_ended - self._full_pass_began, None
        self.passes += 1
        self.ledger.tidy()
        log.info(
            "pass complete", objects=len(self.ledger), kinds=len(self.kinds), seconds=round(self.full_pass_seconds, 1)
        )

    async def _discard_strays(self) -> bool:
        """Only a live read can show that no policy wants a kind: a watch that lags must not delete reports."""
        if not self._has_strays:
            return True
        try:
            if not await self._around.policies_are_current():
                return False
            if self.reports and not self.passes:
                await self.reports.discard_other_formats()
        except KubeError:
            return False
        self._follow_policies()
        self._has_strays = False
        for stray in self.ledger.records.keys() - self.kinds.keys():
            for key in self.ledger.keys(stray):
                self._remove(key, is_urgent=False)
            del self.ledger.records[stray]
        if self.reports:
            self.reports.discard_unless(self._may_be_wanted)
        return True

    def _may_be_wanted(self, subject: ReportSubject) -> bool:
        if KindKey(subject.group, subject.kind) in self.kinds:
            return True
        is_in_doubt = self._around.follower.served.may_lack_kinds_of(subject.group)
        self._has_strays |= is_in_doubt
        return is_in_doubt

    async def _pass_over_due(self, kind: FollowedKind) -> None:
        due, kind.due = kind.due, {}
        if EVERYWHERE in due or len(due) > _NAMESPACES_FOR_ONE_LIST:
            due = {EVERYWHERE: max(due.values())}
        kind.deleted, self._next_progress = set(), monotonic() + _PROGRESS_EVERY
        try:
            for namespace, epoch in due.items():
                await self._pass_over(kind, namespace, epoch)
            kind.succeeded()
        except KubeError as error:
            # Records and reports stay as they are. The next attempt skips the objects that this one judged.
            if str(error) != str(kind.error):
                log.warning("a kind could not be listed, so its findings stay", kind=kind.key.kind, cause=str(error))
            for namespace, epoch in due.items():
                kind.make_due(namespace, epoch)
            kind.failed(error)
        finally:
            kind.deleted, self.in_pass = None, 0

    async def _pass_over(self, kind: FollowedKind, namespace: str, due: int) -> None:
        self._epoch = began = self._epoch + 1
        async with aclosing(stored_pages(self._client, kind.resource, namespace)) as pages:
            async for page in pages:
                left = iter(page)
                await asyncio.gather(*(self._work_through(kind, left, due) for _ in range(min(len(page), AT_ONCE))))
                self.in_pass += len(page)
                if self.reports:
                    await self.reports.catch_up()
                if monotonic() > self._next_progress:
                    self._next_progress = monotonic() + _PROGRESS_EVERY
                    log.info("scanning", kind=kind.key.kind, objects=self.in_pass)
        kind.was_listed = kind.was_listed or namespace == EVERYWHERE
        for key in self.ledger.keys(kind.key):
            if namespace in (EVERYWHERE, key.namespace) and (record := self.ledger.get(key)) and record.seen < began:
                self._remove(key, is_urgent=False)
        if self.reports and namespace == EVERYWHERE:
            self.reports.discard_unless(
                lambda subject: KindKey(subject.group, subject.kind) != kind.key or self._exists(subject)
            )

    async def _work_through(self, kind: FollowedKind, values: Iterator[Json], due: int) -> None:
        pacer = Pacer()
        for value in values:
            try:
                await self._examine(kind, value, self._pass_judge, due)
            except Exception:  # One odd object must not end the scans of all.
                self.faults += 1
                log.exception(
                    "an object could not be judged", kind=kind.key.kind, name=text_at(value, "metadata", "name")
                )
            await pacer.pause()

    def _exists(self, subject: ReportSubject) -> bool:
        record = self.ledger.get(_key_of(subject))
        return record is not None and record.uid == subject.uid

    # Changes

    def _judge_again(self, subject: ReportSubject) -> None:
        self._force(_key_of(subject))

    def _report_tampered(self, subject: ReportSubject) -> None:
        """Whoever wrote the report chose its subject, so only an object that we know is read."""
        if self._exists(subject):
            self._judge_again(subject)

    def _controller_changed(self, key: ObjectKey) -> None:
        """A pass that is due will judge it anyway, and spare us a read for each Pod."""
        kind, record = self.kinds.get(key.kind), self.ledger.get(key)
        if kind and record and (kind.error or kind.due_epoch(key.namespace) <= record.judged):
            self._force(key)

    def _force(self, key: ObjectKey) -> None:
        if self._follows:
            self.changes.force(key)

    async def _take_change(self, kind: FollowedKind, key: ObjectKey, change: ObjectChange) -> None:
        if change.is_gone:
            self._remove(key, is_urgent=True)
        else:
            is_new = change.is_new and self._settings.report_passes
            due = self._epoch + 1 if change.is_forced or is_new else 0
            await self._examine(kind, change.value, self._change_judge, due, is_new=is_new)

    # One object

    async def _examine(self, kind: FollowedKind, value: Json, judge: Judge, due: int, *, is_new: bool = False) -> None:
        """A pass and a change may have two versions of one object in hand. The newer one counts."""
        metadata = value["metadata"]
        uid, version = metadata.get("uid"), metadata.get("resourceVersion", "")
        if not uid:
            return  # It is computed on request, as metrics are, and can own no report.
        key = ObjectKey(kind.key, metadata.get("namespace", ""), metadata["name"])
        if not kind.concerns(key.namespace):
            self._remove(key, is_urgent=False)
            return
        revision, fingerprint, epoch = int(version) if version.isdecimal() else 0, kind.fingerprint(value), self._epoch
        if record := self.ledger.get(key):
            record.seen = epoch
            if revision < record.revision:
                # The watch was ahead of the list, but it may have judged by rules that have changed since.
                if record.judged < due:
                    self._force(key)
                return
            is_same = (revision and revision == record.revision) or (fingerprint and fingerprint == record.fingerprint)
            if is_same and record.uid == uid and record.judged >= due:
                record.revision = revision
                return
        just_admitted = kind.as_just_admitted() if is_new else ()
        judgement = await self.examiner.judge(judge, value, kind.resource.plural, just_admitted)
        self.judged += 1
        record = self.ledger.get(key)
        if (kind.deleted and uid in kind.deleted) or self.kinds.get(kind.key) is not kind:
            return
        if record and (revision, epoch) < (record.revision, record.judged):
            return
        if record and record.uid != uid:
            self._remove(key, is_urgent=True)
            record = None
        record = record or self.ledger.add(key, uid)
        record.revision, record.fingerprint, record.judged, record.seen = revision, fingerprint, epoch, self._epoch
        self.examiner.conclude(key, record, value, judgement, is_urgent=judge is not self._pass_judge)
        if judge.book is not self.book:
            record.judged = 0
            self._force(key)
        elif judgement.is_undecided:
            record.judged = 0
            if kind.doubt(key.namespace):
                self.wake()

    def _remove(self, key: ObjectKey, *, is_urgent: bool) -> None:
        if record := self.ledger.get(key):
            self.examiner.remove(key, record, is_urgent=is_urgent)

    def unlisted(self) -> list[FollowedKind]:
        return [kind for kind in self.kinds.values() if kind.error]


def _key_of(subject: ReportSubject) -> ObjectKey:
    return ObjectKey(KindKey(subject.group, subject.kind), subject.namespace, subject.name)
